//! What a sandbox's task and its callers tell each other.

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{Span, error_span};

use super::error::Error;
use crate::pod::{PodName, SandboxId};
use crate::telemetry::metrics;
use crate::tunnel::Netns;

/// A sandbox only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Preparing,
    Created,
    Starting,
    Running,
    Stopping,
    /// The pod is cut off, and a failed VM is being kept for diagnosis.
    Kept,
    /// The pod is cut off, and Azure has yet to confirm the deletions.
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
struct Status {
    phase: Phase,
    /// Why it did not get to run, or no longer does.
    ending: Option<Error>,
}

/// Written by callers alone. They state what they want rather than act, so calls cannot race.
#[derive(Debug, Default)]
struct Intent {
    start: Option<Start>,
    /// Why it should stop.
    stop: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
struct Start {
    /// When the first caller will give up.
    deadline: Option<Instant>,
    /// How many StartVM calls are waiting. When the last hangs up, the start is abandoned.
    callers: usize,
}

/// What other sandboxes need to know of this one. It is set once CreateVM has succeeded.
#[derive(Clone, Debug, Default)]
pub(super) struct Holdings {
    /// Unset again once the tunnel is removed.
    pub netns: Option<Netns>,
    pub pod_uid: Option<String>,
}

pub(super) struct Sandbox {
    pub id: SandboxId,
    pub pod: PodName,
    pub created: Instant,
    pub span: Span,
    pub holdings: Mutex<Holdings>,
    intent: watch::Sender<Intent>,
    status: watch::Sender<Status>,
}

impl Sandbox {
    pub fn new(id: SandboxId, pod: PodName, phase: Phase) -> Self {
        phase.count(1);
        Self {
            // At the highest level, so that every filter leaves a line its sandbox and pod.
            span: error_span!(parent: None, "sandbox", sandbox = %id, pod = %pod),
            id,
            pod,
            created: Instant::now(),
            holdings: Mutex::default(),
            intent: watch::Sender::default(),
            status: watch::Sender::new(Status { phase, ending: None }),
        }
    }

    pub fn phase(&self) -> Phase {
        self.status.borrow().phase
    }

    pub fn enter(&self, phase: Phase) {
        self.phase().count(-1);
        phase.count(1);
        self.status.send_modify(|status| status.phase = phase);
    }

    /// Enters [`Phase::Stopping`], and gives `ending` to every caller from now on.
    pub fn end(&self, ending: Error) {
        self.status.send_modify(|status| status.ending = Some(ending));
        self.enter(Phase::Stopping);
    }

    pub async fn until_phase(&self, condition: impl Fn(Phase) -> bool) {
        until(&self.status, |status| condition(status.phase)).await;
    }

    /// Waits until the sandbox gets as far as `phase`, and fails if it has ended instead.
    pub async fn reached(&self, phase: Phase) -> Result<(), Error> {
        self.until_phase(|now| now >= phase).await;
        self.status.borrow().ending.clone().map_or(Ok(()), Err)
    }

    /// Asks for the start, for as long as the guard is held.
    pub fn ask_to_start(&self, deadline: Option<Instant>) -> StartCall<'_> {
        self.intent.send_modify(|intent| {
            intent.start.get_or_insert(Start { deadline, callers: 0 }).callers += 1;
        });
        StartCall(self)
    }

    /// The first reason counts.
    pub fn ask_to_stop(&self, why: &'static str) {
        self.intent.send_modify(|intent| intent.stop = intent.stop.or(Some(why)));
    }

    /// Waits for StartVM, and returns its deadline.
    pub async fn start_asked(&self) -> Option<Instant> {
        until(&self.intent, |intent| intent.start.is_some()).await;
        self.intent.borrow().start?.deadline
    }

    pub async fn start_abandoned(&self) {
        until(&self.intent, |intent| intent.start.is_some_and(|start| start.callers == 0)).await;
    }

    /// Waits until a stop is asked for, and returns why.
    pub async fn stop_asked(&self) -> &'static str {
        until(&self.intent, |intent| intent.stop.is_some()).await;
        self.intent.borrow().stop.unwrap_or_default()
    }
}

/// A StartVM call that is still waiting.
pub(super) struct StartCall<'a>(&'a Sandbox);

impl Drop for StartCall<'_> {
    fn drop(&mut self) {
        self.0.intent.send_modify(|intent| {
            if let Some(start) = &mut intent.start {
                start.callers -= 1;
            }
        });
    }
}

async fn until<T>(value: &watch::Sender<T>, condition: impl FnMut(&T) -> bool) {
    // The sender is borrowed, so the channel cannot close.
    let _ = value.subscribe().wait_for(condition).await;
}
