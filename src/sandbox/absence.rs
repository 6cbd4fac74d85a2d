//! Decides from the API server's answers whether a sandbox's pod has been deleted.
//!
//! A container runtime that restarts can forget a shim. The shim keeps its agent connection and
//! never sends StopVM, so only Kubernetes can tell that the sandbox has no pod.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Listing;

/// Follows one pod's absence from the API server.
pub(super) struct Absence {
    /// Unset for a static pod, and for one whose Pod could not be read at CreateVM.
    uid: Option<String>,
    grace: Duration,
    since: Option<Instant>,
}

impl Absence {
    pub fn new(uid: Option<String>, grace: Duration) -> Self {
        Self { uid, grace, since: None }
    }

    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// Takes in an answer, and returns whether the pod has now been gone for the grace period.
    pub fn observe(&mut self, listing: &Listing, netns_is_gone: bool) -> bool {
        // A record from before static pods were told apart has the mirror's UID.
        if *listing == Listing::Mirror {
            self.uid = None;
        }
        let is_absent = match (listing, &self.uid) {
            (Listing::Absent, Some(_)) => true,
            (Listing::Pod { uid }, Some(ours)) => uid != ours,
            // A static pod runs on without its mirror, so the node has to agree.
            (Listing::Absent, None) => netns_is_gone,
            (Listing::Pod { .. } | Listing::Mirror, _) => false,
        };
        if !is_absent {
            self.since = None;
            return false;
        }
        self.since.get_or_insert_with(Instant::now).elapsed() >= self.grace
    }

    /// How long to wait before asking again: `interval`, or less if the grace period ends sooner.
    pub fn next_check(&self, interval: Duration) -> Duration {
        let left = self.since.map(|since| self.grace.saturating_sub(since.elapsed()));
        left.filter(|left| !left.is_zero()).map_or(interval, |left| left.min(interval))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::Listing::{Absent, Mirror};
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn pod(uid: &str) -> Listing {
        Listing::Pod { uid: uid.into() }
    }

    /// The minute at which the pod counts as gone, with one answer a minute and two of grace.
    async fn gone_at(uid: Option<&str>, netns_is_gone: bool, answers: &[Listing]) -> Option<usize> {
        let mut absence = Absence::new(uid.map(Into::into), 2 * MINUTE);
        for (minute, listing) in answers.iter().enumerate() {
            if absence.observe(listing, netns_is_gone) {
                return Some(minute);
            }
            advance(MINUTE).await;
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn a_deleted_or_replaced_pod_is_gone_after_the_grace_period() {
        assert_eq!(gone_at(Some("a"), false, &[pod("a"), Absent, Absent, Absent]).await, Some(3));
        assert_eq!(gone_at(Some("a"), false, &[Absent, pod("b"), pod("b")]).await, Some(2));
        assert_eq!(gone_at(Some("a"), true, &[Absent, Absent, pod("a"), Absent]).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_static_or_unread_pod_is_gone_only_if_its_netns_is_too() {
        assert_eq!(gone_at(None, false, &[Absent, Absent, Absent]).await, None);
        assert_eq!(gone_at(None, true, &[Absent, Absent, Absent]).await, Some(2));
        assert_eq!(gone_at(None, true, &[Absent, Mirror, Absent, Absent]).await, None);
        assert_eq!(gone_at(None, true, &[pod("b"), pod("b"), pod("b")]).await, None);
        assert_eq!(gone_at(Some("mirror"), false, &[Mirror, Absent, Absent, Absent]).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_check_comes_when_the_grace_period_ends_and_never_at_once() {
        let mut absence = Absence::new(Some("a".into()), MINUTE);
        assert_eq!(absence.next_check(5 * MINUTE), 5 * MINUTE);
        absence.observe(&Absent, false);
        assert_eq!(absence.next_check(5 * MINUTE), MINUTE);
        advance(MINUTE).await;
        assert_eq!(absence.next_check(5 * MINUTE), 5 * MINUTE);
    }
}
