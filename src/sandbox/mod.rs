//! A pod on this node, from CreateVM until nothing of it is left. Its VM belongs to [`crate::vms`].
//!
//! One task owns each sandbox ([`life`]). The calls here only tell it what is wanted and wait for
//! the result, so they are idempotent, and the work goes on when a caller hangs up.

mod absence;
mod error;
mod findings;
mod gather;
mod handle;
mod life;
mod liveness;
mod options;
mod plan;
mod policies;
mod record;
mod recover;
mod registry;
mod request;
mod setup;
mod start;
mod warm;
mod watch;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, warn};

pub use self::error::{Error, Status};
use self::handle::{Phase, Sandbox};
pub use self::life::Services;
use self::life::{LEAST_GRACE, Life};
pub use self::options::Options;
use self::record::Record;
pub use self::recover::{Records, Recovered};
use self::request::Request;
use crate::azure::{Holder, Owner, ResourceId};
use crate::clock;
use crate::journal;
use crate::pod::{PodName, SandboxId};
use crate::telemetry::metrics;
use crate::vms::Stage;

/// How long StopVM, and a shutdown, wait for Azure to accept a DELETE.
const STOP_LIMIT: Duration = Duration::from_secs(20);
/// Starts get this much of the chart's 120 s of grace, which leaves time to delete those cut short.
const DRAIN_LIMIT: Duration = Duration::from_secs(95);
const SHUTTING_DOWN: &str = "the daemon is shutting down";

/// All the sandboxes of this node.
#[derive(Clone)]
pub struct Sandboxes {
    services: Arc<Services>,
    lives: Arc<Mutex<JoinSet<()>>>,
    /// The daemon's signal. No pod is taken after it.
    draining: CancellationToken,
    drained: CancellationToken,
}

impl Sandboxes {
    /// Takes over what the journal holds: running pods are adopted, and the rest are deleted.
    pub fn resume(
        services: Services,
        Records(records): Records,
        draining: CancellationToken,
    ) -> Self {
        for phase in [Phase::Created, Phase::Starting, Phase::Running, Phase::Stopping, Phase::Kept]
        {
            phase.count(0);
        }
        // A series that first appears at 1 shows no increase, so an alert would miss the first event.
        for profile in services.profiles.all() {
            for outcome in ["ready", "failed", "abandoned"] {
                metrics().starts_of(profile.name(), outcome);
            }
        }
        findings::count_from_zero();
        let this = Self {
            services: Arc::new(services),
            lives: Arc::default(),
            draining,
            drained: CancellationToken::new(),
        };
        for record in records {
            let phase = if record.is_running { Phase::Running } else { Phase::Stopping };
            let life = Life::new(&this.services, record, phase);
            this.spawn(&life.sandbox(), life.resume());
        }
        this
    }

    /// Detaches what the relay holds for no sandbox, now and then.
    pub async fn tidy_relay(&self) -> Infallible {
        loop {
            self.detach_strays().await;
            sleep(clock::jittered(self.services.vms.options().sweep_interval)).await;
        }
    }

    /// Checks the request and the pod, and returns the path of the agent socket. It makes no VM.
    pub async fn create(
        &self,
        id: SandboxId,
        annotations: HashMap<String, String>,
        netns: PathBuf,
    ) -> Result<PathBuf, Error> {
        let created = async { self.accept(id, Request::parse(&annotations, netns)?).await };
        created.await.inspect_err(|error| {
            findings::report_refusal(
                error,
                Request::pod(&annotations).ok(),
                self.services.cluster.as_ref(),
            );
        })
    }

