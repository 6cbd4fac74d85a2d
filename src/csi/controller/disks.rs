//! What each call does in Azure, and which status tells the caller how it went.

use std::collections::HashSet;

use parking_lot::Mutex;
use tonic::{Code, Status};
use tracing::info;

use crate::azure::{self, Arm, DiskSpec, DiskStatus, ResourceId, VOLUME_TAG, Zone, same_region};

pub struct Disks {
    arm: Arm,
    /// The disks that a call is changing.
    busy: Mutex<HashSet<ResourceId>>,
}

/// Keeps other calls away from a disk.
struct Turn<'a> {
    disks: &'a Disks,
    id: &'a ResourceId,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.disks.busy.lock().remove(self.id);
    }
}

impl Disks {
    pub fn new(arm: Arm) -> Self {
        Self { arm, busy: Mutex::default() }
    }

    /// The provisioner repeats a call that ended in `UNAVAILABLE` or `ABORTED` even after the claim
    /// is deleted, and then deletes the disk. After any other failure it forgets such a claim. So
    /// another status is given only when Azure has shown that the request has no disk.
    pub async fn create(&self, spec: &DiskSpec) -> Result<(), Status> {
        let (id, name) = (&spec.id, spec.id.name());
        let _turn = self.take_turn(id)?;
        if let Some(disk) = self.arm.find_settled_disk(id).await.map_err(|it| undecided(&it))? {
            if let Some(difference) = difference(spec, &disk) {
                return Err(Status::already_exists(format!(
                    "the disk {id} exists, and {difference}; delete the claim and make it again"
                )));
            }
            // One that failed is asked for again, which cannot harm whatever it holds.
            if !disk.has_failed() {
                return ready(name, &disk);
            }
        }
        let created = self.arm.create_disk(spec).await;
        match (created, self.arm.find_settled_disk(id).await) {
            (_, Ok(Some(disk))) if disk.is_ready() => {
                info!(gib = spec.gib, sku = disk.sku(), "made the disk {id}");
                Ok(())
            }
            (Err(error), Ok(None)) if !error.leaves_doubt() => Err(failure(&error)),
            (Err(error), _) | (Ok(()), Err(error)) => Err(undecided(&error)),
            (Ok(()), Ok(Some(disk))) => ready(name, &disk),
            (Ok(()), Ok(None)) => {
                Err(Status::unavailable(format!("Azure does not show the new disk {name} yet")))
            }
        }
    }

    pub async fn delete(&self, id: &ResourceId) -> Result<(), Status> {
        let _turn = self.take_turn(id)?;
        let Some(disk) = self.read(id).await? else { return Ok(()) };
        if let Some(vm) = &disk.managed_by {
            return Err(Status::failed_precondition(format!(
                "the disk {} is attached to {vm}; it is deleted once that VM has let go of it",
                id.name()
            )));
        }
        self.arm.delete_data_disk(id).await.map_err(|it| failure(&it))?;
        if self.read(id).await?.is_some() {
            return Err(Status::unavailable(format!("the disk {} is still there", id.name())));
        }
        info!("deleted the disk {id}");
        Ok(())
    }

    /// Returns the disk's size, which may have been larger already.
    pub async fn grow(&self, id: &ResourceId, gib: u32) -> Result<u32, Status> {
        let _turn = self.take_turn(id)?;
        // While Azure works on a disk, it shows the size that it may yet fail to reach.
        let size = |disk: &DiskStatus| disk.gib().filter(|size| disk.is_ready() && *size >= gib);
        let disk = self.existing(id).await?;
        if let Some(size) = size(&disk) {
            return Ok(size);
        }
        let gib = gib.max(disk.gib().unwrap_or_default());
        self.arm.resize_disk(id, gib).await.map_err(|error| {
            match disk.managed_by.is_some() && error.has_code("OperationNotAllowed") {
                true if !error.is_transient() => Status::failed_precondition(format!(
                    "{error}; stop the pod that uses the claim until the disk has grown"
                )),
                _ => failure(&error),
            }
        })?;
        let Some(size) = size(&self.existing(id).await?) else {
            return Err(Status::unavailable(format!("the disk {} has not grown yet", id.name())));
        };
        info!(gib = size, "grew the disk {id}");
        Ok(size)
    }

    pub async fn existing(&self, id: &ResourceId) -> Result<DiskStatus, Status> {
        let missing = || Status::not_found(format!("the disk {id} does not exist"));
        self.read(id).await?.ok_or_else(missing)
    }

    async fn read(&self, id: &ResourceId) -> Result<Option<DiskStatus>, Status> {
        self.arm.find_settled_disk(id).await.map_err(|it| failure(&it))
    }

    fn take_turn<'a>(&'a self, id: &'a ResourceId) -> Result<Turn<'a>, Status> {
        match self.busy.lock().insert(id.clone()) {
            true => Ok(Turn { disks: self, id }),
            false => Err(Status::aborted(format!("another call is changing {}", id.name()))),
        }
    }
}

fn ready(name: &str, disk: &DiskStatus) -> Result<(), Status> {
    match disk.is_ready() {
        true => Ok(()),
        false => Err(Status::unavailable(format!("Azure has not finished the disk {name}"))),
    }
}

/// Why `disk` is not what an earlier try at the same request would have made.
fn difference(spec: &DiskSpec, disk: &DiskStatus) -> Option<String> {
    let (best, fallback) = spec.skus();
    let zone = match disk.zone() {
        Zone::Only(zone) => Some(zone),
        Zone::Any | Zone::Regional => None,
    };
    if disk.tag(VOLUME_TAG) != spec.tags.get(VOLUME_TAG).map(String::as_str) {
        Some(format!("its tag {VOLUME_TAG} does not name this volume"))
    } else if let Some(gib) = disk.gib().filter(|gib| *gib != spec.gib) {
        Some(format!("has {gib} GiB, not {}", spec.gib))
    } else if let Some(sku) = disk.sku().filter(|it| *it != best && Some(*it) != fallback) {
        Some(format!("is {sku}, not {best}"))
    } else if zone != spec.zone || !same_region(&disk.location, &spec.region) {
        Some(format!("is in {} of {}", disk.zone(), disk.location))
    } else if disk.encryption_set() != spec.encryption_set.as_ref() && spec.encryption_set.is_some()
    {
        Some("lacks the class's encryption set".to_owned())
    } else {
        None
    }
}

fn undecided(error: &azure::Error) -> Status {
    Status::unavailable(failure(error).message())
}

fn failure(error: &azure::Error) -> Status {
    let (code, fix) = if error.is_transient() || error.refusal().is_none() {
        return Status::unavailable(error.to_string());
    } else if error.has_code("RequestDisallowedByPolicy") {
        (Code::PermissionDenied, "meet that policy, as by TAGS or the StorageClass's parameters")
    } else if error.is_forbidden() {
        (Code::PermissionDenied, "grant the controller's identity the action that Azure names")
    } else if error.has_code("ResourceGroupNotFound") {
        let fix = "correct AZURE_DISK_RESOURCE_GROUP or the StorageClass's resourceGroup";
        (Code::FailedPrecondition, fix)
    } else {
        return Status::failed_precondition(error.to_string());
    };
    Status::new(code, format!("{error}; {fix}"))
}
