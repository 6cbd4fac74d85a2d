//! The daemon: builds each service once, and owns every background task.
//!
//! Start-up goes probes, preflight, the journal's lock, recovery, the socket.

mod tasks;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::task::LocalSet;
use tokio::time::Instant;
use tracing::{error, info, warn};

use self::tasks::{Tasks, Until};
use crate::cluster::Cluster;
use crate::health::{self, Monitor, NodeChecks};
use crate::journal::Journal;
use crate::pool::{self, Pool};
use crate::problem::{GRACE, Outcomes, Reason};
use crate::profile::Profiles;
use crate::relay::Relay;
use crate::sandbox::{self, Recovered, Sandboxes};
use crate::telemetry::{self, Health};
use crate::tunnel::Tunnels;
use crate::vms::{self, Vms};
use crate::{clock, config, csi, rpc};

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const TAKEOVER_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Just within the chart's grace period. A StopVM that waits for disks may use all that is left.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(118);

/// Serves until `told_to_stop`, and then drains.
pub async fn run(config: config::Serve, told_to_stop: impl Future<Output = ()>) -> Result<()> {
    info!("peerpod-azure {} on node {}", env!("CARGO_PKG_VERSION"), config.vms.node_name);
    let supervised = async {
        let tasks = Tasks::default();
        tokio::select! {
            outcome = serve(config, &tasks, told_to_stop) => outcome,
            name = tasks.fatal_end() => bail!(
                "the task {name} has ended, so the daemon exits to be restarted; please report \
                 this, with the daemon's log"
            ),
        }
    };
    LocalSet::new().run_until(supervised).await
}

async fn serve(
    config: config::Serve,
    tasks: &Tasks,
    told_to_stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut told_to_stop = pin!(told_to_stop);
    let daemon = tokio::select! {
        daemon = Box::pin(Daemon::start(config, tasks)) => daemon?,
        () = &mut told_to_stop => return Ok(()),
    };
    tokio::select! {
        failure = daemon.until_useless() => return Err(failure),
        () = &mut told_to_stop => {}
    }
    info!("shutting down: running pods stay, starts and deletions finish");
    tasks.draining().cancel();
    daemon.drain().await;
    Ok(())
}

struct Daemon {
    profiles: Profiles,
    cluster: Option<Cluster>,
    health: Health,
    pool: Arc<Pool>,
    sandboxes: Sandboxes,
    monitor: Arc<Monitor>,
    server: rpc::Server,
}

impl Daemon {
    async fn start(config: config::Serve, tasks: &Tasks) -> Result<Self> {
        let health = Health::default();
        for (name, listener) in telemetry::listen(&config.telemetry, &health)? {
            tasks.vital(name, listener);
        }
        let named = config.profiles.into_iter().map(|profile| profile.options);
        let profiles = Profiles::new(config.default_profile, named.collect())?;
        warn_of(&profiles);
        let cluster = Cluster::connect(config.cluster).await?;
        if cluster.is_none() {
            info!(
                "no Kubernetes configuration: running without capacity, pull secrets, PeerPods and events"
            );
        }
        let relay = config.sandbox.relay_socket.as_ref().map_or_else(Relay::in_process, Relay::at);
        let preflight_requests = profiles.check().await;

        let checks = NodeChecks {
            pods_dir: config.sandbox.pods_dir.clone(),
            tunnel: config.tunnel.clone(),
            relay: relay.clone(),
            cluster: cluster.clone(),
        };
        let (outcomes, reported) = Outcomes::channel();

        let journal = Arc::new(take_journal(&checks, &profiles, &health).await?);
        tasks.restarting("journal", Until::Exit, &journal, Journal::retry_failed_writes);
        let Recovered { sandboxes, vms, warm, namespaces } =
            Recovered::read(&journal, config.vms.keep_failed_vms)?;
        let tunnels = Tunnels::new(config.tunnel, namespaces);

        let (node_name, kubelet_dir) =
            (config.vms.node_name.clone(), config.sandbox.volumes.kubelet.clone());
        let for_vms = vms::Services {
            options: config.vms,
            azure: profiles.default().azure.clone(),
            cluster: cluster.clone(),
            journal: journal.clone(),
            relay: relay.clone(),
            tunnels: tunnels.clone(),
            outcomes: outcomes.clone(),
        };
        let (vms, deleter) = Vms::new(for_vms, vms);
        let vms = Arc::new(vms);
        tasks.vital("deleter", deleter);
        tasks.restarting("node_sweep", Until::Exit, &vms, Vms::sweep_node);
        tasks.restarting("cluster_sweep", Until::Exit, &vms, Vms::sweep_cluster);
        tasks.restarting("vm_metrics", Until::Exit, &vms, Vms::keep_metrics);

        let for_pool = pool::Services {
            vms: vms.clone(),
            tunnels: tunnels.clone(),
            journal: journal.clone(),
            relay: relay.clone(),
            cluster: cluster.clone(),
            health: health.clone(),
        };
        let pool = Arc::new(Pool::new(for_pool, &profiles, warm));

        let for_sandboxes = sandbox::Services {
            options: config.sandbox,
            profiles: profiles.clone(),
            cluster: cluster.clone(),
            journal,
            relay,
            tunnels: tunnels.clone(),
            vms: vms.clone(),
            pool: pool.clone(),
            outcomes,
            registry: Default::default(),
            policies: Default::default(),
        };
        let sandboxes = Sandboxes::resume(for_sandboxes, sandboxes, tasks.draining().clone());
        exit_if_useless(&profiles, &sandboxes, cluster.as_ref()).await?;

        let for_monitor = health::Services {
            profiles: profiles.clone(),
            sandboxes: sandboxes.clone(),
            vms,
            pool: pool.clone(),
            checks,
            tunnels,
            cluster: cluster.clone(),
            health: health.clone(),
        };
        let monitor = Arc::new(Monitor::new(for_monitor, preflight_requests).await);
        let (server, listener) = rpc::Server::bind(&config.socket, sandboxes.clone()).await?;
        if let Some(dir) = &kubelet_dir {
            let node = csi::node::Node::new(node_name, dir, cluster.clone(), sandboxes.clone());
            tasks.vital("volume_socket", csi::node::listen(dir, node)?);
        }
        monitor.publish();
        if let Some(cluster) = cluster.clone().map(Arc::new) {
            tasks.restarting("cluster_view", Until::Drain, &cluster, Cluster::keep_view);
        }
        tasks.vital("hypervisor_socket", listener);
        tasks.vital("outcomes", monitor.clone().listen(reported));
        tasks.restarting("pool", Until::Drain, &pool, Pool::maintain);
        let tidier = Arc::new(sandboxes.clone());
        tasks.restarting("relay_strays", Until::Drain, &tidier, Sandboxes::tidy_relay);
        tasks.restarting("node_checks", Until::Drain, &monitor, Monitor::watch_node);
        tasks.restarting("azure_checks", Until::Drain, &monitor, Monitor::watch_azure);
        tasks.restarting("node_status", Until::Drain, &monitor, Monitor::tell_cluster);
        info!("serving on {}", config.socket.display());
        Ok(Self { profiles, cluster, health, pool, sandboxes, monitor, server })
    }

