//! Makes sure that a pod's disks can be attached before a VM is asked for.

use std::time::Duration;

use tokio::time::Instant;

use super::error::Error;
use super::ledger::Ledger;
use super::order::Order;
use super::progress::Progress;
use crate::azure::{Azure, Demand, Disk, DiskStatus, Holder, Owner, ResourceId, Zone, same_region};
use crate::clock;
use crate::cluster::{Event, Reporter};

/// What the VM that a disk is attached to is doing.
enum Use {
    /// It is a pod VM that is being deleted: this node's, or that of the node the pod came from.
    Leaving,
    Pod(Owner),
    Other,
}

impl Use {
    /// How often to look, and for how long.
    fn wait(&self) -> Option<(Duration, Duration)> {
        let seconds = |interval, limit| (Duration::from_secs(interval), Duration::from_secs(limit));
        match self {
            // For a caller that sets no deadline.
            Self::Leaving => Some(seconds(3, 600)),
            // Within kubelet's deadline, so that the error can name that pod. Kubelet tries again.
            Self::Pod(_) => Some(seconds(10, 120)),
            Self::Other => None,
        }
    }

    fn describe(&self, vm: &ResourceId) -> String {
        let name = vm.name();
        match self {
            Self::Leaving => format!("is attached to the VM {name}, which is being deleted"),
            Self::Pod(Owner { holder, node, .. }) => format!(
                "is in use by the pod {} on the node {node}, in the VM {name}; a disk serves one \
                 pod at a time, so stop that one, and give a Deployment the strategy Recreate",
                holder.name()
            ),
            Self::Other => format!("is attached to {vm}; detach it there"),
        }
    }
}

/// Waits until no VM holds any of the disks, and returns the demand with what they add to it.
pub(super) async fn wait_until_free(
    ledger: &Ledger,
    Order { azure, disks, demand, .. }: &Order,
    reporter: &Reporter,
    progress: &Progress,
) -> Result<Demand, Error> {
    let mut tied: Option<(&Disk, Zone)> = None;
    let mut has_premium_disks = false;
    let mut sizes = Vec::new();
    for disk in disks {
        let status = wait_for(azure, ledger, &disk.id, reporter).await?;
        let no_size = || Error::Disk(format!("Azure gives no size for disk {}", disk.id.name()));
        sizes.push(status.size_bytes().ok_or_else(no_size)?);
        has_premium_disks |= status.is_premium();
        match (status.zone(), &tied) {
            (Zone::Any, _) => {}
            (zone, Some((first, its_zone))) if zone != *its_zone => {
                return Err(Error::Disk(format!(
                    "disk {} is in {its_zone} and disk {} in {zone}, and a VM can be in only one; \
                     give the pod disks of one zone",
                    first.id.name(),
                    disk.id.name()
                )));
            }
            (zone, _) => tied = Some((disk, zone)),
        }
    }
    progress.found_disks(sizes);
    let zone = tied.map_or(Zone::Any, |(_, zone)| zone);
    Ok(Demand { zone, has_premium_disks, ..demand.clone() })
}

async fn wait_for(
    azure: &Azure,
    ledger: &Ledger,
    id: &ResourceId,
    reporter: &Reporter,
) -> Result<DiskStatus, Error> {
    let blocked = |why: String| Err(Error::Disk(format!("disk {} {why}", id.name())));
    let region = &azure.options.region;
    let (began, mut reported) = (Instant::now(), String::new());
    loop {
        let Some(disk) = azure.arm.find_disk(id).await? else {
            return blocked(format!(
                "does not exist; check that its PersistentVolume should name {id}"
            ));
        };
        if !same_region(&disk.location, region) {
            return blocked(format!(
                "is in {}, and pod VMs are in {region}; copy it there",
                disk.location
            ));
        }
        if disk.is_free() {
            return Ok(disk);
        }
        let Some(vm) = &disk.managed_by else {
            return blocked(format!(
                "is in state {}; end the export or upload that uses it",
                disk.state()
            ));
        };
        let its_use = use_of(azure, ledger, vm).await;
        let why = its_use.describe(vm);
        let wait = its_use.wait().filter(|(_, limit)| began.elapsed() < clock::limit(*limit));
        let Some((interval, _)) = wait else { return blocked(why) };
        if why != reported {
            reporter
                .report(Event::Waiting, &format!("waiting for disk {}, which {why}", id.name()));
            reported = why;
        }
        clock::sleep(interval).await;
    }
}

async fn use_of(azure: &Azure, ledger: &Ledger, vm: &ResourceId) -> Use {
    if ledger.has(|entry| !entry.state.is_wanted() && entry.key.id == *vm) {
        return Use::Leaving;
    }
    if !vm.is_a("Microsoft.Compute/virtualMachines") {
        return Use::Other;
    }
    match azure.arm.find_vm(vm).await {
        Ok(Some(vm)) => match vm.owner() {
            Some(_) if vm.is_deleting() => Use::Leaving,
            Some(owner @ Owner { holder: Holder::Pod(_), .. }) => Use::Pod(owner),
            _ => Use::Other,
        },
        Ok(None) => Use::Leaving,
        Err(error) if error.is_transient() => Use::Leaving,
        Err(_) => Use::Other,
    }
}
