//! Pod VMs, from their naming until Azure confirms that nothing of them is left.
//!
//! A sandbox holds a VM, but a VM can also exist with no sandbox: while it is kept, deleted, or
//! found by a sweep. To follow one, read these in order:
//!
//! | File | Its part |
//! |---|---|
//! | `state` | The states, and the moves between them |
//! | `ledger` | Holds each VM's state, and journals every move before it is acted on |
//! | `boot` | Brings a VM up, for a pod, the pool or `selftest` |
//! | `acquire`, `search` | Name a VM and ask Azure for it; choose what to fall back to |
//! | `warm`, `update` | Hand a warm VM to a pod, and retag it |
//! | `deleter`, `delete` | Take over once it is unwanted, until it is gone |
//! | `sweep`, `cluster_sweep`, `ownership` | Find the VMs that no ledger has, and judge them |

mod acquire;
mod ages;
pub mod blame;
mod boot;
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
mod order;
mod ownership;
mod peer_pod;
mod progress;
mod record;
mod search;
mod standalone;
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

use tracing::error;

pub use self::boot::{Answer, BootError, Booted, Guest, LateFailure, NO_ADDRESS, Silent, Supply};
pub use self::by_hand::{Fate, delete_by_hand, delete_strays};
pub use self::cluster_sweep::ClusterSweep;
use self::deleter::Deleter;
pub use self::entry::Entry;
use self::entry::PeerPod;
pub use self::error::Error;
use self::identity::Identity;
use self::ledger::Ledger;
pub use self::options::Options;
pub use self::order::Order;
pub use self::ownership::{ClusterId, Match, Review};
pub use self::progress::{Progress, Wait};
pub use self::record::{empty_record, read_owner};
pub use self::standalone::Standalone;
use self::state::{Deletion, Reason, State};
use self::sweep::Sweep;
pub use self::update::Updated;
pub use self::warm::{LeftVm, Room, WarmRecord};
use crate::azure::{Azure, Holder, ResourceId};
use crate::clock;
use crate::cluster::Cluster;
use crate::journal::Journal;
use crate::pod::{PodName, SandboxId};
use crate::problem::Outcomes;
use crate::relay::Relay;
use crate::tunnel::Tunnels;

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
    pub outcomes: Outcomes,
}

/// This node's VMs.
pub struct Vms {
    options: Arc<Options>,
    azure: Azure,
    cluster: Option<Cluster>,
    journal: Arc<Journal>,
    identity: Arc<Identity>,
    ledger: Arc<Ledger>,
    supply: Supply,
    sweep: Arc<Sweep>,
}

/// The node's VMs have reached twice its limit on pods.
#[derive(Debug, thiserror::Error)]
#[error(
    "this node has {live} live VMs and {leaving} being deleted, which reaches twice \
     PEERPODS_LIMIT_PER_NODE ({limit}); {}",
    failure.as_ref().map_or(
        "raise the limit, or see in the daemon's log why deletions do not finish".to_owned(),
        |why| format!("deletions fail: {why}"),
    )
)]
pub struct TooMany {
    live: usize,
    leaving: usize,
    limit: u32,
    failure: Option<String>,
}

impl Vms {
    /// Takes on the VMs of each record that an earlier daemon left. The future deletes whatever is
    /// given up, for as long as it is polled.
    pub fn new(
        services: Services,
        restored: Vec<(SandboxId, Vec<Entry>)>,
    ) -> (Self, impl Future<Output = Infallible>) {
        let Services { options, azure, cluster, journal, relay, tunnels, outcomes } = services;
        let options = Arc::new(options);
        let identity = Arc::new(Identity::new(options.cluster_name.clone(), cluster.clone()));
        let (ledger, unwanted) = Ledger::new(Some(journal.clone()));
        let ledger = Arc::new(ledger);
        for (sandbox, entries) in restored {
            ledger.add_all(&sandbox, entries).unwrap_or_else(|error| error!("{error}"));
        }
        let sweep = Arc::new(Sweep {
            cluster: cluster.clone(),
            options: options.clone(),
            azure: azure.clone(),
            identity: identity.clone(),
            ledger: ledger.clone(),
            journal: journal.clone(),
            relay,
            tunnels,
            requests: sweep::Requests::default(),
        });
        let deleter = Deleter::new(
            ledger.clone(),
            azure.arm.clone(),
            cluster.clone(),
            outcomes.clone(),
            Some(sweep.clone()),
        );
        let supply =
            Supply::new(ledger.clone(), cluster.clone(), options.keep_failed_vms, outcomes);
        let vms = Self { options, azure, cluster, journal, identity, ledger, supply, sweep };
        (vms, deleter.run(unwanted))
    }

    pub async fn sweep_node(&self) -> Infallible {
        self.sweep.run().await
    }

