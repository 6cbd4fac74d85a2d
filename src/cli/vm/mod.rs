//! `vm`: the pod VMs that exist, known by their tags alone, so that it works away from the nodes.

mod delete;
mod delete_all;
mod fleet;
mod list;
mod removal;
mod show;
mod sweep;
mod whose;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List pod VMs
    List(list::Args),
    /// Show one pod VM in full
    Show(show::Args),
    /// Print a pod VM's serial log
    Console(show::ConsoleArgs),
    /// Delete one or all pod VMs of this cluster, with NIC, disk and public IP
    Delete(delete::Args),
    /// Find the VMs whose node and pod are both gone
    Sweep(sweep::Args),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Console(args) => show::console(args).await,
        Command::Delete(args) => delete::run(args).await,
        Command::Sweep(args) => sweep::run(args).await,
    }?;
    Ok(ExitCode::SUCCESS)
}
