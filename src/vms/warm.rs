//! What the pool asks of the ledger. A warm VM has a record of its own until a pod claims it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::entry::{Entry, Key};
use super::ledger::{Ledger, log};
use super::state::State;
use super::{ClusterId, Error, Order, Vms, peer_pod, record, search};
use crate::azure::{Holder, Owner, ResourceId};
use crate::cluster::{Reporter, Vcpus};
use crate::journal::{Journal, v1};
use crate::pod::SandboxId;

/// The record of one warm VM. Dropping it gives the VM up, unless a pod has claimed it.
pub struct WarmRecord {
    pub owner: Arc<Owner>,
    ledger: Arc<Ledger>,
    journal: Arc<Journal>,
    gave_way: CancellationToken,
    is_left: bool,
}

/// A ready VM that an earlier daemon has left.
pub struct LeftVm {
    owner: Arc<Owner>,
    warm: v1::Warm,
}

impl LeftVm {
    /// If the record has one, its entry becomes warm again. All others stay given up.
    pub fn find(journal: &Journal, record: &v1::Record, entries: &mut [Entry]) -> Option<Self> {
        let (vm, entry) = record.vms.iter().zip(entries).find(|(vm, _)| vm.delete_at.is_none())?;
        let owner = Some(entry.key.owner.clone()).filter(|it| it.holder == Holder::Pool)?;
        let warm = journal.read_warm(&owner.sandbox).filter(|warm| warm.vm == vm.id)?;
        entry.state = State::Warm(record::read_accepted(vm).ok()?);
        Some(Self { owner, warm })
    }
}

impl WarmRecord {
    /// Resolves when a pod has taken the VM's quota.
    pub fn gave_way(&self) -> impl Future<Output = ()> + use<> {
        self.gave_way.clone().cancelled_owned()
    }

    /// A pod waits for the VM's boot, so from now on it gives way to no other.
    pub fn promise(&self) {
        for entry in self.ledger.of(&self.owner.sandbox) {
            self.ledger.note(&entry.key, |entry| entry.is_promised = true);
        }
    }

    /// Lets a later daemon keep the VM. If that fails, it will delete it.
    pub fn save(&self, warm: &v1::Warm) {
        log(self.journal.write_warm(&self.owner.sandbox, warm));
    }

    /// Leaves the VM and its record as they are, for the next daemon.
    pub fn leave(mut self) {
        self.is_left = true;
    }
}

impl Drop for WarmRecord {
    fn drop(&mut self) {
        if self.is_left {
            return;
        }
        log(self.journal.remove_warm(&self.owner.sandbox));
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
        let warm = self.warm_record(Arc::new(owner));
        warm.journal.hold(&warm.owner.sandbox, record::empty_record(&warm.owner))?;
        Ok(warm)
    }

    pub fn resume_warm_record(&self, left: LeftVm) -> (WarmRecord, v1::Warm) {
        (self.warm_record(left.owner), left.warm)
    }

    fn warm_record(&self, owner: Arc<Owner>) -> WarmRecord {
        let gave_way = self.ledger.open_warm(&owner.sandbox);
        let (ledger, journal) = (self.ledger.clone(), self.journal.clone());
        WarmRecord { owner, ledger, journal, gave_way, is_left: false }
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
        // First, so that no crash leaves the next daemon a VM that a pod has had.
        self.journal.remove_warm(&warm.owner.sandbox)?;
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

    /// What the warm VMs hold of each quota.
    pub fn idle_vcpus(&self) -> Vec<Vcpus> {
        let mut counts = BTreeMap::new();
        for Entry { machine, .. } in
            self.ledger.select(|it| it.is_unclaimed() && it.state.is_billed())
        {
            let spot = machine.billing.is_some_and(|billing| billing.spot);
            *counts.entry((machine.family, spot)).or_default() += machine.vcpus;
        }
        counts.into_iter().map(|((family, spot), count)| Vcpus { family, spot, count }).collect()
    }

    /// Gives up warm VMs for a pod of another node.
    pub fn free_quota(&self, wanted: &Vcpus) {
        let holders = self.ledger.select(|vm| vm.draws_on(wanted));
        for key in search::newest_warm(holders.iter(), wanted.count) {
            self.ledger.give_way(&key);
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
