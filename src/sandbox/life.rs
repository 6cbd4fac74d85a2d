//! The task that owns one sandbox. It takes these steps, and however far it got, undoes them all.
//!
//! | Phase | Step | Undone by |
//! |---|---|---|
//! | Preparing | Check the pod, reserve its namespace, open its record | Releasing the record, last of all |
//! | Created | Wait for StartVM | |
//! | Starting | Draw a VNI and build the tunnel | Removing the tunnel |
//! | | Claim a warm VM, or acquire one | Giving it up to `vms`, first of all |
//! | | Attach it to the relay | Detaching it |
//! | Running | Mark the record as running, and watch | Unmarking it |

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::absence::Absence;
use super::error::Error;
use super::findings;
use super::gather::Sources;
use super::handle::{Holdings, Phase, Sandbox};
use super::liveness::{Liveness, stop_predecessors};
use super::options::Options;
use super::plan::{Plan, Planner};
use super::policies::{Policies, Policy};
use super::record::{Record, Tunnel};
use super::registry::Registry;
use super::request::Request;
use super::setup;
use super::start::Start;
use super::watch::Watch;
use crate::clock;
use crate::cluster::{Cluster, Event, Reporter};
use crate::journal::{self, Journal};
use crate::pool::Pool;
use crate::problem::{Blame, Outcome, Outcomes, Reason};
use crate::profile::Profiles;
use crate::relay::Relay;
use crate::telemetry::metrics;
use crate::tunnel::{self, Tunnels};
use crate::vms::{LateFailure, Progress, Stage, Vms};

/// However eager the sweep is set to be, a shim gets this long between CreateVM and StartVM.
pub(super) const LEAST_GRACE: Duration = Duration::from_secs(10);

/// What the task hands out to its steps, each of which gets only what it needs.
pub struct Services {
    pub options: Options,
    pub profiles: Profiles,
    pub cluster: Option<Cluster>,
    pub journal: Arc<Journal>,
    pub relay: Relay,
    pub tunnels: Tunnels,
    pub vms: Arc<Vms>,
    pub pool: Arc<Pool>,
    pub outcomes: Outcomes,
    pub registry: Registry,
    pub policies: Policies,
}

pub(super) struct Life {
    services: Arc<Services>,
    sandbox: Arc<Sandbox>,
    record: Record,
    relay: Relay,
    reporter: Reporter,
    policy: Option<Policy>,
}

impl Life {
    /// Registers the sandbox of `record` in `phase`.
    pub fn new(services: &Arc<Services>, record: Record, phase: Phase) -> Self {
        let sandbox =
            Sandbox::new(record.owner.sandbox.clone(), record.owner.holder.name().clone(), phase);
        let relay = match &record.relay_socket {
            Some(socket) if record.relay_socket != services.options.relay_socket => {
                Relay::at(socket)
            }
            _ => services.relay.clone(),
        };
        let sandbox = services.registry.insert(sandbox);
        let mut life = Self {
            services: services.clone(),
            sandbox,
            record,
            relay,
            reporter: Reporter::default(),
            policy: None,
        };
        life.publish(life.record.pod_object.as_ref().map(|pod| pod.uid().to_owned()));
        life
    }

    pub fn sandbox(&self) -> Arc<Sandbox> {
        self.sandbox.clone()
    }

    /// The whole life of a new sandbox.
    pub async fn begin(mut self, request: Request) {
        let life = async {
            // Boxed, so that a running sandbox does not keep the memory that its start needed.
            match Box::pin(self.bring_up(request)).await {
                Ok(late_failure) => self.watch(late_failure).await,
                Err(error) => error,
            }
        };
        let ending = AssertUnwindSafe(life).catch_unwind().await;
        self.stop(ending.ok()).await;
    }

    /// The rest of the life of a sandbox that an earlier daemon left.
    pub async fn resume(self) {
        let life = async {
            if !self.record.is_running {
                return Error::Cancelled("the daemon restarted before it was finished".to_owned());
            }
            info!("adopting the sandbox");
            self.watch(std::future::pending().boxed()).await
        };
        let ending = AssertUnwindSafe(life).catch_unwind().await;
        self.stop(ending.ok()).await;
    }

    /// Lets other sandboxes and the pod's events know what the record says.
    fn publish(&mut self, pod_uid: Option<String>) {
        let netns = self.record.tunnel.as_ref().map(|tunnel| tunnel.netns.clone());
        *self.sandbox.holdings.lock() = Holdings { netns, pod_uid };
        let target = self.services.cluster.clone().zip(self.record.pod_object.clone());
        self.reporter = Reporter(target.map(Arc::new));
    }

