//! What the journal holds for one sandbox. `docs/reliability.md` describes the format.
//!
//! Every later release must read what this one writes: add only fields that have a default, and
//! raise [`VERSION`] for anything that an older release would misread.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::azure::{Owner, Parts, ResourceId};
use crate::cluster;
use crate::pod::Volume;
use crate::tunnel::Netns;

pub(super) const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub version: u64,
    /// What its VMs' tags say.
    pub owner: Owner,
    /// From the guest's first answer until the sandbox is told to stop.
    pub running: bool,
    /// What events and PeerPods refer to.
    pub pod_object: Option<cluster::Pod>,
    pub tunnel: Option<Tunnel>,
    /// The separate relay that holds its connections. A later daemon may be set to use another.
    pub relay_socket: Option<PathBuf>,
    pub volumes: Vec<Volume>,
    /// One for each attempt that is not yet confirmed gone.
    pub vms: Vec<VmRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tunnel {
    pub netns: Netns,
    pub interface: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct VmRecord {
    pub id: ResourceId,
    /// The quota that it draws on, if known.
    pub family: Option<String>,
    /// Empty until Azure has shown the VM. A late PUT can bring it back with a second set.
    pub parts: Vec<Parts>,
    /// A PUT is unanswered, so the VM may exist or may yet appear.
    pub in_doubt: bool,
    /// Its serial log is worth reading before it goes.
    pub never_answered: bool,
    /// When its deletion is due. Unset while the VM is wanted.
    pub delete_at: Option<Timestamp>,
}

impl Record {
    pub fn new(owner: Owner) -> Self {
        Self {
            version: VERSION,
            owner,
            running: false,
            pod_object: None,
            tunnel: None,
            relay_socket: None,
            volumes: Vec::new(),
            vms: Vec::new(),
        }
    }

    /// The VM that the sandbox runs on, or is trying to.
    pub fn wanted_vm(&self) -> Option<&VmRecord> {
        self.vms.iter().find(|vm| vm.delete_at.is_none())
    }

    pub fn edit_vm(&mut self, id: &ResourceId, edit: impl FnOnce(&mut VmRecord)) {
        if let Some(vm) = self.vms.iter_mut().find(|vm| vm.id == *id) {
            edit(vm);
        }
    }
}

impl VmRecord {
    pub fn new(id: ResourceId) -> Self {
        Self {
            id,
            family: None,
            parts: Vec::new(),
            in_doubt: false,
            never_answered: false,
            delete_at: None,
        }
    }
}
