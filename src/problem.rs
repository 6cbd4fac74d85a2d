//! What keeps a node from starting pods, and when that has lasted long enough to count.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::clock;

/// How long a problem must last before it counts.
pub const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// The cause and the fix.
    pub message: String,
    /// Whether pods are refused at once. Otherwise they may try, and so show that it is over.
    pub refuses_pods: bool,
}

impl Problem {
    /// Whether it only keeps the node from getting new VMs, which a warm start does not need.
    pub fn spares_warm_starts(&self) -> bool {
        matches!(self.reason, Reason::AzureUnreachable | Reason::LoginUnavailable)
            && !self.refuses_pods
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    LoginFailed,
    RoleMissing,
    PreflightFailed,
    AzureUnreachable,
    /// Entra answers that it is in trouble, and there is no token to go on with.
    LoginUnavailable,
    RelayDown,
    JournalUnwritable,
    TunnelUnusable,
    RuntimeHandlerMissing,
    StartsFailing,
    ScopeLocked,
    DeletionsFailing,
    /// Only the cluster's sweep says so, of another node.
    DaemonGone,
}

impl Reason {
    /// As the Node's condition has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LoginFailed => "LoginFailed",
            Self::RoleMissing => "RoleMissing",
            Self::PreflightFailed => "PreflightFailed",
            Self::AzureUnreachable => "AzureUnreachable",
            Self::LoginUnavailable => "LoginUnavailable",
            Self::RelayDown => "RelayDown",
            Self::JournalUnwritable => "JournalUnwritable",
            Self::TunnelUnusable => "TunnelUnusable",
            Self::RuntimeHandlerMissing => "RuntimeHandlerMissing",
            Self::DaemonGone => "DaemonGone",
            Self::StartsFailing => "StartsFailing",
            Self::ScopeLocked => "ScopeLocked",
            Self::DeletionsFailing => "DeletionsFailing",
        }
    }

    pub fn because(self, message: impl ToString) -> Problem {
        Problem { reason: self, message: message.to_string(), refuses_pods: false }
    }
}

/// What became of a start or a deletion. A shortage and a transient fault are not reported: they
/// say nothing of the node.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// A pod has started, warm or cold.
    Started,
    /// Azure has given a VM of this profile, and its guest has answered.
    Booted(String),
    StartFailed {
        blame: Blame,
        /// Tells one kind of failure from another. It is from a fixed set.
        code: &'static str,
        problem: Problem,
    },
    DeleteAccepted,
    DeleteRefused {
        vm: String,
        problem: Problem,
    },
}

/// Whose starts a failure stands in the way of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    Node,
    /// The login or the resource group, which all profiles share.
    Account,
    Profile(String),
    /// Something that the pod has brought along may be the cause.
    Pod,
}

/// Where outcomes are reported. The default one has no listener.
#[derive(Clone, Default)]
pub struct Outcomes(Option<mpsc::UnboundedSender<Outcome>>);

impl Outcomes {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Outcome>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(Some(sender)), receiver)
    }

    pub fn report(&self, outcome: Outcome) {
        let _ = self.0.as_ref().map(|listener| listener.send(outcome));
    }
}

/// The results of one repeated check. A problem counts once it has been seen twice, [`GRACE`]
/// apart, with no pass in between.
#[derive(Default)]
pub struct Debounce(Option<Seen>);

struct Seen {
    problem: Problem,
    first: Instant,
    last: Instant,
    counts: bool,
}

impl Debounce {
    /// For start-up, where there is no good state to hold on to.
    pub fn certain(found: Option<Problem>) -> Self {
        let now = Instant::now();
        Self(found.map(|problem| Seen { problem, first: now, last: now, counts: true }))
    }

    pub fn note(&mut self, found: Option<Problem>) {
        let last = Instant::now();
        let (first, counted) = self.0.as_ref().map_or((last, false), |it| (it.first, it.counts));
        let counts = counted || last - first >= clock::scaled(GRACE);
        self.0 = found.map(|problem| Seen { problem, first, last, counts });
    }

    /// Drops a problem that has not been seen for `time`.
    pub fn forget_after(&mut self, time: Duration) {
        self.0.take_if(|seen| seen.last.elapsed() >= clock::scaled(time));
    }

    /// Whether the latest check passed.
    pub fn is_clear(&self) -> bool {
        self.0.is_none()
    }

    /// The problem, if it counts.
    pub fn problem(&self) -> Option<Problem> {
        self.0.as_ref().filter(|seen| seen.counts).map(|seen| seen.problem.clone())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn down() -> Option<Problem> {
        Some(Reason::RelayDown.because("down"))
    }

    #[tokio::test(start_paused = true)]
    async fn a_problem_counts_only_when_it_is_seen_again_after_a_while() {
        let mut debounce = Debounce::default();
        debounce.note(down());
        advance(GRACE / 2).await;
        debounce.note(down());
        advance(GRACE).await;
        assert_eq!(debounce.problem(), None, "time alone proves nothing");
        debounce.note(down());
        assert_eq!(debounce.problem(), down());
    }

    #[tokio::test(start_paused = true)]
    async fn one_pass_ends_a_problem_and_starts_the_count_again() {
        let mut debounce = Debounce::certain(down());
        debounce.note(down());
        assert_eq!(debounce.problem(), down());
        advance(GRACE).await;
        debounce.note(None);
        debounce.note(down());
        assert_eq!(debounce.problem(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_problem_that_is_not_seen_any_more_can_be_forgotten() {
        let mut debounce = Debounce::certain(down());
        advance(GRACE).await;
        debounce.forget_after(2 * GRACE);
        assert_eq!(debounce.problem(), down());
        debounce.forget_after(GRACE);
        assert!(debounce.is_clear());
    }
}
