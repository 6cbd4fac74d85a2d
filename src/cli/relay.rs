//! `relay`: holds the agent connections, so that `serve` can restart under running pods.

use std::process::ExitCode;

use anyhow::Context;
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::relay::{Control, OnStop};
use crate::{config, telemetry};

const EXAMPLES: &str = "\
Examples:
  peerpod-azure relay --relay-socket /run/peerpod/relay.sock &
  peerpod-azure serve --relay-socket /run/peerpod/relay.sock

To replace a relay, start another and send the first SIGTERM: it takes no new pod, and exits when its
last has gone. SIGINT ends it at once, and its pods with it.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// After SIGTERM, go on serving a daemon that has no other relay of its own release
    #[arg(long)]
    stay_for_daemon: bool,
    #[command(flatten)]
    flags: super::Flags<config::Relay>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.flags.load().await?;
    super::begin(&config.process);
    telemetry::write_logs_in_background().context("cannot start the log")?;
    // A second SIGTERM changes nothing: a kubelet that restarts sends it again.
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let on_stop = if args.stay_for_daemon { OnStop::StayForDaemon } else { OnStop::Refuse };

    let control = Control::listen(&config.socket).await?;
    let socket = control.socket().display();
    tracing::info!(%socket, version = env!("CARGO_PKG_VERSION"), "relaying");
    tokio::select! {
        outcome = control.serve(terminate.recv().map(drop), on_stop) => {
            outcome.context("the control socket failed")?;
            tracing::info!("exiting: no pod is left");
        }
        _ = interrupt.recv() => tracing::info!("interrupted: exiting, which ends any pod that is left"),
    }
    Ok(ExitCode::SUCCESS)
}
