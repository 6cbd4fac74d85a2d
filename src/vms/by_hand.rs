//! A deletion for a person, who would rather hear of a failure than wait for ever. It has no journal.

use std::cell::{Cell, RefCell};

use super::cloud::{AzureVm, Limits};
use super::delete::{self, Error, Tracker};
use super::state::{Deletion, Event, State};
use crate::azure::{Arm, Owner, Parts, Vm};

/// Makes one attempt at a VM and its parts. Returns false if the VM was gone, or no longer `owner`'s.
pub async fn delete_by_hand(arm: &Arm, vm: &Vm, owner: &Owner) -> Result<bool, Error> {
    let owners = std::slice::from_ref(owner);
    let cloud = AzureVm { arm, limits: &Limits::new(), id: &vm.id, owners, is_orphan: true };
    let state = State::Deleting(Deletion::of_found_vm(Parts::of(vm, true)));
    let tracker = InMemory { state: RefCell::new(state), was_deleted: Cell::new(false) };
    delete::attempt(&cloud, &tracker).await?;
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