    async fn accept(&self, id: SandboxId, request: Request) -> Result<PathBuf, Error> {
        let Services { options, journal, vms, registry, .. } = &*self.services;
        let cluster =
            vms.cluster_id().await.map_err(|error| Error::Unavailable(error.to_string()))?;
        let sandbox = match registry.get(&id) {
            Some(sandbox) if sandbox.pod == request.pod => sandbox,
            None if journal.status(&id) == journal::Status::Absent => {
                self.admit()?;
                let owner = Owner {
                    cluster: cluster.name,
                    cluster_uid: cluster.uid,
                    node: vms.options().node_name.clone(),
                    sandbox: id.clone(),
                    holder: Holder::Pod(request.pod.clone()),
                };
                let relay_socket = options.relay_socket.clone();
                let record = Record {
                    owner,
                    is_running: false,
                    pod_object: None,
                    tunnel: None,
                    relay_socket,
                };
                let life = Life::new(&self.services, record, Phase::Preparing);
                let sandbox = life.sandbox();
                self.spawn(&sandbox, life.begin(request));
                sandbox
            }
            _ => {
                let text = format!(
                    "sandbox {id} already belongs to another pod; each pod needs an id of its own"
                );
                return Err(Error::AlreadyExists(text));
            }
        };
        sandbox.reached(Phase::Created).await?;
        Ok(journal.agent_socket(&id))
    }

    /// Returns when the guest answers. Dropping the last such call abandons the start.
    pub async fn start(&self, id: &SandboxId, deadline: Option<Instant>) -> Result<(), Error> {
        let unknown =
            || Error::NotFound(format!("there is no sandbox {id}; CreateVM must come first"));
        let sandbox = self.services.registry.get(id).ok_or_else(unknown)?;
        let _call = sandbox.ask_to_start(deadline);
        sandbox.reached(Phase::Running).await
    }

    /// Returns once Azure has accepted the deletion, which is then seen through whatever happens.
    pub async fn stop(&self, id: &SandboxId) -> Result<(), Error> {
        let vms = &self.services.vms;
        let accepted = async {
            match self.services.registry.get(id) {
                Some(sandbox) => {
                    sandbox.ask_to_stop("StopVM was called");
                    sandbox.until_phase(|phase| phase > Phase::Stopping).await;
                }
                None => self.stop_unrecorded(id).await?,
            }
            vms.until(id, Stage::DeleteAccepted).await;
            Ok::<_, Error>(())
        };
        match timeout(clock::limit(STOP_LIMIT), accepted).await {
            Ok(outcome) => outcome?,
            Err(_) => {
                warn!(sandbox = %id, "Azure has not accepted the deletion yet; it will be tried until it does")
            }
        }
        if !vms.has_data_disks(id) {
            return Ok(());
        }
        // Kubernetes will hand the disks to the next pod as soon as this returns.
        let given_over = async {
            self.drained.cancelled().await;
            vms.until_short_of(id, Stage::DeleteAccepted).await;
        };
        tokio::select! {
            () = vms.until(id, Stage::Deleted) => Ok(()),
            () = given_over => Err(Error::Unavailable(format!(
                "{SHUTTING_DOWN}, and the VM still holds the pod's disks; the next daemon will delete it"
            ))),
        }
    }

    /// The record may have been lost or damaged, so the VM is looked for by its tags.
    async fn stop_unrecorded(&self, id: &SandboxId) -> Result<(), Error> {
        let Services { journal, relay, vms, registry, .. } = &*self.services;
        match journal.status(id) {
            // An orphan, whose deletion is under way.
            journal::Status::Open => {}
            journal::Status::Absent if registry.has_finished(id) => {}
            journal::Status::Absent | journal::Status::Damaged => {
                // If the relay does not answer now, the sandbox is detached later as a stray.
                let ((), _) = tokio::join!(vms.give_up_unrecorded(id), relay.detach(id));
                journal.discard(id)?;
            }
            journal::Status::Unreadable => {
                return Err(Error::Blocked(format!(
                    "the record of sandbox {id} is of a newer format, or cannot be read, so its VM is left \
                     alone; see the daemon's log, and run the newer release again"
                )));
            }
        }
        Ok(())
    }

