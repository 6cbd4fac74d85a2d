//! VMs for a process that has no journal: `selftest`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::boot::Supply;
use super::deleter::Deleter;
use super::ledger::Ledger;
use super::state::State;
use crate::azure::{Arm, ResourceId};
use crate::problem::Outcomes;

pub struct Standalone {
    pub supply: Supply,
    ledger: Arc<Ledger>,
}

impl Standalone {
    /// The future deletes the VMs that a boot gives up on its way, for as long as it is polled.
    pub fn new(arm: Arm) -> (Self, impl Future<Output = Infallible>) {
        let (ledger, unwanted) = Ledger::new(None);
        let ledger = Arc::new(ledger);
        let deleter =
            Deleter::new(ledger.clone(), arm, None, Outcomes::default(), None).run(unwanted);
        (
            Self {
                supply: Supply::new(ledger.clone(), None, Duration::ZERO, Outcomes::default()),
                ledger,
            },
            deleter,
        )
    }

    /// Waits until no PUT is unanswered. One that is dropped may still make its VM.
    pub async fn until_answered(&self) {
        self.ledger.until_none(|entry| entry.state == State::InDoubt).await;
    }

    /// The VMs that Azure has neither accepted nor refused.
    pub fn in_doubt(&self) -> Vec<ResourceId> {
        let is_in_doubt = |state: &State| {
            *state == State::InDoubt || state.deletion().is_some_and(|it| it.watch_until.is_some())
        };
        self.ledger.select(|it| is_in_doubt(&it.state)).into_iter().map(|it| it.key.id).collect()
    }
}
