//! What the calls that are made anyway say about the node's health.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Error, Request};
use crate::problem::{Debounce, Problem, Reason};

/// The calls that no pod can do without.
const VITAL: [&str; 2] = ["create_vm", "delete_vm"];
/// An unhealthy node gets no pods, so no call would ever show that a refusal is over.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Alarms {
    raised: Notify,
    refused: Mutex<[Debounce; VITAL.len()]>,
}

impl Alarms {
    pub(super) fn note(&self, request: &Request, failure: Option<&Error>) {
        let vital = VITAL.iter().position(|label| *label == request.label);
        let is_suspect = |error: &Error| match error {
            Error::Login { .. } | Error::Unanswered { sent: false, .. } => true,
            _ => vital.is_some() && !error.is_transient() && error.verdict().shortage.is_none(),
        };
        if failure.is_some_and(is_suspect) {
            self.raised.notify_one();
        }
        // A refusal over a linked resource may be about one pod's image or disk, so it is not one.
        let is_denial = |error: &Error| {
            error.has_code("AuthorizationFailed")
                || error.has_code("DenyAssignmentAuthorizationFailed")
        };
        if let Some(index) = vital
            && failure.is_none_or(is_denial)
        {
            let fix = "grant the daemon's identity the action that Azure names";
            let problem = failure.map(|it| Reason::RoleMissing.because(format!("{it}; {fix}")));
            self.refused.lock()[index].note(problem);
        }
    }

    /// Returns once a call has failed in a way that a recheck might explain.
    pub async fn raised(&self) {
        self.raised.notified().await;
    }

    /// A lasting refusal to create or delete VMs. No read need show it: a deny assignment is in no role.
    pub fn problem(&self) -> Option<Problem> {
        self.refused.lock().iter_mut().find_map(|findings| {
            findings.forget_after(TRY_AGAIN_AFTER);
            findings.problem()
        })
    }

    /// The cause has been found and mended.
    pub fn clear(&self) {
        *self.refused.lock() = Default::default();
    }
}