    pub async fn sweep_cluster(&self) -> Infallible {
        let Self { options, azure, cluster, identity, ledger, .. } = self;
        let Some(cluster) = cluster else { return std::future::pending().await };
        cluster_sweep::run(options, azure, cluster, identity, ledger).await
    }

    pub async fn keep_metrics(&self) -> Infallible {
        self.ledger.keep_metrics().await
    }

    pub fn supply(&self) -> &Supply {
        &self.supply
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
        let room = self.room_beside(live, |_| true)?;
        let kept = self.ledger.select(|entry| entry.state.is_kept());
        for key in search::oldest_kept(kept.iter(), kept.len().saturating_sub(room)) {
            self.ledger.give_way(&key);
        }
        Ok(())
    }

    /// Why no pod is admitted, if deletions that fail or are overdue account for that.
    pub fn stuck_at_limit(&self, live: usize) -> Option<TooMany> {
        let is_stuck = |it: &Deletion| it.failure.is_some() || is_overdue(it);
        self.room_beside(live, is_stuck).err().filter(|error| error.leaving > 0)
    }

    /// How many VMs there is room for beside one more pod, `live` others, and the deletions that count.
    fn room_beside(&self, live: usize, counts: fn(&Deletion) -> bool) -> Result<usize, TooMany> {
        let Some(limit) = self.options.pod_limit else { return Ok(usize::MAX) };
        // Neither the VMs of a vanished node nor the pool's may use up this node's limit.
        let is_leaving = |it: &Entry| {
            it.state.is_leaving()
                && it.key.owner.node == self.options.node_name
                && *it.holder() != Holder::Pool
                && it.state.deletion().is_some_and(counts)
        };
        let leaving = self.ledger.count(is_leaving);
        (2 * limit as usize).checked_sub(live + leaving + 1).ok_or_else(|| {
            let deletions = self.ledger.select(is_leaving);
            let failure = deletions.iter().find_map(|it| it.state.deletion()?.failure.clone());
            TooMany { live, leaving, limit, failure }
        })
    }

    /// From here on the journal says that every VM of the sandbox is to go.
    pub fn give_up(&self, sandbox: &SandboxId) {
        self.ledger.give_up(sandbox, Reason::Unneeded);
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
            matches!(entry.holder(), Holder::Pod(its) if its == pod)
                && matches!(entry.state, State::Booting(_) | State::InUse(..))
        };
        if wait {
            self.ledger.until_any(is_its).await;
        }
        self.ledger.select(is_its).pop().map(|entry| entry.key.id)
    }

    pub fn count(&self) -> Count {
        let is_stuck = |it: &Entry| it.state.pending_deletion().is_some_and(is_overdue);
        Count {
            all: self.ledger.count(|_| true),
            warm: self.ledger.count(|it| matches!(it.state, State::Warm(_))),
            stuck: self.ledger.count(is_stuck),
        }
    }

    pub fn has_data_disks(&self, sandbox: &SandboxId) -> bool {
        self.ledger.of(sandbox).iter().any(|entry| entry.machine.has_data_disks)
    }

    pub fn keeps_vm_of(&self, sandbox: &SandboxId) -> bool {
        self.ledger.of(sandbox).iter().any(|entry| entry.state.is_kept())
    }

    /// Waits until none of the sandbox's VMs is short of `stage`.
    pub async fn until(&self, sandbox: &SandboxId, stage: Stage) {
        self.ledger.until_none_of(sandbox, |entry| !stage.is_reached_by(&entry.state)).await;
    }

    /// Waits until one of the sandbox's VMs is short of `stage`.
    pub async fn until_short_of(&self, sandbox: &SandboxId, stage: Stage) {
        self.ledger
            .until_any(|entry| {
                entry.key.owner.sandbox == *sandbox && !stage.is_reached_by(&entry.state)
            })
            .await;
    }

    /// Waits until each deletion has had the one try that a daemon owes it before exiting.
    pub async fn until_all_tried(&self) {
        let is_tried = |entry: &Entry| {
            entry.state.deletion().is_some_and(|deletion| deletion.failure.is_some())
                || entry.peer_pod == PeerPod::ReleaseTried
                    && Stage::DeleteAccepted.is_reached_by(&entry.state)
        };
        self.ledger.until_none(|entry| !entry.state.is_wanted() && !is_tried(entry)).await;
    }

    /// Whether there is no VM to look after, and the sweep expects none. It waits for the first sweep.
    pub async fn is_idle(&self) -> bool {
        !self.sweep.requests.has_suspects().await && !self.ledger.has(|_| true)
    }
}

fn is_overdue(deletion: &Deletion) -> bool {
    deletion.since.elapsed() >= clock::scaled(STUCK_AFTER)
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
