//! A deletion for a person, who would rather hear of a failure than wait for ever. It has no journal.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use backon::Retryable;
use tracing::info;

use super::cloud::{AzureVm, Limits};
use super::delete::{self, Error, Tracker};
use super::ownership::Review;
use super::state::{Deletion, Event, State};
use crate::azure::{Arm, Owner, Parts, ResourceId};
use crate::clock;

/// Azure keeps a deleted VM's NIC reserved for three minutes.
const RESERVED_WAIT: Duration = Duration::from_secs(15);
const MOST_WAITS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Deleted,
    WasGone,
    /// It is no longer the owner's, or the review has found that it may be wanted.
    LeftAlone,
}

/// Deletes a VM and its parts. One that a sweep has found needs a `review`.
pub async fn delete_by_hand(
    arm: &Arm,
    id: &ResourceId,
    owner: &Owner,
    parts: Parts,
    review: Option<&dyn Review>,
) -> Result<Fate, Error> {
    remove(arm, id, std::slice::from_ref(owner), parts, review).await
}

/// Deletes what the VM `id` has left behind. A VM of that name would keep what is attached to it.
pub async fn delete_strays(arm: &Arm, id: &ResourceId, parts: Parts) -> Result<(), Error> {
    remove(arm, id, &[], parts, None).await.map(drop)
}

async fn remove(
    arm: &Arm,
    id: &ResourceId,
    owners: &[Owner],
    parts: Parts,
    review: Option<&dyn Review>,
) -> Result<Fate, Error> {
    let cloud = AzureVm { arm, limits: &Limits::new(), id, owners, review };
    let state = State::Deleting(Deletion::of_found_vm(parts));
    let tracker = InMemory { state: RefCell::new(state), fate: Cell::new(Fate::WasGone) };
    let is_reserved =
        |error: &Error| matches!(error, Error::Azure(it) if it.has_code("NicReservedForAnotherVm"));
    (|| delete::attempt(&cloud, &tracker))
        .retry(clock::backoff(RESERVED_WAIT, RESERVED_WAIT).take(MOST_WAITS))
        .when(is_reserved)
        .notify(|_, _| info!("Azure still reserves the NIC of {}; waiting for it", id.name()))
        .await?;
    Ok(tracker.fate.get())
}

struct InMemory {
    state: RefCell<State>,
    fate: Cell<Fate>,
}

impl Tracker for InMemory {
    fn state(&self) -> State {
        self.state.borrow().clone()
    }

    fn apply(&self, event: Event) {
        match event {
            Event::DeleteAccepted => self.fate.set(Fate::Deleted),
            Event::Spared | Event::SeenAsAnothers(_) => self.fate.set(Fate::LeftAlone),
            _ => {}
        }
        self.state.replace(self.state().after(event));
    }
}
