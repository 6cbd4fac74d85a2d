//! Pod VMs, from their naming until Azure confirms that nothing of them is left.
//!
//! A sandbox holds a VM, but a VM can also exist with no sandbox: while it is kept, deleted, or
//! found by a sweep. To follow one, read these in order:
//!
//! | File | Its part |
//! |---|---|
//! | `state` | The states, and the moves between them |
//! | `ledger` | Holds each VM's state, and journals every move before it is acted on |
//! | `acquire` | Names a VM and asks Azure for it, with fallback |
//! | `warm`, `update` | Hand a warm VM to a pod, and retag it |
//! | `deleter`, `delete` | Take over once it is unwanted, until it is gone |
//! | `sweep`, `cluster_sweep`, `ownership` | Find the VMs that no ledger has, and judge them |

mod acquire;
mod ages;
mod by_hand;
mod cloud;
mod cluster_sweep;
mod delete;
mod deleter;
mod disks;
mod entry;
mod error;
mod identity;
mod ledger;
mod list_cost;
mod options;
mod ownership;
mod progress;
mod record;
mod state;
mod sweep;
#[cfg(test)]
mod tests;
mod unavailable;
mod update;
mod warm;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::error;

use self::acquire::Supply;
pub use self::acquire::{Acquisition, Booting, Order};
pub use self::by_hand::{delete_by_hand, delete_strays};
use self::cloud::Limits;
pub use self::cluster_sweep::find_orphans;
use self::deleter::Deleter;
pub use self::disks::disk_of;
pub use self::entry::Entry;
pub use self::error::Error;
use self::identity::Identity;
use self::ledger::Ledger;
pub use self::options::Options;
pub use self::ownership::{Claim, ClusterId};
pub use self::progress::{Progress, Wait};
pub use self::record::{empty_record, read_owner};
use self::state::{Reason, State};
use self::sweep::Sweep;
use self::unavailable::UnavailablePlacements;
pub use self::warm::WarmRecord;
use crate::azure::{Azure, ResourceId};
use crate::cluster::{Cluster, Reporter};
use crate::journal::Journal;
use crate::pod::{PodName, SandboxId};
use crate::relay::Relay;
use crate::tunnel::Tunnels;
use crate::{clock, task};

/// Longer than a deletion takes, with the wait for a NIC that Azure reserves.
const STUCK_AFTER: Duration = Duration::from_secs(600);

pub struct Count {
    pub all: usize,
    /// Those that are ready for a pod.
    pub warm: usize,
    /// Those whose deletion is overdue.
    pub stuck: usize,
}

/// What [`Vms`] is made with. The relay and the tunnels tell the sweep whether a VM is in use.
pub struct Services {
    pub options: Options,
    pub azure: Azure,
    pub cluster: Option<Cluster>,
    pub journal: Arc<Journal>,
    pub relay: Relay,
    pub tunnels: Tunnels,
}

/// This node's VMs. Dropping it stops the deletions and the sweeps.
pub struct Vms {
    options: Arc<Options>,
    identity: Arc<Identity>,
    ledger: Arc<Ledger>,
    unavailable: UnavailablePlacements,
    /// Apart, because a pod can get the quota that the pool was refused: warm VMs give way to it.
    unavailable_for_pool: UnavailablePlacements,
    sweep: Arc<Sweep>,
    _tasks: JoinSet<Infallible>,
}

/// The node's VMs have reached twice its limit on pods.
#[derive(Debug, thiserror::Error)]
#[error(
    "this node has {live} live VMs and {leaving} being deleted, which reaches twice \
     PEERPODS_LIMIT_PER_NODE ({limit}); raise the limit, or see in the daemon's log why deletions \
     do not finish"
)]
pub struct TooMany {
    live: usize,
    leaving: usize,
    limit: u32,
}

