//! Makes sure that a pod's disks can be attached before a VM is asked for.

use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use super::error::Error;
use super::ledger::Ledger;
use crate::azure::{Azure, Demand, Disk, DiskStatus, ResourceId, Zone, same_region};
use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// For a caller that sets no deadline.
const WAIT_LIMIT: Duration = Duration::from_secs(600);

/// Waits until no VM holds any of the disks, and returns the demand with what they add to it.
pub(super) async fn wait_until_free(
    azure: &Azure,
    ledger: &Ledger,
    disks: &[Disk],
    demand: &Demand,
) -> Result<Demand, Error> {
    let mut tied: Option<(&Disk, Zone)> = None;
    let mut has_premium_disks = false;
    for disk in disks {
        let status = wait_for(azure, ledger, &disk.id).await?;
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
    let zone = tied.map_or(Zone::Any, |(_, zone)| zone);
    Ok(Demand { zone, has_premium_disks, ..demand.clone() })
}

async fn wait_for(azure: &Azure, ledger: &Ledger, id: &ResourceId) -> Result<DiskStatus, Error> {
    let blocked = |why: String| Err(Error::Disk(format!("disk {} {why}", id.name())));
    let region = &azure.options.region;
    let give_up = Instant::now() + clock::scaled(WAIT_LIMIT);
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
        let Some(holder) = &disk.managed_by else {
            return blocked(format!(
                "is in state {}; end the export or upload that uses it",
                disk.state()
            ));
        };
        if Instant::now() > give_up || !is_leaving(azure, ledger, holder).await {
            return blocked(format!(
                "is attached to {holder}; stop the pod that uses it, or detach it there"
            ));
        }
        info!("waiting for {} to let go of disk {}", holder.name(), id.name());
        clock::sleep(POLL_INTERVAL).await;
    }
}

/// Whether `holder` is a pod VM that is being deleted: this node's, or that of the node the pod came from.
async fn is_leaving(azure: &Azure, ledger: &Ledger, holder: &ResourceId) -> bool {
    ledger.has(|entry| !entry.state.is_wanted() && entry.key.id == *holder)
        || holder.is_a("Microsoft.Compute/virtualMachines")
            && match azure.arm.find_vm(holder).await {
                Ok(Some(vm)) => vm.is_deleting() && vm.owner().is_some(),
                Ok(None) => true,
                Err(error) => error.is_transient(),
            }
}
