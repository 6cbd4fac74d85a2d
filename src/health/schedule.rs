//! When to ask Azure again. Every node does, so each wait is in proportion to what the check cost.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock;
use crate::problem::GRACE;

/// For each request, while all is well: 12 and 15 requests an hour.
const ACCESS_PACE: Duration = Duration::from_secs(300);
const PREFLIGHT_PACE: Duration = Duration::from_secs(240);
/// For each request, while something is wrong.
const TROUBLED_PACE: Duration = Duration::from_secs(5);
/// A pod that keeps failing by its own fault must not have the node rechecked each time.
const AFTER_FALSE_ALARM: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    /// The login and its role on the group, with which each recheck begins.
    Access,
    /// The preflight of the profiles that have failed it.
    Failed,
    All,
}

/// What sets a recheck off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Time,
    /// Something has failed in a way that a recheck might explain.
    Alarm,
    /// Its profile is broken, and may have been mended since.
    RefusedPod,
}

/// A kind of failure: its code, and whether it may be the pod's own.
pub type Alarm = (&'static str, bool);

pub struct Schedule {
    access_due: Instant,
    preflight_due: Instant,
    troubled_due: Instant,
    raised: Vec<Alarm>,
    /// Those that a recheck did not explain, and until when they are ignored. Other kinds are not.
    false_alarms: HashMap<Alarm, Instant>,
}

/// Later by up to a tenth, so that nodes that started together drift apart.
fn after(wait: Duration) -> Instant {
    Instant::now() + clock::scaled(wait.mul_f64(1.0 + fastrand::f64() / 10.0))
}

impl Schedule {
    /// Start-up has just run the preflight, with so many requests.
    pub fn new(requests: u32) -> Self {
        Self {
            access_due: after(ACCESS_PACE),
            preflight_due: after(PREFLIGHT_PACE * requests),
            troubled_due: after(GRACE),
            raised: Vec::new(),
            false_alarms: HashMap::new(),
        }
    }

    pub fn next(&self, is_all_well: bool) -> Instant {
        if is_all_well { self.access_due } else { self.troubled_due }
    }

    pub fn raise(&mut self, alarm: Alarm) {
        let is_ignored = self.false_alarms.get(&alarm).is_some_and(|until| Instant::now() < *until);
        if !is_ignored && !self.raised.contains(&alarm) {
            self.raised.push(alarm);
        }
    }

    pub fn take_alarms(&mut self) -> Vec<Alarm> {
        std::mem::take(&mut self.raised)
    }

    pub fn has_alarms(&self) -> bool {
        !self.raised.is_empty()
    }

    /// How far a recheck goes once it has found the login and its role in order.
    pub fn depth(&self, cause: Cause, is_troubled: bool) -> Depth {
        if cause == Cause::Alarm || self.preflight_due <= Instant::now() {
            Depth::All
        } else if cause == Cause::RefusedPod || is_troubled {
            Depth::Failed
        } else {
            Depth::Access
        }
    }

    pub fn note(&mut self, depth: Depth, requests: u32) {
        self.troubled_due = after(GRACE.max(TROUBLED_PACE * requests));
        match depth {
            Depth::Access => self.access_due = after(ACCESS_PACE * requests.max(1)),
            Depth::Failed => {}
            Depth::All => self.preflight_due = after(PREFLIGHT_PACE * requests),
        }
    }

    pub fn note_false_alarms(&mut self, alarms: Vec<Alarm>) {
        let until = after(AFTER_FALSE_ALARM).max(self.preflight_due);
        self.false_alarms.extend(alarms.into_iter().map(|alarm| (alarm, until)));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep_until;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_healthy_node_makes_at_most_thirty_requests_an_hour_whatever_its_checks_cost() {
        const HOURS: u32 = 100;
        for (access, preflight) in [(1, 3), (1, 10), (2, 12), (1, 400)] {
            let (mut schedule, mut requests) = (Schedule::new(preflight), 0);
            let end = Instant::now() + HOURS * Duration::from_secs(3600);
            while schedule.next(true) < end {
                sleep_until(schedule.next(true)).await;
                schedule.note(Depth::Access, access);
                requests += access;
                if schedule.depth(Cause::Time, false) == Depth::All {
                    schedule.note(Depth::All, preflight);
                    requests += preflight;
                }
            }
            assert!((15..=30).contains(&(requests / HOURS)), "{requests} for {preflight}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_false_alarm_silences_only_its_own_kind_and_only_for_a_while() {
        let (mut schedule, own) = (Schedule::new(10), ("InvalidParameter", true));
        schedule.note_false_alarms(vec![own]);
        let others = [("InvalidParameter", false), ("InvalidResourceReference", true)];
        [own].into_iter().chain(others).for_each(|alarm| schedule.raise(alarm));
        assert_eq!(schedule.take_alarms(), others);
        sleep_until(Instant::now() + 2 * AFTER_FALSE_ALARM).await;
        schedule.raise(own);
        assert_eq!(schedule.take_alarms(), [own]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_broken_profile_is_rechecked_only_while_pods_ask_for_it_or_no_other_works() {
        let schedule = Schedule::new(10);
        assert_eq!(schedule.depth(Cause::Time, false), Depth::Access);
        assert_eq!(schedule.depth(Cause::RefusedPod, false), Depth::Failed);
        assert_eq!(schedule.depth(Cause::Time, true), Depth::Failed);
        assert_eq!(schedule.depth(Cause::Alarm, false), Depth::All);
    }

    #[tokio::test(start_paused = true)]
    async fn a_problem_is_checked_again_just_when_it_would_count() {
        let mut schedule = Schedule::new(10);
        schedule.note(Depth::Access, 1);
        let wait = schedule.next(false) - Instant::now();
        assert!((GRACE..2 * GRACE).contains(&wait), "{wait:?}");
    }
}
