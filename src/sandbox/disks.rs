//! Makes sure that a pod's disks can be attached before a VM is asked for.

use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use super::Error;
use super::node::Node;
use crate::azure::{Disk, ResourceId, Zone, same_region};
use crate::clock;
use crate::pod::Volume;

const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// For a caller that sets no deadline.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) fn disk_of(volume: &Volume) -> Result<Disk, Error> {
    match volume.disk_id.parse::<ResourceId>() {
        Ok(id) if id.is_a("Microsoft.Compute/disks") => Ok(Disk { lun: volume.lun, id }),
        _ => Err(Error::Blocked(format!(
            "the volume at {} names {:?}, which is not the id of an Azure managed disk; check its \
             PersistentVolume",
            volume.target_path, volume.disk_id
        ))),
    }
}

/// Waits until no VM holds any of the disks, and returns the zone that they tie the VM to.
pub(super) async fn wait_until_free(node: &Node, disks: &[Disk]) -> Result<Zone, Error> {
    let mut tied: Option<(&Disk, Zone)> = None;
    for disk in disks {
        match (wait_for(node, &disk.id).await?, &tied) {
            (Zone::Any, _) => {}
            (zone, Some((first, its_zone))) if zone != *its_zone => {
                return Err(Error::Blocked(format!(
                    "disk {} is in {its_zone} and disk {} in {zone}, and a VM can be in only one; \
                     give the pod disks of one zone",
                    first.id.name(),
                    disk.id.name()
                )));
            }
            (zone, _) => tied = Some((disk, zone)),
        }
    }
    Ok(tied.map_or(Zone::Any, |(_, zone)| zone))
}

async fn wait_for(node: &Node, id: &ResourceId) -> Result<Zone, Error> {
    let blocked = |why: String| Err(Error::Blocked(format!("disk {} {why}", id.name())));
    let region = &node.azure.options.region;
    let give_up = Instant::now() + clock::scaled(PATIENCE);
    loop {
        let Some(disk) = node.azure.arm.find_disk(id).await? else {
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
            return Ok(disk.zone());
        }
        let Some(holder) = &disk.managed_by else {
            return blocked(format!(
                "is in state {}; end the export or upload that uses it",
                disk.state()
            ));
        };
        if Instant::now() > give_up || !is_leaving(node, holder).await {
            return blocked(format!(
                "is attached to {holder}; stop the pod that uses it, or detach it there"
            ));
        }
        info!("waiting for {} to let go of disk {}", holder.name(), id.name());
        clock::sleep(POLL_INTERVAL).await;
    }
}

/// Whether `holder` is a pod VM on its way out: this node's, or that of the node the pod came from.
async fn is_leaving(node: &Node, holder: &ResourceId) -> bool {
    node.deletions.contains(holder)
        || holder.is_a("Microsoft.Compute/virtualMachines")
            && match node.azure.arm.find_vm(holder).await {
                Ok(Some(vm)) => vm.is_deleting() && vm.owner().is_some(),
                Ok(None) => true,
                Err(error) => error.is_passing(),
            }
}
