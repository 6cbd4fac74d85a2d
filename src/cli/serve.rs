//! `serve`: reads the settings, starts the log, and runs the daemon.

use std::process::ExitCode;

use anyhow::Context;
use tracing::{error, warn};

use super::Flags;
use crate::{config, daemon, telemetry};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  peerpod-azure serve
  peerpod-azure serve --cloud-config /etc/kubernetes/azure.json --imageid /CommunityGalleries/…
  peerpod-azure simulate -- peerpod-azure serve")]
pub struct Args {
    #[command(flatten)]
    flags: Flags<config::Serve>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // A misspelt setting is the likely cause of a missing one.
    let config = args.flags.load().await.inspect_err(|_| super::warn_of_ignored_settings())?;
    super::begin(&config.process);
    telemetry::write_logs_in_background().context("cannot start the log")?;
    for warning in config::ignored(std::env::vars_os()) {
        warn!("{warning}");
    }
    // From here on failures go to the log, in its format.
    let served = async { daemon::run(config, super::told_to_stop()?).await };
    Ok(served.await.map_or_else(
        |failure| {
            error!("{failure:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}
