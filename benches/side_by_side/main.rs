//! Measures this daemon beside upstream's, on the simulator at Azure's recorded pace.
//!
//! Each trial runs in a simulator of its own: this program starts itself again under `simulate`, and
//! reads the trial's figures from its output. `docs/reference/performance.md` has the
//! method and the results.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod contender;
mod crowd;
mod hour;
mod life;
mod link_order;
mod relay;
mod report;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/it/rig/mod.rs"]
mod rig;
mod setup;
mod stats;
mod warm;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use clap::{Parser, ValueEnum};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use self::contender::{Contender, Who};
use self::life::Guest;

/// What a trial measured, by name.
type Figures = BTreeMap<String, f64>;
type Results = BTreeMap<(Trial, Who), Figures>;

const LATENCY_RUNS: u8 = 5;
const JOB: &str = "PEERPOD_BENCH_JOB";

/// Measures this daemon beside upstream's. All rows take about twelve minutes.
#[derive(Parser)]
struct Args {
    /// Upstream's cloud-api-adaptor. Without it, only this daemon is measured
    #[arg(long, value_name = "PATH", value_parser = program)]
    upstream: Option<PathBuf>,
    /// A peerpod-azure that has the simulator
    #[arg(long, value_name = "PATH", value_parser = program, default_value = rig::BINARY)]
    simulator: PathBuf,
    /// The peerpod-azure to measure, such as the image's
    #[arg(long, value_name = "PATH", value_parser = program, default_value = rig::BINARY)]
    binary: PathBuf,
    /// Only these groups of rows
    rows: Vec<Rows>,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn program(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Rows {
    /// From CreateVM to a pod that answers, with a pool
    Warm,
    /// What the guest's set-up adds to a cold start
    Setup,
    /// Start and stop times, ARM requests and CPU time
    Life,
    /// Memory, and CPU time with 10, 100 and 200 pods
    Crowd,
    /// 100 pods from 10 daemons, with small buckets
    Burst,
    /// The relay's latency and throughput
    Relay,
    /// An hour of one node's requests in a cluster of 500
    Hour,
    /// No rows, and only when named: writes benches/link-order.ld anew. It needs Valgrind
    LinkOrder,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
enum Trial {
    Warm,
    Setup,
    Life(Guest),
    Crowd(usize),
    Burst,
    /// With the number of the run.
    Latency(u8),
    Throughput,
    Hour {
        is_sweeper: bool,
    },
    LinkOrder,
}

impl Trial {
    fn rows(self) -> Rows {
        match self {
            Self::Warm => Rows::Warm,
            Self::Setup => Rows::Setup,
            Self::Life(_) => Rows::Life,
            Self::Crowd(_) => Rows::Crowd,
            Self::Burst => Rows::Burst,
            Self::Latency(_) | Self::Throughput => Rows::Relay,
            Self::Hour { .. } => Rows::Hour,
            Self::LinkOrder => Rows::LinkOrder,
        }
    }

    async fn run(self, contender: &Contender) -> Figures {
        let sim = rig::Sim::new();
        match self {
            Self::Warm => warm::run(&sim, contender).await,
            Self::Setup => setup::run(&sim, contender).await,
            Self::Life(guest) => life::run(&sim, contender, guest).await,
            Self::Crowd(pods) => crowd::on_one_daemon(&sim, contender, pods).await,
            Self::Burst => crowd::burst(&sim, contender).await,
            Self::Hour { is_sweeper } => hour::run(&sim, contender, is_sweeper).await,
            Self::LinkOrder => link_order::run(&sim, contender).await,
            Self::Latency(_) => relay::latency(&sim, contender).await,
            Self::Throughput => relay::throughput(&sim, contender).await,
        }
    }
}

/// The trials of a round run at the same time, since they mostly wait. Upstream's key generation
/// keeps a core busy, so it goes with the trials that count memory and CPU time and time nothing.
fn rounds() -> Vec<Vec<(Trial, Who)>> {
    let both = |trial| [(trial, Who::Ours), (trial, Who::UpstreamWithKey)];
    let lives = [Guest::Early, Guest::Late].map(Trial::Life).map(both);
    let crowds = crowd::SIZES.map(Trial::Crowd).map(both);
    let generating = (Trial::Life(Guest::Early), Who::Upstream);
    let mut rounds = vec![
        [&lives.concat()[..], &both(Trial::Warm)].concat(),
        [&crowds.concat()[..], &[generating]].concat(),
        both(Trial::Burst).to_vec(),
        vec![(Trial::Setup, Who::Ours)],
    ];
    rounds[1].extend([false, true].map(|is_sweeper| (Trial::Hour { is_sweeper }, Who::Ours)));
    let alone = (1..=LATENCY_RUNS).map(Trial::Latency).chain([Trial::Throughput]).flat_map(both);
    rounds.extend(alone.map(|job| vec![job]));
    rounds.push(vec![(Trial::LinkOrder, Who::Ours)]);
    rounds
}

/// `None` if the trial failed, which it has said on stderr.
async fn simulate(simulator: &Path, trial: Trial, mut contender: Contender) -> Option<Figures> {
    eprintln!("running {trial:?} for {:?}", contender.who);
    let mut time_scale = 1;
    if let Trial::Hour { .. } = trial {
        // Only a build with the simulator heeds TIME_SCALE.
        (time_scale, contender.ours) = (hour::TIME_SCALE, simulator.to_owned());
    }
    // Across cores, a wake-up costs more than the relay's own work, and varies from run to run.
    let is_pinned = trial.rows() == Rows::Relay;
    let child = tokio::process::Command::new(if is_pinned { "taskset" } else { "env" })
        .args(is_pinned.then_some(["--cpu-list", "0"]).into_iter().flatten())
        .arg(simulator)
        .args(["simulate", "--time-scale", &time_scale.to_string(), "--"])
        .arg(std::env::current_exe().unwrap())
        .env(JOB, serde_json::to_string(&(trial, &contender)).unwrap())
        .env_remove("RUST_LOG")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn();
    let output = child.unwrap().wait_with_output().await.unwrap();
    serde_json::from_slice(&output.stdout).ok()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Ok(job) = std::env::var(JOB) {
        let _logs = rig::LogsOnPanic;
        let (trial, contender): (Trial, Contender) = serde_json::from_str(&job).unwrap();
        println!("{}", serde_json::json!(trial.run(&contender.with_own_files()).await));
        return ExitCode::SUCCESS;
    }

    let args = Args::parse();
    let (mut results, mut status) = (Results::new(), ExitCode::SUCCESS);
    for mut round in rounds() {
        round.retain(|(trial, who)| {
            (args.rows.is_empty() && *trial != Trial::LinkOrder
                || args.rows.contains(&trial.rows()))
                && (*who == Who::Ours || args.upstream.is_some())
        });
        let runs = round.iter().map(|&(trial, who)| {
            let (ours, upstream) = (args.binary.clone(), args.upstream.clone());
            simulate(&args.simulator, trial, Contender { who, ours, upstream })
        });
        for (figures, job) in join_all(runs).await.into_iter().zip(round) {
            match figures {
                Some(figures) => drop(results.insert(job, figures)),
                None => {
                    eprintln!("{job:?} failed, and is missing from the table");
                    status = ExitCode::FAILURE;
                }
            }
        }
    }
    report::print(&results);
    status
}