    /// A daemon whose preflight has never passed exits once nothing needs it.
    async fn until_useless(&self) -> anyhow::Error {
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

    async fn drain(self) {
        self.health.set_unready("shutting down");
        let deadline = Instant::now() + clock::limit(SHUTDOWN_LIMIT);
        let (warm_vms, ()) = tokio::join!(self.pool.close(), self.sandboxes.drain());
        let report = async {
            if let Some(cluster) = &self.cluster {
                cluster.file_last_report(&self.monitor.report()).await;
            }
        };
        tokio::join!(self.server.finish(deadline), report);
        self.pool.hand_over(warm_vms).await;
    }
}

fn warn_of(profiles: &Profiles) {
    let tls = profiles.all().filter_map(|profile| profile.options.guest.tls.warning());
    for warning in BTreeSet::from_iter(tls.map(|it| it.to_string()).chain(profiles.warnings())) {
        warn!("{warning}");
    }
}

/// Takes the journal, if need be from the daemon that this one replaces. That one is told to leave
/// only once this one is ready, so a problem here stalls the rollout, and the old daemon serves on.
async fn take_journal(
    checks: &NodeChecks,
    profiles: &Profiles,
    health: &Health,
) -> Result<Journal> {
    let mut reported = None;
    loop {
        if let Some(journal) = Journal::try_open(&checks.pods_dir)? {
            return Ok(journal);
        }
        let problem = match profiles.problem() {
            Some(outage) if outage.reason == Reason::LoginUnavailable => outage,
            // Also when Azure cannot be reached, since a wrong proxy or certificate looks the same.
            Some(problem) => bail!("{}", problem.message),
            None => match checks.all().await {
                Some(problem) => problem,
                None => break,
            },
        };
        if reported.replace(problem.reason) != Some(problem.reason) {
            warn!("not taking over from the other daemon yet: {}", problem.message);
        }
        health.set_unready(problem.message);
        if problem.reason == Reason::LoginUnavailable {
            clock::sleep(GRACE).await;
            profiles.check().await;
        } else {
            clock::sleep(TAKEOVER_CHECK_INTERVAL).await;
        }
    }
    health.set_ready();
    info!("waiting for the journal's lock, which another daemon holds");
    Ok(Journal::open(&checks.pods_dir).await?)
}

/// Fails if the preflight has, and no sandbox or VM needs a daemon.
async fn exit_if_useless(
    profiles: &Profiles,
    sandboxes: &Sandboxes,
    cluster: Option<&Cluster>,
) -> Result<()> {
    let Some(problem) = profiles.problem().filter(|it| it.refuses_pods) else { return Ok(()) };
    if !sandboxes.is_idle().await {
        error!("staying up for the sandboxes and VMs that remain, and taking no new pods");
        return Ok(());
    }
    if let Some(cluster) = cluster {
        cluster.report_failed_start(&problem).await;
    }
    bail!("{}", problem.message)
}
