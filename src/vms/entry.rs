//! One VM in the ledger: its state, and what holds for it in every state.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::record;
use super::state::State;
use crate::azure::{Holder, Owner, ResourceId};
use crate::cluster::Vcpus;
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
    pub origin: Origin,
    pub machine: Machine,
    pub peer_pod: PeerPod,
    /// It is still the pool's, but a pod has taken it and waits for its boot.
    pub is_promised: bool,
}

/// How a VM came to be its owner's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Ordered,
    /// From the pool. Its tags keep the sandbox id that it had there until it is retagged.
    Claimed {
        warm_sandbox: SandboxId,
    },
    /// Found by its tags, after a StopVM for a sandbox with no record.
    Stopped,
    /// Found by a sweep, so no pod waits for its deletion.
    Swept,
}

/// What was asked of Azure, as far as that is known.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// The quota that it draws on, and how much.
    pub family: Option<String>,
    pub vcpus: u32,
    pub billing: Option<v1::Billing>,
    pub has_data_disks: bool,
    pub requested_at: Option<Instant>,
}

/// The VM's PeerPod object, whose life runs beside the VM's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerPod {
    /// Its POST may yet take effect.
    Creating,
    MayExist,
    /// A shutdown waits for this one try, and leaves the rest to the next daemon.
    ReleaseTried,
    /// A swept VM has turned out to be in use, and its pod keeps the PeerPod.
    Theirs,
}

impl Entry {
    pub fn new(key: Key, state: State, has_data_disks: bool) -> Self {
        let machine = Machine { has_data_disks, ..Machine::default() };
        Self {
            key,
            state,
            origin: Origin::Ordered,
            machine,
            peer_pod: PeerPod::MayExist,
            is_promised: false,
        }
    }

    /// The VMs of a record that an earlier daemon left.
    pub fn restore(record: &v1::Record, longest_keep: Duration) -> Result<Vec<Self>, String> {
        let owner = Arc::new(record::read_owner(&record.owner)?);
        let restore = |vm: &v1::Vm| {
            let key = Key { owner: owner.clone(), id: record::read_id(&vm.id)? };
            let state = record::read_state(vm, record.running, longest_keep, Timestamp::now())?;
            let mut entry = Self::new(key, state, !record.volumes.is_empty());
            (entry.machine.family, entry.machine.billing) = (vm.family.clone(), vm.billing.clone());
            entry.machine.vcpus = vm.vcpus.unwrap_or(0);
            if vm.swept {
                entry.origin = Origin::Swept;
            } else if let Some(id) = &vm.warm_sandbox {
                let warm_sandbox = id.parse().map_err(|error| format!("{error}"))?;
                entry.origin = Origin::Claimed { warm_sandbox };
            }
            Ok(entry)
        };
        record.vms.iter().map(restore).collect()
    }

    pub(super) fn stored(&self) -> v1::Vm {
        v1::Vm {
            billing: self.machine.billing.clone(),
            vcpus: Some(self.machine.vcpus).filter(|vcpus| *vcpus > 0),
            swept: self.origin == Origin::Swept,
            warm_sandbox: self.warm_sandbox().map(ToString::to_string),
            ..record::write_vm(&self.key.id, self.machine.family.clone(), &self.state)
        }
    }

    pub fn warm_sandbox(&self) -> Option<&SandboxId> {
        match &self.origin {
            Origin::Claimed { warm_sandbox } => Some(warm_sandbox),
            Origin::Ordered | Origin::Stopped | Origin::Swept => None,
        }
    }

    pub fn holder(&self) -> &Holder {
        &self.key.owner.holder
    }

    /// Whom its tags may name while it is still ours.
    pub fn owners(&self) -> Vec<Owner> {
        let owner = Owner::clone(&self.key.owner);
        let in_pool = |sandbox| Owner { sandbox, holder: Holder::Pool, ..owner.clone() };
        self.warm_sandbox().cloned().map(in_pool).into_iter().chain([owner]).collect()
    }

    /// Whether it draws on that quota, as far as that is known.
    pub fn draws_on(&self, quota: &Vcpus) -> bool {
        let spot = self.machine.billing.as_ref().map_or(quota.spot, |billing| billing.spot);
        quota.is_served_by(self.machine.family.as_deref(), spot)
    }

    /// Whether it is in the pool, or on its way there.
    pub fn is_unclaimed(&self) -> bool {
        *self.holder() == Holder::Pool && self.state.is_wanted() && !self.is_promised
    }
}
