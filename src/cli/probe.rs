//! `probe`: asks the daemon in this container how it is, for kubelet's exec probes.

use std::process::ExitCode;

use anyhow::{Context, anyhow};

use super::Flags;
use crate::{config, telemetry};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  peerpod-azure probe readyz")]
pub struct Args {
    #[arg(value_parser = ["startup", "healthz", "readyz"])]
    probe: String,
    #[command(flatten)]
    flags: Flags<config::Probe>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let socket = args.flags.load().await?.socket;
    let answer = telemetry::ask(&socket, &args.probe).await;
    let answer = answer.with_context(|| format!("no daemon answers on {}", socket.display()))?;
    answer.map(|()| ExitCode::SUCCESS).map_err(|why| anyhow!("{} fails: {why}", args.probe))
}
