//! `serve`: the daemon. Start-up goes settings, preflight, the journal's lock, recovery, the socket.

use std::collections::BTreeSet;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::Flags;
use crate::cluster::Cluster;
use crate::health::Monitor;
use crate::journal::Journal;
use crate::profile::Profiles;
use crate::sandbox::{Sandboxes, Settings};
use crate::telemetry::{self, Health};
use crate::{clock, config, rpc};

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// Just within the chart's grace period. A StopVM that waits for disks may use all that is left.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(118);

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

struct Daemon {
    profiles: Profiles,
    /// What the first preflight cost, which sets the pace of the later ones.
    preflight_requests: u32,
    cluster: Option<Cluster>,
    health: Health,
    monitor: Monitor,
    sandboxes: Sandboxes,
    server: rpc::Server,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // A misspelt setting is the likely cause of a missing one.
    let config = args.flags.load().await.inspect_err(|_| super::warn_of_misspelt_settings())?;
    super::begin(&config.process);
    telemetry::write_logs_in_background().context("cannot start the log")?;
    for warning in config::misspelt(std::env::vars_os()) {
        warn!("{warning}");
    }
    // From here on failures go to the log, in its format.
    Ok(serve(config).await.map_or_else(
        |failure| {
            error!("{failure:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

async fn serve(config: config::Serve) -> anyhow::Result<()> {
    let mut told_to_stop = pin!(super::told_to_stop()?);
    info!("peerpod-azure {} on node {}", env!("CARGO_PKG_VERSION"), config.vms.node_name);
    let daemon = tokio::select! {
        daemon = Daemon::start(config) => daemon?,
        () = &mut told_to_stop => return Ok(()),
    };
    tokio::select! {
        never = daemon.sandboxes.maintain() => match never {},
        never = daemon.monitor.run(daemon.cluster.as_ref(), daemon.preflight_requests) => match never {},
        failure = daemon.give_up() => return Err(failure),
        () = &mut told_to_stop => {}
    }

    info!("shutting down: running pods stay, starts and deletions finish");
    daemon.health.set_unready("shutting down");
    let deadline = Instant::now() + clock::limit(SHUTDOWN_LIMIT);
    daemon.sandboxes.drain().await;
    let report = async {
        if let Some(cluster) = &daemon.cluster {
            cluster.file_last_report(&daemon.monitor.report()).await;
        }
    };
    tokio::join!(daemon.server.finish(deadline), report);
    Ok(())
}

impl Daemon {
    async fn start(config: config::Serve) -> anyhow::Result<Self> {
        let health = Health::default();
        telemetry::listen(&config.telemetry, &health)?;
        let named = config.profiles.into_iter().map(|profile| profile.options);
        let profiles = Profiles::new(config.default_profile, named.collect())?;
        let tls = profiles.all().filter_map(|profile| profile.options.guest.tls.warning());
        for warning in BTreeSet::from_iter(tls.map(|it| it.to_string()).chain(profiles.warnings()))
        {
            warn!("{warning}");
        }
        let cluster = Cluster::connect(config.cluster).await?;
        if cluster.is_none() {
            info!(
                "no Kubernetes configuration: running without capacity, pull secrets, PeerPods and events"
            );
        }
        let preflight_requests = profiles.check().await;

        let pods_dir = &config.sandbox.pods_dir;
        let journal = match (Journal::try_open(pods_dir)?, profiles.problem()) {
            (Some(journal), _) => journal,
            // The rollout stalls, and the daemon with the good settings keeps serving. In an outage
            // too, since a wrong proxy or certificate looks the same.
            (None, Some(problem)) => bail!("{}", problem.message),
            (None, None) => {
                // The old daemon is told to leave only once the new one is ready.
                health.set_ready();
                info!("waiting for the journal's lock, which another daemon holds");
                Journal::open(pods_dir).await?
            }
        };
        let settings = Settings {
            options: config.sandbox,
            tunnel: config.tunnel,
            vms: config.vms,
            profiles: profiles.clone(),
            cluster: cluster.clone(),
            health: health.clone(),
        };
        let sandboxes = Sandboxes::recover(settings, journal).await?;
        if let Some(problem) = profiles.problem().filter(|it| it.refuses_pods) {
            if sandboxes.is_idle().await {
                if let Some(cluster) = &cluster {
                    cluster.report_failed_start(&problem).await;
                }
                bail!("{}", problem.message);
            }
            error!("staying up for the sandboxes and VMs that remain, and taking no new pods");
        }

        let monitor = Monitor::new(profiles.clone(), sandboxes.clone(), health.clone()).await;
        let server = rpc::Server::start(&config.socket, sandboxes.clone()).await?;
        monitor.publish();
        info!("serving on {}", config.socket.display());
        Ok(Self { profiles, preflight_requests, cluster, health, monitor, sandboxes, server })
    }

    /// A daemon whose preflight has never passed exits once nothing needs it.
    async fn give_up(&self) -> anyhow::Error {
        while self.profiles.refusal().is_some() {
            clock::sleep(IDLE_CHECK_INTERVAL).await;
            if let Some(why) = self.profiles.refusal()
                && self.sandboxes.is_idle().await
            {
                return anyhow!(why);
            }
        }
        std::future::pending().await
    }
}
