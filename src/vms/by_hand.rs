//! A deletion for a person, who would rather hear of a failure than wait for ever. It has no journal.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use backon::Retryable;
use tracing::info;

use super::cloud::{AzureVm, Limits};
use super::delete::{self, Error, Tracker};
use super::state::{Deletion, Event, State};
use crate::azure::{Arm, Owner, Parts, ResourceId};
use crate::clock;

/// Azure keeps a deleted VM's NIC reserved for three minutes.
const RESERVED_WAIT: Duration = Duration::from_secs(15);
const MOST_WAITS: usize = 20;

/// Deletes a VM and its parts. Returns false if the VM was gone, or no longer `owner`'s.
pub async fn delete_by_hand(
    arm: &Arm,
    id: &ResourceId,
    owner: &Owner,
    parts: Parts,
) -> Result<bool, Error> {
    remove(arm, id, std::slice::from_ref(owner), parts).await
}

/// Deletes what the VM `id` has left behind. A VM of that name would keep what is attached to it.
pub async fn delete_strays(arm: &Arm, id: &ResourceId, parts: Parts) -> Result<(), Error> {
    remove(arm, id, &[], parts).await.map(drop)
}

async fn remove(arm: &Arm, id: &ResourceId, owners: &[Owner], parts: Parts) -> Result<bool, Error> {
    let cloud = AzureVm { arm, limits: &Limits::new(), id, owners, is_orphan: true };
    let state = State::Deleting(Deletion::of_found_vm(parts));
    let tracker = InMemory { state: RefCell::new(state), was_deleted: Cell::new(false) };
    let is_reserved =
        |error: &Error| matches!(error, Error::Azure(it) if it.has_code("NicReservedForAnotherVm"));
    (|| delete::attempt(&cloud, &tracker))
        .retry(clock::backoff(RESERVED_WAIT, RESERVED_WAIT).take(MOST_WAITS))
        .when(is_reserved)
        .notify(|_, _| info!("Azure still reserves the NIC of {}; waiting for it", id.name()))
        .await?;
    Ok(tracker.was_deleted.get())
}

struct InMemory {
    state: RefCell<State>,
    was_deleted: Cell<bool>,
}

impl Tracker for InMemory {
    fn state(&self) -> State {
        self.state.borrow().clone()
    }

    fn apply(&self, event: Event) {
        if matches!(event, Event::DeleteAccepted) {
            self.was_deleted.set(true);
        }
        self.state.replace(self.state().after(event));
    }
}
