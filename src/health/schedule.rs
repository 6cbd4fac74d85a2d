//! When to ask Azure again. Every node does, so each wait is in proportion to what the check cost.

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

#[derive(Clone, Copy)]
pub enum Depth {
    /// The login and its role on the group, with which each recheck begins.
    Access,
    /// The preflight of the profiles that have failed it.
    Failed,
    All,
}

pub struct Schedule {
    access_due: Instant,
    preflight_due: Instant,
    troubled_due: Instant,
    heeds_alarms_from: Instant,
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
            heeds_alarms_from: Instant::now(),
        }
    }

    pub fn next(&self, is_all_well: bool) -> Instant {
        if is_all_well { self.access_due } else { self.troubled_due }
    }

    pub fn is_preflight_due(&self) -> bool {
        self.preflight_due <= Instant::now()
    }

    pub fn heeds_alarms_from(&self) -> Instant {
        self.heeds_alarms_from
    }

    pub fn note(&mut self, depth: Depth, requests: u32) {
        self.troubled_due = after(GRACE.max(TROUBLED_PACE * requests));
        match depth {
            Depth::Access => self.access_due = after(ACCESS_PACE * requests.max(1)),
            Depth::Failed => {}
            Depth::All => self.preflight_due = after(PREFLIGHT_PACE * requests),
        }
    }

    pub fn note_false_alarm(&mut self) {
        self.heeds_alarms_from = after(AFTER_FALSE_ALARM).max(self.preflight_due);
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
                if schedule.is_preflight_due() {
                    schedule.note(Depth::All, preflight);
                    requests += preflight;
                }
            }
            assert!((15..=30).contains(&(requests / HOURS)), "{requests} for {preflight}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_problem_is_checked_again_just_when_it_would_count() {
        let mut schedule = Schedule::new(10);
        schedule.note(Depth::Access, 1);
        let wait = schedule.next(false) - Instant::now();
        assert!((GRACE..2 * GRACE).contains(&wait), "{wait:?}");
    }
}
