//! The command line. Each command has a file of its own, which only wires and prints.

mod completions;
#[cfg(feature = "sim")]
mod demo;
#[cfg(feature = "sim")]
mod simulate;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

/// Gives each Kata peer pod its own Azure confidential VM
#[derive(Parser)]
#[command(name = "peerpod-azure", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show one pod's whole life on a simulated Azure; needs no account or root
    #[cfg(feature = "sim")]
    Demo(demo::Args),
    /// Run a command or a shell on a simulated node with a simulated Azure
    #[cfg(feature = "sim")]
    Simulate(simulate::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    /// No thread has been started yet, so a command may still enter a user namespace.
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            #[cfg(feature = "sim")]
            Self::Demo(args) => demo::run(&args),
            #[cfg(feature = "sim")]
            Self::Simulate(args) => simulate::run(args),
            Self::Completions(args) => completions::run(&args),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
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
