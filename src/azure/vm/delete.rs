//! Deleting a VM for good, whatever Azure answers along the way.

use std::time::Duration;

use jiff::Timestamp;
use tracing::{info, warn};

use super::{Parts, Vm, get};
use crate::azure::client::backoff;
use crate::azure::operation::POLL_INTERVAL;
use crate::azure::{Arm, Error, Owner, Request, ResourceId, api};
use crate::clock;

/// A pod is waiting for its disks, so such a deletion is polled as fast as its bucket refills.
const POLL_INTERVAL_WITH_DISKS: Duration = Duration::from_secs(4);

/// A VM that is to go.
#[derive(Clone, Debug)]
pub struct Doomed {
    pub id: ResourceId,
    /// A VM of that name with any other owner's tags is left alone.
    pub owner: Owner,
    /// One set for each time that Azure has shown us the VM anew: a late PUT can bring it back.
    pub parts: Vec<Parts>,
    pub has_data_disks: bool,
    /// The VM is known to be ours as of now, so there is no need to read it first.
    pub seen: bool,
    /// Until then the VM may appear, or appear again, because a PUT went unanswered.
    pub watch_until: Option<Timestamp>,
}

impl Doomed {
    /// A pod VM that was read from Azure. That may have been long ago, so its tags are read again.
    pub fn found(vm: &Vm) -> Option<Self> {
        Some(Self {
            id: vm.id.clone(),
            owner: vm.owner()?,
            parts: vec![Parts::of(vm, true)],
            has_data_disks: vm.has_data_disks,
            seen: false,
            watch_until: None,
        })
    }
}

/// How far a deletion has come.
#[derive(Clone, Debug)]
pub enum Step {
    /// The VM turned up, with these parts. They must be recorded now: the VM is their only index.
    Found(Parts),
    /// Azure has taken the DELETE, and will finish it without us.
    Accepted,
    /// The VM is not there. Its quota and its data disks are free.
    Gone,
}

impl Arm {
    /// Deletes a VM and its parts, trying until Azure confirms it.
    pub async fn destroy(&self, mut doomed: Doomed, mut report: impl FnMut(Step)) {
        let mut next_wait = backoff(Duration::from_secs(2), Duration::from_secs(30));
        loop {
            // Asked before the look, so that the last look comes after the watch has run out.
            let watching = doomed.watch_until.is_some_and(|until| Timestamp::now() < until);
            match self.try_destroy(&mut doomed, &mut report).await {
                Ok(()) if watching => {}
                Ok(()) => return,
                Err(error) => warn!("{error}; the deletion will be tried again"),
            }
            clock::sleep(next_wait()).await;
        }
    }

    /// One attempt at [`Self::destroy`], for a person who would rather hear of a failure.
    pub async fn try_destroy(
        &self,
        doomed: &mut Doomed,
        report: &mut impl FnMut(Step),
    ) -> Result<(), Error> {
        let present = std::mem::take(&mut doomed.seen) || self.look(doomed, report).await?;
        if present {
            self.delete_vm(doomed, report).await?;
            info!("deleted VM {}", doomed.id.name());
        }
        report(Step::Gone);
        self.remove_parts(&doomed.parts).await?;
        doomed.parts.clear();
        Ok(())
    }

    /// Whether the VM is there and ours.
    async fn look(
        &self,
        doomed: &mut Doomed,
        report: &mut impl FnMut(Step),
    ) -> Result<bool, Error> {
        let Some(vm) = self.find_vm(&doomed.id).await? else {
            return Ok(false);
        };
        if vm.owner().as_ref() != Some(&doomed.owner) {
            warn!("VM {} is not this sandbox's, so it is left alone", vm.id.name());
            // The OS disk's name follows from the VM's, so that id may now be the stranger's.
            doomed.parts.iter_mut().for_each(|parts| parts.os_disk = None);
            return Ok(false);
        }
        doomed.has_data_disks = vm.has_data_disks;
        if doomed.parts.iter().all(|parts| parts.nic != vm.nic) {
            // Whether it has a public IP is not known, so one is looked for.
            let parts = Parts::of(&vm, true);
            doomed.parts.push(parts.clone());
            report(Step::Found(parts));
        }
        Ok(true)
    }

    async fn delete_vm(&self, doomed: &Doomed, report: &mut impl FnMut(Step)) -> Result<(), Error> {
        let request = Request::delete("delete_vm", &doomed.id, api::COMPUTE);
        // Force skips the guest's shutdown, which a disk that will be used again needs.
        let (request, interval) = match doomed.has_data_disks {
            true => (request, POLL_INTERVAL_WITH_DISKS),
            false => (request.query("forceDeletion", "true"), POLL_INTERVAL),
        };
        let answer = match self.send(request).await {
            Err(error) if error.is_not_found() => return Ok(()),
            outcome => outcome?,
        };
        report(Step::Accepted);
        if answer.status != http::StatusCode::ACCEPTED {
            return Ok(());
        }
        if let Some(operation) = answer.operation()
            && let Ok(outcome) = self.follow(&operation, interval).await
        {
            return outcome;
        }
        // The operation cannot be followed, so watch the VM.
        loop {
            clock::sleep(clock::jittered(POLL_INTERVAL)).await;
            match self.find::<Vm>(get(&doomed.id).background()).await? {
                None => return Ok(()),
                Some(vm) if vm.is_deleting() => {}
                Some(vm) => {
                    let call = format!("delete vm {}", vm.id.name());
                    return Err(Error::Unreadable {
                        call,
                        cause: format!("the VM is {:?}", vm.state),
                    });
                }
            }
        }
    }
}