impl Vms {
    /// Takes on the VMs of each record that an earlier daemon left, and starts deleting and sweeping.
    pub fn start(services: Services, restored: Vec<(SandboxId, Vec<Entry>)>) -> Self {
        let Services { options, azure, cluster, journal, relay, tunnels } = services;
        let options = Arc::new(options);
        let identity = Arc::new(Identity::new(options.cluster_name.clone(), cluster.clone()));
        let (ledger, unwanted) = Ledger::new(journal.clone());
        let ledger = Arc::new(ledger);
        for (sandbox, entries) in restored {
            ledger.add_all(&sandbox, entries).unwrap_or_else(|error| error!("{error}"));
        }

        let mut tasks = JoinSet::new();
        let arm = azure.arm.clone();
        let deleter = Deleter {
            ledger: ledger.clone(),
            arm,
            cluster: cluster.clone(),
            limits: Limits::new(),
        };
        tasks.spawn(deleter.run(unwanted));
        let sweep = Arc::new(Sweep {
            options: options.clone(),
            azure,
            identity: identity.clone(),
            ledger: ledger.clone(),
            journal,
            relay,
            tunnels,
            requests: sweep::Requests::default(),
        });
        tasks.spawn(maintain(sweep.clone(), cluster));
        let (unavailable, unavailable_for_pool) = Default::default();
        Self { options, identity, ledger, unavailable, unavailable_for_pool, sweep, _tasks: tasks }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub async fn cluster_id(&self) -> Result<ClusterId, identity::Unknown> {
        self.identity.get().await
    }

    /// Makes room for one more pod beside `live` others, if need be by ending keeps. The scheduler
    /// keeps to the limit, so twice that means that something is running away.
    pub fn admit(&self, live: usize) -> Result<(), TooMany> {
        let Some(limit) = self.options.pod_limit else { return Ok(()) };
        // Neither the VMs of a vanished node nor the pool's may use up this node's limit.
        let is_ours =
            |it: &Entry| it.key.owner.node == self.options.node_name && !it.key.owner.is_warm();
        let leaving = self.ledger.select(|it| is_ours(it) && it.state.is_leaving()).len();
        let Some(room) = (2 * limit as usize).checked_sub(live + leaving + 1) else {
            return Err(TooMany { live, leaving, limit });
        };
        let kept = self.ledger.select(|entry| entry.state.is_kept()).len();
        self.ledger.end_oldest_keeps(kept.saturating_sub(room), |_| true);
        Ok(())
    }

    /// Waits for the pod's disks, and chooses the first size and zone to ask for.
    pub async fn acquire<'a>(
        &'a self,
        order: &'a Order,
        reporter: &'a Reporter,
        progress: &'a Progress,
    ) -> Result<Acquisition<'a>, Error> {
        progress.wait_for(Wait::Disks);
        let unavailable =
            if order.owner.is_warm() { &self.unavailable_for_pool } else { &self.unavailable };
        let supply = Supply { azure: &order.azure, ledger: &self.ledger, unavailable };
        Acquisition::begin(supply, order, reporter, progress).await
    }

    /// From here on the journal says that every VM of the sandbox is to go.
    pub fn give_up(&self, sandbox: &SandboxId) {
        self.ledger.give_up(sandbox, Reason::Unneeded);
    }

    /// Gives up a VM whose guest never answered, saving its serial log. Returns how long it is kept.
    pub fn give_up_silent(&self, order: &Order) -> Duration {
        // A VM that is kept would also keep the pod's disks from its replacement.
        let may_keep = order.disks.is_empty() && !order.owner.is_warm();
        let keep_for = if may_keep { self.options.keep_failed_vms } else { Duration::ZERO };
        self.ledger.give_up(&order.owner.sandbox, Reason::NeverAnswered { keep_for });
        keep_for
    }

    /// Finds the VMs of a sandbox that has no record by their tags, and gives them up.
    pub async fn give_up_unrecorded(&self, sandbox: &SandboxId) {
        self.sweep.requests.stop(sandbox).await;
    }

    pub fn sweep_now(&self) {
        self.sweep.requests.wake();
    }

    /// The id of a pod's VM, once Azure has accepted it.
    pub async fn id_of(&self, pod: &PodName, wait: bool) -> Option<ResourceId> {
        let is_its = |entry: &Entry| {
            entry.key.owner.pod == *pod
                && matches!(entry.state, State::Booting(_) | State::InUse(_))
        };
        if wait {
            self.ledger.until_any(is_its).await;
        }
        self.ledger.select(is_its).pop().map(|entry| entry.key.id)
    }

    pub fn count(&self) -> Count {
        let is_stuck = |it: &&Entry| {
            it.is_pending_deletion() && it.since.elapsed() >= clock::scaled(STUCK_AFTER)
        };
        let all = self.ledger.select(|_| true);
        Count {
            all: all.len(),
            warm: all.iter().filter(|it| matches!(it.state, State::Warm(_))).count(),
            stuck: all.iter().filter(is_stuck).count(),
        }
    }

    pub fn has_data_disks(&self, sandbox: &SandboxId) -> bool {
        self.ledger.has(|entry| entry.is_of(sandbox) && entry.has_data_disks)
    }

    pub fn keeps_vm_of(&self, sandbox: &SandboxId) -> bool {
        self.ledger.has(|entry| entry.is_of(sandbox) && entry.state.is_kept())
    }

    /// Waits until none of the sandbox's VMs is short of `stage`.
    pub async fn until(&self, sandbox: &SandboxId, stage: Stage) {
        self.ledger
            .until_none(|entry| entry.is_of(sandbox) && !stage.is_reached_by(&entry.state))
            .await;
    }

    /// Waits until one of the sandbox's VMs is short of `stage`.
    pub async fn until_short_of(&self, sandbox: &SandboxId, stage: Stage) {
        self.ledger
            .until_any(|entry| entry.is_of(sandbox) && !stage.is_reached_by(&entry.state))
            .await;
    }

    /// Waits until each deletion has had the one try that a daemon owes it before exiting.
    pub async fn until_all_tried(&self) {
        let is_tried = |entry: &Entry| {
            entry.has_failed
                || entry.release_was_tried && Stage::DeleteAccepted.is_reached_by(&entry.state)
        };
        self.ledger.until_none(|entry| !entry.state.is_wanted() && !is_tried(entry)).await;
    }

    /// Whether there is no VM to look after, and the sweep expects none. It waits for the first sweep.
    pub async fn is_idle(&self) -> bool {
        !self.sweep.requests.has_suspects().await && !self.ledger.has(|_| true)
    }
}

/// What can be waited for once a VM has been given up.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    NotKept,
    /// Azure will finish the deletion without us, or the VM is being kept.
    DeleteAccepted,
    /// Its quota and its data disks are free.
    Deleted,
    /// Its parts and its PeerPod are dealt with too.
    Forgotten,
}

impl Stage {
    fn is_reached_by(self, state: &State) -> bool {
        let is_short = match self {
            Self::NotKept => state.is_kept(),
            Self::DeleteAccepted => matches!(state, State::Deleting(_)),
            Self::Deleted => state.is_kept() || state.is_leaving(),
            Self::Forgotten => true,
        };
        !is_short && !state.is_wanted()
    }
}

/// The work that no call asks for.
async fn maintain(sweep: Arc<Sweep>, cluster: Option<Cluster>) -> Infallible {
    let Sweep { options, azure, identity, ledger, journal, .. } = &*sweep;
    let sweep_cluster = || async {
        match &cluster {
            Some(cluster) => cluster_sweep::run(options, azure, cluster, identity, ledger).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        never = task::restarting(|| sweep.run()) => never,
        never = task::restarting(sweep_cluster) => never,
        never = ledger.report() => never,
        never = journal.retry_failed_writes() => never,
    }
}
