//! What the pool asks of the ledger. A warm VM has a record of its own until a pod claims it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::entry::{Entry, Key};
use super::ledger::{Ledger, log};
use super::state::State;
use super::{ClusterId, Error, Order, Vms, peer_pod, record};
use crate::azure::{Holder, Owner, ResourceId};
use crate::cluster::Reporter;
use crate::journal::{Journal, v1};
use crate::pod::SandboxId;

/// The record of one warm VM. Dropping it gives the VM up, unless a pod has claimed it.
pub struct WarmRecord {
    pub owner: Arc<Owner>,
    ledger: Arc<Ledger>,
    journal: Arc<Journal>,
    gave_way: CancellationToken,
}

impl WarmRecord {
    /// Resolves when a pod has taken the VM's quota.
    pub fn gave_way(&self) -> impl Future<Output = ()> + use<> {
        self.gave_way.clone().cancelled_owned()
    }
}

impl Drop for WarmRecord {
    fn drop(&mut self) {
        self.ledger.close_warm(&self.owner.sandbox);
        log(self.journal.release(&self.owner.sandbox));
    }
}

/// How many warm VMs the guard on runaway cost allows.
#[derive(Clone, Copy)]
pub struct Room {
    /// Now, beside the VMs that are being deleted.
    pub now: usize,
    /// Once those are gone.
    pub eventually: usize,
}

impl Vms {
    pub fn open_warm_record(&self, cluster: ClusterId) -> Result<WarmRecord, Error> {
        let sandbox = format!("warm-{}", uuid::Uuid::new_v4().simple()).parse();
        let sandbox = sandbox.map_err(|error| Error::Name(format!("{error}")))?;
        let owner = Owner {
            cluster: cluster.name,
            cluster_uid: cluster.uid,
            node: self.options.node_name.clone(),
            sandbox,
            holder: Holder::Pool,
        };
        let gave_way = self.ledger.open_warm(&owner.sandbox);
        let (ledger, journal) = (self.ledger.clone(), self.journal.clone());
        let warm = WarmRecord { owner: Arc::new(owner), ledger, journal, gave_way };
        warm.journal.hold(&warm.owner.sandbox, record::empty_record(&warm.owner))?;
        Ok(warm)
    }

    /// Journals that the VM is the order's. Returns false if it has been given up meanwhile.
    pub fn claim(
        &self,
        warm: &WarmRecord,
        vm: &ResourceId,
        order: &Order,
        reporter: &Reporter,
    ) -> Result<bool, Error> {
        let tags = order.owner.tags(&order.profile, &order.azure.options.tags, &order.tags);
        let update = v1::Update { tags: Some(tags), erase_user_data: order.erase_user_data };
        let key = Key { owner: warm.owner.clone(), id: vm.clone() };
        let is_claimed = self.ledger.claim(&key, order.owner.clone(), update)?;
        if is_claimed {
            // The VM exists already, so the pod gains nothing by waiting for this.
            peer_pod::create(&self.ledger, &Key { owner: order.owner.clone(), ..key }, reporter);
        }
        Ok(is_claimed)
    }

    /// The profile whose pool the sandbox's VM came from, if it came from one.
    pub fn pool_of(&self, sandbox: &SandboxId) -> Option<String> {
        let is_claimed = |it: &Entry| it.state.is_wanted() && it.warm_sandbox().is_some();
        Some(self.ledger.of(sandbox).into_iter().find(is_claimed)?.machine.billing?.profile)
    }

    pub fn give_up_all_unclaimed(&self) {
        for entry in self.ledger.select(Entry::is_unclaimed) {
            self.give_up(&entry.key.owner.sandbox);
        }
    }

    /// Whether a pod is waiting for Azure to accept its VM.
    pub fn is_pod_waiting(&self) -> bool {
        self.ledger.has(|it| {
            matches!(it.state, State::Named | State::InDoubt) && *it.holder() != Holder::Pool
        })
    }

    pub fn room_for_warm(&self) -> Room {
        let guard = self.options.pod_limit.map_or(usize::MAX, |limit| 2 * limit as usize);
        let count = |counts: fn(&State) -> bool| {
            let is_ours = |it: &Entry| it.key.owner.node == self.options.node_name;
            self.ledger.count(|it| is_ours(it) && !it.is_unclaimed() && counts(&it.state))
        };
        let eventually = guard.saturating_sub(count(|it| it.is_wanted() || it.is_kept()));
        Room { now: eventually.saturating_sub(count(State::is_leaving)), eventually }
    }
}
