//! Virtual machines.

mod body;
mod checks;
mod create;
mod delete;
mod extras;
mod plan;
mod read;
mod seed;
mod update;

use jiff::Timestamp;
use serde_json::Value;

use self::plan::Plan;
pub use self::seed::SeededVm;
use super::id::Id;
use super::state::State;
use super::wire::Refusal;

pub struct Vm {
    pub id: Id,
    /// Tells it from an earlier VM of the same name.
    uid: String,
    pub plan: Plan,
    /// The body of the PUT, most of which is echoed.
    requested: Value,
    pub phase: Phase,
    pub created_at: Option<Timestamp>,
    pub listens_at: Option<Timestamp>,
    /// When it begins to show in lists.
    listed_from: f64,
    etag: u32,
    /// The latest operation on it.
    operation: String,
    powered: bool,
    /// Its creation succeeded, and it has not been evicted.
    finished: bool,
    pub uses_quota: bool,
    /// Somebody else's: changing it is a violation.
    pub foreign: bool,
}

pub enum Phase {
    Creating,
    Succeeded,
    Failed(Refusal),
    Deleting,
}

impl Phase {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Creating => "Creating",
            Self::Succeeded => "Succeeded",
            Self::Failed(_) => "Failed",
            Self::Deleting => "Deleting",
        }
    }
}

impl State {
    /// Has `event` happen later, unless by then the VM is gone or in another operation.
    fn during(
        &mut self,
        id: &Id,
        seconds: f64,
        event: impl FnOnce(&mut Self, &Id) + Send + 'static,
    ) {
        let operation_on = |state: &Self, id: &Id| state.vms.get(id).map(|vm| vm.operation.clone());
        let (id, operation) = (id.clone(), operation_on(self, id));
        self.after(seconds, move |state| {
            if operation_on(state, &id) == operation {
                event(state, &id);
            }
        });
    }
}
