//! `relay`: holds the agent connections, so that `serve` can restart under running pods.

use std::process::ExitCode;

use anyhow::Context;

use crate::relay::Control;
use crate::{config, telemetry};

const EXAMPLES: &str = "\
Examples:
  peerpod-azure relay --relay-socket /run/peerpod/relay.sock &
  peerpod-azure serve --relay-socket /run/peerpod/relay.sock

Stopping the relay ends every peer pod on the node: drain the node first.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    flags: super::Flags<config::Relay>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.flags.load().await?;
    super::begin(&config.process);
    telemetry::write_logs_in_background().context("cannot start the log")?;
    let socket = &config.socket;
    let told_to_stop = super::told_to_stop()?;
    let control = Control::listen(socket).await?;
    tracing::info!(socket = %socket.display(), version = env!("CARGO_PKG_VERSION"), "relaying");
    tokio::select! {
        outcome = control.serve() => outcome.context("the control socket failed")?,
        () = told_to_stop => {}
    }
    tracing::info!("stopping, and with that ending any pod that is left");
    Ok(ExitCode::SUCCESS)
}
