//! The command line. Each command has a file of its own.

mod argv;
mod bundle;
mod check;
mod completions;
mod csi_controller;
#[cfg(feature = "sim")]
mod demo;
mod flags;
mod image;
mod network;
mod output;
mod probe;
mod process;
mod relay;
mod selftest;
mod serve;
#[cfg(feature = "sim")]
mod simulate;
mod status;
mod steps;
mod vm;
mod withdraw;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use self::flags::{Flags, Kubeconfig};
use self::process::{Usage, begin, told_to_stop, warn_of_ignored_settings};
use crate::{config, telemetry};

const EXAMPLES: &str = "\
Examples:
  peerpod-azure network setup --cloud-config azure.json
  peerpod-azure check
  peerpod-azure serve
  peerpod-azure status
  peerpod-azure vm list --namespace shop

Exit status: 0 for success, 1 for failure, 2 for bad usage or settings.";

/// Gives each Kata peer pod its own Azure confidential VM
#[derive(Parser)]
#[command(name = "peerpod-azure", version, propagate_version = true, arg_required_else_help = true, args_override_self = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon that gives this node's peer pods their VMs
    #[command(visible_alias = "azure")]
    Serve(serve::Args),
    /// Hold the agent connections, so that pods survive a restart of `serve`
    Relay(relay::Args),
    /// Make, grow and delete the disks of persistent volumes
    CsiController(csi_controller::Args),
    /// Try the settings against Azure, and say how to fix what is wrong
    Check(check::Args),
    /// Take one VM or one pod through its life, and say which step fails and why
    Selftest(selftest::Args),
    /// Show each node's health and the recent failures; needs only a kubeconfig
    Status(status::Args),
    /// Write one archive for a bug report, with no secrets in it
    Bundle(bundle::Args),
    /// Stop the daemons and take their marks off the cluster, before an uninstall
    Withdraw(withdraw::Args),
    /// Prepare Azure's network for pod VMs
    #[command(subcommand)]
    Network(network::Command),
    /// Bring a pod VM image into Azure
    #[command(subcommand)]
    Image(image::Command),
    /// List, inspect and delete the pod VMs that exist in Azure
    #[command(subcommand)]
    Vm(vm::Command),
    /// Show a cold pod and a warm one on a simulated Azure; needs no account or root
    #[cfg(feature = "sim")]
    Demo(demo::Args),
    /// Run a command or a shell on a simulated node with a simulated Azure
    #[cfg(feature = "sim")]
    Simulate(simulate::Args),
    /// Ask the daemon in this container whether it has started, is alive or is ready
    Probe(probe::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the version
    Version,
}

impl Command {
    /// No thread has been started yet, so a command may still enter a user namespace.
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => block_on(serve::run(args)),
            Self::Probe(args) => block_on(probe::run(args)),
            Self::Relay(args) => block_on(relay::run(args)),
            Self::CsiController(args) => block_on(csi_controller::run(args)),
            Self::Check(args) => block_on(check::run(args)),
            Self::Selftest(args) => block_on(selftest::run(args)),
            Self::Status(args) => block_on(status::run(args)),
            Self::Bundle(args) => block_on(bundle::run(args)),
            Self::Withdraw(args) => block_on(withdraw::run(args)),
            Self::Network(command) => block_on(network::run(command)),
            Self::Image(command) => block_on(image::run(command)),
            Self::Vm(command) => block_on(vm::run(command)),
            #[cfg(feature = "sim")]
            Self::Demo(args) => demo::run(&args),
            #[cfg(feature = "sim")]
            Self::Simulate(args) => simulate::run(args),
            Self::Completions(args) => completions::run(&args, Cli::command()),
            Self::Version => {
                output::print(&Cli::command().render_version())?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let optionals = std::env::var("optionals").unwrap_or_default();
    let cli = Cli::parse_from(argv::rewrite(std::env::args_os(), &optionals));
    let outcome = cli.command.run();
    telemetry::flush_logs();
    outcome.unwrap_or_else(|error| {
        output::note(&format!("error: {error:#}"));
        if error.is::<config::Invalid>() || error.is::<Usage>() {
            ExitCode::from(2)
        } else {
            ExitCode::FAILURE
        }
    })
}

/// Runs an asynchronous command on this thread.
fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(command);
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    outcome
}