    async fn bring_up(&mut self, request: Request) -> Result<LateFailure, Error> {
        let plan = Box::pin(self.prepare(request)).await?;
        self.sandbox.enter(Phase::Created);

        let grace = self.services.vms.options().sweep_grace.max(clock::limit(LEAST_GRACE));
        let deadline = tokio::select! {
            biased;
            ending = self.unwanted() => return Err(ending),
            deadline = self.sandbox.start_asked() => deadline,
            () = sleep(grace) => return Err(Error::Cancelled(format!("no StartVM came within SWEEP_GRACE ({grace:?})"))),
        };

        self.sandbox.enter(Phase::Starting);
        let outcome = self.start(&plan, deadline).await;
        let label = match &outcome {
            Ok(_) => "ready",
            Err(Error::Cancelled(_)) => "abandoned",
            Err(error) => {
                let message = format!("profile {}: {error}", plan.profile.name());
                self.reporter.report_with_code(Event::Failed, error.code(), &message);
                "failed"
            }
        };
        metrics().starts_of(plan.profile.name(), label).inc();
        outcome.inspect(|_| self.sandbox.enter(Phase::Running))
    }

    async fn prepare(&mut self, request: Request) -> Result<Plan, Error> {
        let Services { options, profiles, cluster, tunnels, pool, registry, .. } = &*self.services;
        let sources = Sources {
            cluster: cluster.as_ref(),
            tunnels,
            volumes: &options.volumes,
            outcomes: &self.services.outcomes,
        };
        let planner = Planner { sources, profiles, pool, policies: &self.services.policies };
        let other_pods = || registry.pods_besides(&self.sandbox.pod);
        let plan = tokio::select! {
            biased;
            ending = self.unwanted() => return Err(ending),
            plan = planner.plan(self.record.owner.clone(), request, other_pods) => plan?,
        };
        // A namespace has room for one tunnel, and stopping either sandbox would cut it.
        if let Some(other) = registry.user_of(&plan.netns) {
            return Err(Error::Blocked(format!(
                "the pod's network namespace is in use by sandbox {}; stop that one first",
                other.id
            )));
        }
        self.record.pod_object.clone_from(&plan.pod_object);
        self.record.tunnel = Some(plan.tunnel());
        self.policy = Some(plan.policy);
        self.publish(plan.pod_uid.clone());
        self.services.journal.hold(&self.sandbox.id, self.record.write(&plan.volumes))?;
        for warning in &plan.warnings {
            findings::report_warning(&self.reporter, warning);
        }

        // Upstream's end-to-end tests find a pod's VM by this line, down to the form of its date.
        info!(
            "{} [adaptor/cloud] create a sandbox {} for pod {} in namespace {}",
            jiff::Timestamp::now().strftime("%Y/%m/%d %H:%M:%S"),
            self.sandbox.id,
            self.sandbox.pod.name,
            self.sandbox.pod.namespace,
        );
        Ok(plan)
    }

    async fn start(&self, plan: &Plan, deadline: Option<Instant>) -> Result<LateFailure, Error> {
        let Services { journal, tunnels, vms, pool, registry, .. } = &*self.services;
        let start = Start {
            vms,
            pool,
            tunnels,
            relay: &self.relay,
            reporter: &self.reporter,
            plan,
            agent_socket: journal.agent_socket(&self.sandbox.id),
            began: Instant::now(),
            deadline,
            progress: Progress::default(),
        };
        let cancelled = async {
            tokio::select! {
                biased;
                ending = self.unwanted() => ending,
                () = self.sandbox.start_abandoned() => Error::Cancelled("the caller of StartVM hung up".to_owned()),
            }
        };
        stop_predecessors(&self.sandbox, registry).await;
        // Pinned here: each async function that took a future by value would hold room for it again.
        let (attempts, cancelled) = (pin!(start.warm_or_cold()), pin!(cancelled));
        let late_failure = start.run(attempts, cancelled).await?;
        journal.update(&self.sandbox.id, |record| record.running = true)?;
        self.services.outcomes.report(Outcome::Started);
        Ok(late_failure)
    }

    /// Waits for a running sandbox to end, and says why it has.
    async fn watch(&self, late_failure: LateFailure) -> Error {
        let watch = Watch {
            sandbox: &self.sandbox,
            tunnel: self.record.tunnel.as_ref(),
            tunnels: &self.services.tunnels,
            vms: &self.services.vms,
            setup: setup::Outcome {
                sandbox: &self.sandbox,
                relay: &self.relay,
                pool: &self.services.pool,
                policies: &self.services.policies,
                policy: self.policy,
                pooled_by: self.services.vms.pool_of(&self.sandbox.id),
            },
            relay: &self.relay,
            reporter: &self.reporter,
        };
        let (tunnels, interval) = (&self.services.tunnels, watch.vms.options().sweep_interval);
        let unwanted = pin!(self.unwanted());
        tokio::select! {
            ending = watch.run(unwanted, late_failure) => ending,
            never = findings::watch_network(tunnels, watch.tunnel, interval, &self.reporter) => match never {},
        }
    }

