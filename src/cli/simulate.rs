//! `simulate`: a command or a shell on a simulated node.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use crate::sim::World;
use crate::sim::arm::Scenario;
use crate::sim::guest::{self, Image};

const EXAMPLES: &str = "\
Examples:
  peerpod-azure simulate
  peerpod-azure simulate -- peerpod-azure check
  peerpod-azure simulate --scenario '{\"way_out\": \"none\"}' -- peerpod-azure serve
  peerpod-azure simulate --time-scale 20 -- ./my-test.sh";

const WELCOME: &str = "\
This shell is on a simulated node, with the daemon's settings in its environment. Try:
  peerpod-azure check
  peerpod-azure serve &
  curl $SIM_CONTROL/inventory
Everything goes away when you exit.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What the simulated Azure holds and how it behaves: a JSON object, or a file with one
    #[arg(long, value_name = "JSON|FILE", value_parser = scenario)]
    scenario: Option<Scenario>,

    /// Make Azure and the daemon's built-in waits this many times faster
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    time_scale: Option<u32>,

    /// Run this shell command in each VM, in place of the built-in guest
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    guest: Option<String>,

    /// How the simulator starts a guest command.
    #[arg(long, hide = true, requires = "guest")]
    boot: bool,

    /// How a simulated guest runs `ip`.
    #[arg(long, hide = true)]
    ip: bool,
    /// Stand in for a guest's `iptables`
    #[arg(long, hide = true)]
    iptables: bool,

    /// What to run on the node [default: $SHELL]
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn scenario(argument: &str) -> Result<Scenario> {
    if argument.trim_start().starts_with('{') {
        return Ok(serde_json::from_str(argument)?);
    }
    Ok(serde_json::from_slice(&std::fs::read(argument)?)?)
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let (true, Some(command)) = (args.boot, &args.guest) {
        return guest::command::boot(command);
    }
    if args.ip || args.iptables {
        let program = if args.ip { guest::ip::run } else { guest::iptables::run };
        return program(&Vec::from_iter(args.command.iter().filter_map(|it| it.to_str())));
    }
    let mut scenario = args.scenario.unwrap_or_default();
    scenario.time_scale = args.time_scale.unwrap_or(scenario.time_scale);
    let image = Image { command: args.guest, ..Image::default() };
    World::run(scenario, image, async |world| run_command(&world, args.command).await)
}

async fn run_command(world: &World, words: Vec<OsString>) -> Result<ExitCode> {
    let mut words = words.into_iter();
    let program = words.next().unwrap_or_else(|| {
        eprintln!("{WELCOME}");
        std::env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into())
    });
    // Ctrl-C is for the command, which needs Azure for as long as it takes to stop.
    let _interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut child = (world.command(&program)?.args(words).spawn())
        .with_context(|| format!("cannot run {}", program.display()))?;

    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            _ = terminations.recv() => if let Some(id) = child.id() {
                kill(Pid::from_raw(id.try_into()?), Signal::SIGTERM)?;
            }
        }
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
