//! Managed disks: the OS disks that VMs bring, and the data disks that they borrow.

mod upload;
mod write;

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub use self::upload::Upload;
use super::document::merge;
use super::faults::Failure;
use super::id::Id;
use super::names::{REGION, is_our_region};
use super::operations::Kind;
use super::state::State;
use super::wire::{Refusal, require};

pub struct Disk {
    pub id: Id,
    /// Tells it from an earlier disk of the same name, and names its contents.
    pub uid: String,
    pub origin: Origin,
    pub location: String,
    pub zone: Option<String>,
    pub sku: String,
    pub gib: u32,
    pub tags: BTreeMap<String, String>,
    pub holder: Option<Id>,
    pub upload: Option<Upload>,
    phase: Phase,
    /// The members of its properties that its PUT gave, and that are only echoed.
    requested: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A VM's OS disk.
    Vm,
    /// Somebody else's data: deleting it is a violation.
    Seeded,
    /// A client made it, and may delete it.
    Put,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Creating,
    Updating,
    Succeeded,
    Failed,
}

impl Disk {
    /// A free Premium disk of 30 GiB with no zone.
    pub fn new(id: &Id, origin: Origin) -> Self {
        Self {
            id: id.clone(),
            uid: uuid::Uuid::new_v4().to_string(),
            origin,
            location: REGION.into(),
            zone: None,
            sku: "Premium_LRS".into(),
            gib: 30,
            tags: BTreeMap::new(),
            holder: None,
            upload: None,
            phase: Phase::Succeeded,
            requested: json!({}),
        }
    }

    pub fn is_data(&self) -> bool {
        self.origin != Origin::Vm
    }

    pub fn state(&self) -> &'static str {
        match self.holder {
            Some(_) => "Attached",
            None => self.upload.as_ref().and_then(Upload::state).unwrap_or("Unattached"),
        }
    }

    pub fn document(&self) -> Value {
        let provisioning_state = match self.phase {
            Phase::Creating | Phase::Updating => "Updating",
            Phase::Succeeded => "Succeeded",
            Phase::Failed => "Failed",
        };
        let mut properties = json!({
            "provisioningState": provisioning_state,
            "diskSizeGB": self.gib,
            "osType": (!self.is_data()).then_some("Linux"),
            "creationData": { "createOption": if self.is_data() { "Empty" } else { "FromImage" } },
        });
        // Until it is made, Azure tells little more than what it was asked for.
        if self.phase != Phase::Creating {
            properties["diskState"] = self.state().into();
            properties["diskSizeBytes"] = (u64::from(self.gib) << 30).into();
            properties["uniqueId"] = self.uid.as_str().into();
        }
        merge(&mut properties, self.requested.clone());
        json!({
            "id": self.id,
            "name": self.id.name(),
            "type": "Microsoft.Compute/disks",
            "location": self.location,
            "tags": (!self.tags.is_empty()).then_some(&self.tags),
            "zones": self.zone.as_ref().map(|zone| [zone]),
            "managedBy": self.holder.as_ref().map(Id::shouted),
            "sku": { "name": self.sku },
            "properties": properties,
        })
    }
}

impl State {
    /// Checks that a VM in `zone` can attach the disk.
    pub fn check_data_disk(&self, id: &Id, zone: Option<&str>) -> Result<(), Refusal> {
        const TARGET: &str = "dataDisk.managedDisk.id";
        let disk = self.disks.get(id).filter(|disk| is_our_region(&disk.location));
        let disk = disk.ok_or_else(|| Refusal::not_found(id.as_str()).target(TARGET))?;
        require(!matches!(disk.phase, Phase::Creating | Phase::Failed), || {
            Refusal::not_allowed(format!("Disk {id} cannot be attached: it is not provisioned."))
        })?;
        require(disk.sku.ends_with("_ZRS") || disk.zone.as_deref() == zone, || {
            let message = format!("Disk {id} cannot be attached: it is not in the VM's zone.");
            Refusal::new(400, "BadRequest", message).target(TARGET)
        })?;
        match &disk.holder {
            Some(holder) => Err(Refusal::not_allowed(format!(
                "Cannot attach the disk '{id}': it is already attached to VM '{holder}'."
            ))),
            None => Ok(()),
        }
    }

    pub fn create_os_disk(&mut self, id: &Id, vm: &Id, zone: Option<String>) {
        let disk = Disk { zone, holder: Some(vm.clone()), ..Disk::new(id, Origin::Vm) };
        self.disks.insert(id.clone(), disk);
    }

    /// Removes a disk together with its VM, which no data disk should ever be.
    pub fn remove_disk(&mut self, id: &Id) {
        self.remove_free_disk(id, Origin::Vm);
    }

    /// Leaves alone a disk that some VM has attached in the meantime.
    fn remove_free_disk(&mut self, id: &Id, expected: Origin) {
        if self.disks.get(id).is_some_and(|disk| disk.holder.is_none())
            && let Some(disk) = self.disks.remove(id).filter(Disk::is_data)
        {
            self.machines.discard_disk(&disk.uid);
            if disk.origin != expected {
                self.violations.push(format!("data disk {} was deleted", id.name()));
            }
        }
    }

    /// Returns the operation.
    pub fn delete_disk(&mut self, id: &Id, failure: Option<Failure>) -> Result<String, Refusal> {
        if let Some(holder) = self.disks.get(id).and_then(|disk| disk.holder.as_ref()) {
            return Err(Refusal::not_allowed(format!(
                "Disk {} is attached to VM {holder}.",
                id.name()
            )));
        }
        require(self.disks.get(id).is_none_or(|disk| disk.state() != "ActiveUpload"), || {
            Refusal::not_allowed(format!(
                "Disk {} has an active shared access signature.",
                id.name()
            ))
        })?;
        let id = id.clone();
        Ok(self.briefly(Kind::Disk, failure, move |state| state.remove_free_disk(&id, Origin::Put)))
    }
}