    /// Waits until the sandbox is told to stop, or its pod has gone without a word.
    async fn unwanted(&self) -> Error {
        let Services { cluster, journal, vms, registry, .. } = &*self.services;
        let liveness = Liveness {
            sandbox: &self.sandbox,
            registry,
            relay: &self.relay,
            cluster: cluster.as_ref(),
            agent_socket: journal.agent_socket(&self.sandbox.id),
        };
        let pod = self.record.pod_object.as_ref().filter(|pod| !pod.is_static());
        let absence = Absence::new(pod.map(|pod| pod.uid().to_owned()), vms.options().sweep_grace);
        let why = tokio::select! {
            biased;
            why = self.sandbox.stop_asked() => why,
            why = liveness.pod_gone(absence, vms.options().sweep_interval) => why,
        };
        Error::Cancelled(format!("the sandbox was stopped: {why}"))
    }

    /// Undoes every step. With no `ending` the task has panicked, which the hook has logged.
    async fn stop(&self, ending: Option<Error>) {
        let Services { journal, vms, outcomes, registry, .. } = &*self.services;
        let (sandbox, id) = (&self.sandbox, &self.sandbox.id);
        let ending = ending.unwrap_or_else(|| {
            let why =
                "a bug in peerpod-azure ended the sandbox; please report it, with the daemon's log";
            self.reporter.report(Event::Failed, why);
            Error::Internal(why.to_owned())
        });
        info!("stopping: {ending}");
        if sandbox.phase() < Phase::Running && matches!(ending, Error::Internal(_)) {
            let problem = Reason::StartsFailing.because(&ending);
            outcomes.report(Outcome::StartFailed { blame: Blame::Node, code: "Internal", problem });
        }
        // This is the promise: a daemon that finds the record so deletes every VM in it.
        log(journal.update(id, |record| record.running = false));
        vms.give_up(id);
        sandbox.end(ending);

        // A sandbox whose CreateVM failed has no tunnel, and its id is free at once.
        let stuck_tunnel = match &self.record.tunnel {
            Some(tunnel) if Box::pin(self.disconnect(tunnel)).await.is_err() => Some(tunnel),
            _ => None,
        };
        let follow_vms = async {
            if vms.keeps_vm_of(id) {
                sandbox.enter(Phase::Kept);
                vms.until(id, Stage::NotKept).await;
            }
            sandbox.enter(Phase::Deleting);
            vms.until(id, Stage::Forgotten).await;
        };
        let retry_tunnel = async {
            let Some(tunnel) = stuck_tunnel else { return };
            let waits = clock::backoff(Duration::from_secs(1), Duration::from_secs(30));
            let _ = (|| Box::pin(self.remove_tunnel(tunnel))).retry(waits).await;
        };
        tokio::join!(follow_vms, retry_tunnel);

        log(journal.release(id));
        registry.finish(id);
        sandbox.enter(Phase::Gone);
        info!("nothing is left of the sandbox");
    }

    /// Fails if the tunnel has to be tried again.
    async fn disconnect(&self, tunnel: &Tunnel) -> Result<(), tunnel::Error> {
        let (detached, removed) =
            tokio::join!(self.relay.detach(&self.sandbox.id), self.remove_tunnel(tunnel));
        if let Err(error) = detached {
            warn!("{error}; the sandbox will be detached when it does");
        }
        removed
    }

    async fn remove_tunnel(&self, tunnel: &Tunnel) -> Result<(), tunnel::Error> {
        match self.services.tunnels.release(&tunnel.netns, &tunnel.interface).await {
            Ok(()) => {}
            Err(error @ tunnel::Error::Kernel { .. }) => {
                warn!("{error}; the tunnel's removal will be tried again");
                return Err(error);
            }
            Err(error) => warn!("{error}; the tunnel will go with the pod's network namespace"),
        }
        // The namespace may now serve another sandbox, whose tunnel a recovery must not cut.
        log(self.services.journal.update(&self.sandbox.id, |record| record.tunnel = None));
        self.sandbox.holdings.lock().netns = None;
        Ok(())
    }
}

/// For a step of the clean-up, which a full disk must not stop.
fn log(outcome: Result<(), journal::Error>) {
    if let Err(error) = outcome {
        error!("{error}");
    }
}
