//! One VM in the ledger: its state, and what is noted beside it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::record;
use super::state::State;
use crate::azure::{Owner, ResourceId};
use crate::journal::v1;
use crate::pod::SandboxId;

/// Names one entry. The id alone would not: a second sandbox may find a name taken by the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub owner: Arc<Owner>,
    pub id: ResourceId,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Key,
    pub state: State,
    /// The quota that it draws on and how much, if known.
    pub family: Option<String>,
    pub vcpus: u32,
    pub billing: Option<v1::Billing>,
    /// The sandbox id that it had as a warm VM, which its tags keep until it is retagged.
    pub warm_sandbox: Option<SandboxId>,
    pub update: Option<v1::Update>,
    pub has_data_disks: bool,
    /// A sweep found it, so no pod waits for its deletion.
    pub is_orphan: bool,
    /// When it was given up, or stopped being kept.
    pub since: Instant,
    /// A shutdown waits for one try at the deletion and at the PeerPod, and leaves the rest to the
    /// next daemon.
    pub has_failed: bool,
    pub release_was_tried: bool,
}

impl Entry {
    pub fn new(key: Key, state: State, has_data_disks: bool) -> Self {
        Self {
            key,
            state,
            family: None,
            vcpus: 0,
            billing: None,
            warm_sandbox: None,
            update: None,
            has_data_disks,
            is_orphan: false,
            since: Instant::now(),
            has_failed: false,
            release_was_tried: false,
        }
    }

    /// The VMs of a record that an earlier daemon left.
    pub fn restore(record: &v1::Record, longest_keep: Duration) -> Result<Vec<Self>, String> {
        let owner = Arc::new(record::read_owner(&record.owner)?);
        let restore = |vm: &v1::Vm| {
            let key = Key { owner: owner.clone(), id: record::read_id(&vm.id)? };
            let state = record::read_state(vm, record.running, longest_keep, Timestamp::now())?;
            let warm_sandbox = vm.warm_sandbox.as_deref().map(str::parse).transpose();
            Ok(Self {
                family: vm.family.clone(),
                billing: vm.billing.clone(),
                warm_sandbox: warm_sandbox.map_err(|error| format!("{error}"))?,
                update: vm.update.clone(),
                ..Self::new(key, state, !record.volumes.is_empty())
            })
        };
        record.vms.iter().map(restore).collect()
    }

    pub(super) fn stored(&self) -> v1::Vm {
        v1::Vm {
            billing: self.billing.clone(),
            warm_sandbox: self.warm_sandbox.as_ref().map(ToString::to_string),
            update: self.update.clone(),
            ..record::write_vm(&self.key.id, self.family.clone(), &self.state)
        }
    }

    pub fn is_of(&self, sandbox: &SandboxId) -> bool {
        self.key.owner.sandbox == *sandbox
    }

    /// Whom its tags may name while it is still ours.
    pub fn owners(&self) -> Vec<Owner> {
        let owner = Owner::clone(&self.key.owner);
        let warm = self.warm_sandbox.clone().map(|sandbox| {
            let Owner { cluster, cluster_uid, node, .. } = owner.clone();
            Owner::warm(cluster, cluster_uid, node, sandbox)
        });
        [owner].into_iter().chain(warm).collect()
    }

    /// Whether it is in the pool, or on its way there.
    pub fn is_unclaimed(&self) -> bool {
        self.key.owner.is_warm() && self.state.is_wanted()
    }

    pub fn is_pending_deletion(&self) -> bool {
        !self.state.is_wanted() && !self.state.is_kept()
    }
}