    /// The id of a pod's VM, once Azure has accepted it.
    pub async fn vm_id(&self, pod: &PodName, wait: bool) -> Result<ResourceId, Error> {
        let id = self.services.vms.id_of(pod, wait).await;
        id.ok_or_else(|| Error::NotFound(format!("pod {pod} has no VM on this node")))
    }

    pub fn pod_of(&self, id: &SandboxId) -> Option<PodName> {
        self.services.registry.get(id).map(|sandbox| sandbox.pod.clone())
    }

    /// Whether the pod with this UID has a sandbox that has not been stopped.
    pub fn has_pod(&self, uid: &str) -> bool {
        let is_its = |it: &Sandbox| it.holdings.lock().pod_uid.as_deref() == Some(uid);
        !self.services.registry.select(|it| it.phase() <= Phase::Running && is_its(it)).is_empty()
    }

    /// How many have not been stopped.
    pub fn live(&self) -> usize {
        self.services.registry.select(|sandbox| sandbox.phase() <= Phase::Running).len()
    }

    /// Whether no sandbox and no VM needs the daemon. It waits for the first sweep.
    pub async fn is_idle(&self) -> bool {
        let has_sandboxes = || !self.services.registry.select(|_| true).is_empty();
        !has_sandboxes() && self.services.vms.is_idle().await && !has_sandboxes()
    }

    /// Gets ready to exit: starts finish, every pending DELETE is tried, and running pods stay.
    pub async fn drain(&self) {
        let Services { vms, registry, .. } = &*self.services;
        let stop_all_before = |phase| {
            for sandbox in registry.select(|sandbox| sandbox.phase() < phase) {
                sandbox.ask_to_stop(SHUTTING_DOWN);
            }
        };
        let starts = async {
            // A shim sends StartVM right after CreateVM, and the next daemon could not serve it.
            let created = registry.until_none(|phase| phase < Phase::Starting);
            let _ = timeout(clock::limit(LEAST_GRACE), created).await;
            stop_all_before(Phase::Starting);
            registry.until_none(|phase| phase < Phase::Running).await;
        };
        let _ = timeout(clock::limit(DRAIN_LIMIT), starts).await;
        stop_all_before(Phase::Running);

        let deletions = async {
            registry.until_none(|phase| phase < Phase::Running || phase == Phase::Stopping).await;
            vms.until_all_tried().await;
        };
        if timeout(clock::limit(STOP_LIMIT), deletions).await.is_err() {
            warn!(
                "Azure has not answered every deletion; the next daemon on this node will finish them"
            );
        }
        self.drained.cancel();
    }

    fn admit(&self) -> Result<(), Error> {
        let shutdown = self.draining.is_cancelled().then(|| SHUTTING_DOWN.to_owned());
        if let Some(why) = shutdown.or_else(|| self.services.profiles.refusal()) {
            return Err(Error::Unavailable(format!("this node takes no new peer pods: {why}")));
        }
        self.services.vms.admit(self.live()).map_err(|error| Error::Exhausted(error.to_string()))
    }

    fn spawn(&self, sandbox: &Sandbox, life: impl Future<Output = ()> + Send + 'static) {
        let mut lives = self.lives.lock();
        while lives.try_join_next().is_some() {}
        lives.spawn(life.instrument(sandbox.span.clone()));
    }

    /// A separate relay keeps what it could not be told to drop.
    async fn detach_strays(&self) {
        let Services { journal, relay, vms, registry, .. } = &*self.services;
        // A failure is met again at the next round.
        let Ok(attached) = relay.list().await else { return };
        for status in attached {
            let is_wanted = match registry.get(&status.id) {
                Some(sandbox) => sandbox.phase() <= Phase::Running,
                None => journal.status(&status.id) == journal::Status::Unreadable,
            };
            if !is_wanted && !status.in_use && relay.detach(&status.id).await.is_ok() {
                // Its VM may have been spared only because it was in use.
                vms.sweep_now();
            }
        }
    }
}
