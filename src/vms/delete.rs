//! Drives one VM to "gone", parts included, whatever Azure answers along the way.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::cloud::{Cloud, Withheld};
use super::state::{Event, State};
use crate::azure::{self, POLL_INTERVAL, PartKind, PartStatus, Parts, Removal, ResourceId};
use crate::clock;

/// As fast as an operation's bucket refills: for parts, and when a pod is waiting for its disks.
const FAST_POLL_INTERVAL: Duration = Duration::from_secs(4);
/// After so many the attempt ends, and the next one starts from what Azure then holds.
const MAX_POLLS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Azure(#[from] azure::Error),
    #[error("Azure took the DELETE of {0}, but it is still there; see its activity log")]
    StillThere(String),
    #[error("cannot confirm that VM {0} is still ours and unwanted, so no DELETE was sent")]
    InDoubt(String),
}

/// Where a VM's state is kept while it is deleted.
pub trait Tracker {
    fn state(&self) -> State;
    fn apply(&self, event: Event);
    fn note_failure(&self, _error: &Error) {}
}

/// Makes attempts until the VM is gone. It does nothing to one that is wanted or kept.
pub async fn until_gone(cloud: &impl Cloud, vm: &impl Tracker) {
    // An attempt that succeeds is repeated too, while a late PUT may bring the VM back.
    for wait in clock::backoff(Duration::from_secs(2), Duration::from_secs(30)) {
        if let Err(error) = attempt(cloud, vm).await {
            warn!("{error}; the deletion will be tried again");
            vm.note_failure(&error);
            vm.apply(Event::DeleteFailed(error.to_string()));
        }
        if vm.state() == State::Gone {
            return;
        }
        sleep(wait).await;
    }
}

/// One attempt: read the VM, delete it if it is there and ours, then remove the parts that stayed.
pub async fn attempt(cloud: &impl Cloud, vm: &impl Tracker) -> Result<(), Error> {
    let state = vm.state();
    if state.deletion().is_none() || state.is_kept() {
        return Ok(());
    }
    // Always read first: people retag VMs, and attach disks to them.
    let read_at = Instant::now();
    match cloud.read_vm().await? {
        None => {
            // The last look for a late PUT. Its VM may have been made and evicted between two looks.
            if state.deletion().and_then(|it| it.watch_until).is_some_and(|until| until <= read_at)
            {
                for parts in cloud.find_parts().await? {
                    vm.apply(Event::Seen(parts));
                }
            }
            vm.apply(Event::Absent);
        }
        Some(theirs) if !theirs.is_ours => {
            warn!("VM {} is not this sandbox's, so it is left alone", cloud.vm().name());
            vm.apply(Event::SeenAsAnothers(theirs.parts));
        }
        Some(ours) => {
            // Before the DELETE: the VM is the only index of its parts.
            vm.apply(Event::Seen(ours.parts));
            // Force skips the guest's shutdown, which a disk that will be used again needs.
            let removal = match cloud.delete_vm(!ours.has_data_disks).await? {
                Ok(removal) => removal,
                Err(Withheld::InDoubt) => return Err(Error::InDoubt(cloud.vm().name().to_owned())),
                Err(Withheld::Spared) => {
                    warn!("VM {} may be wanted after all, so it is left alone", cloud.vm().name());
                    vm.apply(Event::Spared);
                    return Ok(());
                }
            };
            vm.apply(Event::DeleteAccepted);
            let interval = if ours.has_data_disks { FAST_POLL_INTERVAL } else { POLL_INTERVAL };
            await_removal(cloud, removal, interval, None).await?;
            info!("deleted VM {}", cloud.vm().name());
            vm.apply(Event::Absent);
        }
    }

    // One part that will not go must not keep the others on the bill.
    let mut outcome = Ok(());
    for parts in vm.state().deletion().iter().flat_map(|deletion| &deletion.parts) {
        outcome = outcome.and(remove_parts(cloud, parts).await);
    }
    outcome?;
    vm.apply(Event::PartsGone { read_at });
    Ok(())
}

async fn remove_parts(cloud: &impl Cloud, parts: &Parts) -> Result<(), Error> {
    let vm = Some(cloud.vm());
    let disk = remove_part(cloud, PartKind::OsDisk, parts.os_disk.as_ref(), vm).await;
    // The NIC comes before the public IP, which cannot go while a NIC refers to it.
    let nic = remove_part(cloud, PartKind::Nic, parts.nic.as_ref(), vm).await;
    if matches!(nic, Ok(Fate::InOtherUse)) {
        return disk.map(drop);
    }
    let public_ip =
        remove_part(cloud, PartKind::PublicIp, parts.public_ip.as_ref(), parts.nic.as_ref());
    let public_ip = match public_ip.await {
        // A role for private VMs need not cover public IPs, and then cannot have made one.
        Err(Error::Azure(error)) if error.is_forbidden() => {
            warn!("{error}; if the VM had a public IP, it may remain");
            Ok(Fate::Gone)
        }
        removed => removed,
    };
    disk.and(nic).and(public_ip).map(drop)
}

enum Fate {
    Gone,
    InOtherUse,
}

/// Deletes a part that outlived its VM, unless it is attached to anything but `user`.
async fn remove_part(
    cloud: &impl Cloud,
    kind: PartKind,
    id: Option<&ResourceId>,
    user: Option<&ResourceId>,
) -> Result<Fate, Error> {
    let Some(id) = id else { return Ok(Fate::Gone) };
    match cloud.read_part(kind, id).await? {
        PartStatus::Gone => return Ok(Fate::Gone),
        PartStatus::Foreign => {
            warn!("{} was not made with the VM, so it is left alone", id.name());
            return Ok(Fate::InOtherUse);
        }
        PartStatus::Attached(other) if Some(&other) != user => {
            warn!("{} is now attached to {}, so it is left alone", id.name(), other.name());
            return Ok(Fate::InOtherUse);
        }
        PartStatus::Attached(_) | PartStatus::Unattached => {}
    }
    warn!("{} outlived its VM; deleting it", id.name());
    let removal = cloud.delete_part(kind, id).await?;
    await_removal(cloud, removal, FAST_POLL_INTERVAL, Some((kind, id))).await?;
    Ok(Fate::Gone)
}

/// Waits for ARM's word that `part`, or else the VM, is gone. It follows the operation for as long
/// as that can be read, and then reads the resource itself.
async fn await_removal<C: Cloud>(
    cloud: &C,
    removal: Removal<C::Operation>,
    interval: Duration,
    part: Option<(PartKind, &ResourceId)>,
) -> Result<(), Error> {
    let Removal::Begun(mut operation) = removal else { return Ok(()) };
    for _ in 0..MAX_POLLS {
        clock::sleep(clock::jittered(interval)).await;
        if let Some(running) = &operation {
            match cloud.poll(running).await {
                Ok(Some(outcome)) => return Ok(outcome?),
                Ok(None) => continue,
                Err(_) => operation = None,
            }
        }
        if let Some((kind, id)) = part {
            if matches!(cloud.read_part(kind, id).await?, PartStatus::Gone) {
                return Ok(());
            }
        } else {
            match cloud.read_vm().await? {
                None => return Ok(()),
                Some(vm) if vm.is_deleting => {}
                Some(_) => break,
            }
        }
    }
    Err(Error::StillThere(part.map_or(cloud.vm(), |(_, id)| id).name().to_owned()))
}
