//! What a sandbox's task and its callers tell each other.

use tokio::sync::watch;
use tokio::time::Instant;

use super::Error;
use crate::telemetry::metrics;

/// A sandbox only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Preparing,
    Created,
    Starting,
    Running,
    Stopping,
    /// Nothing is left on the node, and a failed VM is being kept for diagnosis.
    Kept,
    /// Nothing is left on the node, and Azure has yet to confirm the deletions.
    Deleting,
    Gone,
}

impl Phase {
    /// Adds `count` sandboxes in this phase to the metrics.
    pub fn count(self, count: i64) {
        let state = match self {
            Self::Preparing | Self::Created => "created",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping | Self::Deleting => "stopping",
            Self::Kept => "kept",
            Self::Gone => return,
        };
        metrics().sandboxes.get_or_create(&[("state", state)]).inc_by(count);
    }
}

/// Written by the task alone.
#[derive(Clone, Debug)]
pub(super) struct Status {
    pub phase: Phase,
    /// Why it did not get to run, or no longer does.
    pub ending: Option<Error>,
}

/// Written by callers alone. They state what they want rather than act, so calls cannot race.
#[derive(Debug, Default)]
pub(super) struct Wishes {
    pub start: bool,
    /// How many StartVM calls are waiting. When the last hangs up, the start is abandoned.
    pub starters: usize,
    /// When the first of them will give up.
    pub deadline: Option<Instant>,
    /// Why it should stop.
    pub stop: Option<&'static str>,
}

/// A StartVM call that is still waiting.
pub(super) struct Starter<'a>(&'a watch::Sender<Wishes>);

impl<'a> Starter<'a> {
    pub fn join(wishes: &'a watch::Sender<Wishes>, deadline: Option<Instant>) -> Self {
        wishes.send_modify(|wishes| {
            if !std::mem::replace(&mut wishes.start, true) {
                wishes.deadline = deadline;
            }
            wishes.starters += 1;
        });
        Self(wishes)
    }
}

impl Drop for Starter<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|wishes| wishes.starters -= 1);
    }
}

/// Waits until the watched value satisfies `condition`.
pub(super) async fn until<T>(value: &watch::Sender<T>, condition: impl FnMut(&T) -> bool) {
    // The sender is borrowed, so the channel cannot close.
    let _ = value.subscribe().wait_for(condition).await;
}
