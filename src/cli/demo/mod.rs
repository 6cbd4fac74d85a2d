//! `demo`: `selftest` on the simulator, and then a cold pod and a warm one under the real daemon.

mod inventory;
mod shim;

use std::fs::{self, File};
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use self::inventory::Inventory;
use self::shim::Shim;
use super::steps::Steps;
use crate::selftest::Progress;
use crate::sim::arm::{Scenario, WayOut};
use crate::sim::guest::Image;
use crate::sim::isolate::THIS_PROGRAM;
use crate::sim::{HYPERVISOR_SOCKET, PodSpec, World};

const TIME_SCALE: u32 = 20;
const TIME_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(10);
const LOG: &str = "/run/serve.log";
const PROFILES: &str = "/run/profiles.yaml";
const METRICS: &str = "127.0.0.1:8001";
const WARM_NAMESPACE: &str = "jobs";

const EXAMPLES: &str = "\
Examples:
  peerpod-azure demo
  peerpod-azure demo --public-ip
  peerpod-azure demo --no-nat-gateway";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Give the VM a public IP, and reach it there
    #[arg(long)]
    public_ip: bool,

    /// Leave the subnet with no outbound access, to see the daemon refuse it
    #[arg(long)]
    no_nat_gateway: bool,

    /// Print the daemon's log at the end
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut scenario = Scenario { time_scale: TIME_SCALE, ..Scenario::default() };
    if args.no_nat_gateway {
        scenario.way_out = WayOut::None;
    }
    World::run(scenario, Image::default(), async |world| {
        let outcome = tokio::time::timeout(TIME_LIMIT, play(&world, args)).await;
        let outcome = outcome.unwrap_or_else(|_| bail!("the demo did not end in {TIME_LIMIT:?}"));
        if args.verbose || outcome.is_err() {
            eprintln!("\nThe daemon's log:\n{}", log());
        }
        outcome.map(|()| ExitCode::SUCCESS)
    })
}

async fn play(world: &World, args: &Args) -> Result<()> {
    anstream::println!("A simulated Azure, {TIME_SCALE} times faster than the real one.");
    let mut daemon = serve(world, args.public_ip)?;
    let mut steps = Steps::new();
    if !listens(&mut daemon).await? {
        let expected = args.no_nat_gateway && !args.public_ip;
        ensure!(expected, "the daemon did not start");
        steps.done("Preflight", "the daemon refused to start, and said why:");
        let log = log();
        anstream::print!("\n{}", log.rsplit_once("ERROR ").map_or(&*log, |(_, last)| last));
        return Ok(());
    }

    heading("`selftest` takes one VM through its life:");
    let tested =
        command(world, "selftest", args.public_ip).arg("--yes").stderr(Stdio::null()).status();
    ensure!(tested.await?.success(), "the selftest failed");

    heading("A pod starts cold:");
    let (cold_pod, cold) = run_pod(world, "demo").await?;
    heading("A pod whose profile has WARM_VMS=1 starts warm:");
    until(has_warm_vm).await?;
    let (warm_pod, warm) = run_pod(world, WARM_NAMESPACE).await?;

    heading("Both pods stop, and then the daemon:");
    steps.restart();
    tokio::try_join!(cold_pod.stop_vm(), warm_pod.stop_vm())?;
    steps.done("StopVM", "Azure accepted each DELETE");
    // A VM that is still being asked for would be left to the next daemon.
    until(has_warm_vm).await?;
    kill(Pid::from_raw(daemon.id().context("the daemon has exited")?.try_into()?), SIGTERM)?;
    until(async || Ok(Inventory::fetch().await?.lines().is_empty())).await?;
    steps.done("Inventory", "empty: no VM, NIC, disk or public IP is left");

    heading("From CreateVM until the pod answers:");
    let (cold, warm) = (cold.as_secs_f64(), warm.as_secs_f64());
    let unscaled = cold * f64::from(TIME_SCALE);
    anstream::println!(
        "  cold {cold:6.3} s, which at Azure's recorded pace is about {unscaled:.0} s"
    );
    anstream::println!("  warm {warm:6.3} s, with no call to Azure");
    Ok(())
}

/// Returns the pod's shim, and the time until the pod answered.
async fn run_pod(world: &World, namespace: &str) -> Result<(Shim, Duration)> {
    let pod = world.add_pod(PodSpec::default())?;
    let mut shim = Shim::new(namespace, "web");
    let (began, mut steps) = (Instant::now(), Steps::new());
    let agent_socket = shim.create_vm(&pod.netns).await?;
    steps.done("CreateVM", format_args!("pod {namespace}/web at {}", pod.ip));

    shim.start_vm().await?;
    if namespace == WARM_NAMESPACE {
        steps.done("StartVM", "a VM that was already running is now this pod's");
    } else {
        steps.done("StartVM", "one PUT made the VM and its parts");
        let lines = Inventory::fetch().await?.lines();
        lines.iter().filter(|line| line.contains("podvm-web-")).for_each(|line| steps.detail(line));
    }

    shim.create_pause_container(&agent_socket).await?;
    steps.done("Agent call", "CreateContainer answered over mutual TLS");

    let url = format!("http://{}/", pod.ip);
    let page = inventory::fetch(&url).await?.text().await?;
    steps.done("HTTP fetch", format_args!("{url} through the VXLAN tunnel"));
    steps.detail(page.trim_end());
    Ok((shim, began.elapsed()))
}

fn heading(text: &str) {
    anstream::println!("\n{text}");
}

async fn until(condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
    while !condition().await? {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// A command with the simulator's settings and none of the user's.
fn command(world: &World, name: &str, public_ip: bool) -> Command {
    let mut command = Command::new(THIS_PROGRAM);
    command
        .arg(name)
        .env_clear()
        .envs(world.settings())
        .envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)))
        .env("USE_PUBLIC_IP", public_ip.to_string())
        .stdin(Stdio::null());
    command
}

fn serve(world: &World, public_ip: bool) -> Result<Child> {
    let profile =
        json!({"name": "warm", "namespaces": WARM_NAMESPACE, "settings": {"WARM_VMS": 1}});
    fs::write(PROFILES, json!({"profiles": [profile]}).to_string())?;
    let mut serve = command(world, "serve", public_ip);
    serve.env("PROFILES_FILE", PROFILES).env("METRICS_ADDR", METRICS).stderr(File::create(LOG)?);
    serve.spawn().context("cannot start the daemon")
}

async fn has_warm_vm() -> Result<bool> {
    let metrics = inventory::fetch(&format!("http://{METRICS}/metrics")).await?.text().await?;
    let mut gauges = metrics.lines().filter(|line| line.starts_with("peerpod_warm_vms{"));
    Ok(gauges.any(|line| line.contains("ready") && line.ends_with(" 1")))
}

fn log() -> String {
    fs::read_to_string(LOG).unwrap_or_default()
}

/// Waits until the daemon listens or has exited.
async fn listens(daemon: &mut Child) -> Result<bool> {
    while daemon.try_wait()?.is_none() {
        if UnixStream::connect(HYPERVISOR_SOCKET).await.is_ok() {
            return Ok(true);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(false)
}
