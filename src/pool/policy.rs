//! How many warm VMs a profile should have, and when the next may be asked for. No I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::Miss;
use crate::clock;

/// Between a node's requests for warm VMs. At this pace 100 nodes ask for 400 a minute, and Compute
/// grants a subscription 500.
const REFILL_GAP: Duration = Duration::from_secs(15);
/// A pod that has just come has the node to itself for this long.
const QUIET: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(900);
/// As long as a pod waits for quota, so that the pool does not take back what it gave up.
const AFTER_GIVING_WAY: Duration = Duration::from_secs(120);
const REFUSALS_TO_SWITCH_OFF: u32 = 3;

/// The pace of one node's refills, for all profiles together.
pub struct Pace {
    next: Instant,
    /// Pods that keep coming must not put a refill off for ever.
    latest: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { next: Instant::now(), latest: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.next <= Instant::now()
    }

    pub fn note_refill(&mut self) {
        self.next = Instant::now() + clock::scaled(clock::jittered(REFILL_GAP));
        self.latest = self.next;
    }

    pub fn note_pod(&mut self) {
        if self.next == self.latest {
            self.next = self.next.max(Instant::now() + clock::scaled(QUIET));
        }
    }
}

/// One profile's side.
pub struct Policy {
    size: usize,
    idle: Duration,
    last_pod: Instant,
    paused_until: Instant,
    /// Both count those in a row.
    failures: u32,
    refusals: u32,
    switched_off: Option<String>,
}

impl Policy {
    pub fn new(size: usize, idle: Duration) -> Self {
        let (last_pod, paused_until) = (Instant::now(), Instant::now());
        Self { size, idle, last_pod, paused_until, failures: 0, refusals: 0, switched_off: None }
    }

    /// How many VMs to keep, or why to keep none.
    pub fn target(&self) -> Result<usize, Miss> {
        if let Some(why) = &self.switched_off {
            Err(Miss::SwitchedOff(why.clone()))
        } else if !self.idle.is_zero() && self.last_pod.elapsed() >= self.idle {
            Err(Miss::Idle)
        } else {
            Ok(self.size)
        }
    }

    pub fn may_refill(&self) -> bool {
        self.paused_until <= Instant::now()
    }

    pub fn note_pod(&mut self) {
        self.last_pod = Instant::now();
    }

    pub fn note_ready(&mut self) {
        self.failures = 0;
    }

    pub fn note_failure(&mut self) {
        let wait = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(16)).min(LONGEST_BACKOFF);
        self.failures += 1;
        self.pause(clock::jittered(wait));
    }

    pub fn note_given_way(&mut self) {
        self.pause(AFTER_GIVING_WAY);
    }

    pub fn note_claim(&mut self) {
        self.refusals = 0;
    }

    /// Returns whether this one has switched the pool off.
    pub fn note_refusal(&mut self, why: &str) -> bool {
        self.refusals += 1;
        let is_last = self.refusals >= REFUSALS_TO_SWITCH_OFF && self.switched_off.is_none();
        if is_last {
            self.switched_off = Some(why.to_owned());
        }
        is_last
    }

    fn pause(&mut self, wait: Duration) {
        self.paused_until = self.paused_until.max(Instant::now() + clock::scaled(wait));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_hundred_busy_nodes_refill_within_what_compute_grants() {
        fastrand::seed(1);
        let mut nodes = Vec::from_iter((0..100).map(|_| Pace::new()));
        let mut refills = 0;
        for _ in 0..600 {
            for node in &mut nodes {
                if node.is_due() {
                    node.note_refill();
                    refills += 1;
                }
                node.note_pod();
            }
            advance(SECOND).await;
        }
        assert!((3000..5000).contains(&refills), "{refills} in ten minutes");
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_pool_empties_until_the_next_pod() {
        let (mut policy, never) = (Policy::new(2, 60 * SECOND), Policy::new(2, Duration::ZERO));
        advance(59 * SECOND).await;
        assert_eq!(policy.target(), Ok(2));
        advance(SECOND).await;
        assert_eq!((policy.target(), never.target()), (Err(Miss::Idle), Ok(2)));
        policy.note_pod();
        assert_eq!(policy.target(), Ok(2));
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_up_to_a_limit_and_a_success_ends_that() {
        let mut policy = Policy::new(1, Duration::ZERO);
        let pause_after_failure = async |policy: &mut Policy| {
            let began = Instant::now();
            policy.note_failure();
            while !policy.may_refill() {
                advance(SECOND).await;
            }
            began.elapsed().as_secs()
        };
        for expected in [30, 60, 120, 240, 480, 900, 900] {
            let pause = pause_after_failure(&mut policy).await;
            assert!(pause.abs_diff(expected) <= expected / 4 + 1, "{pause} for {expected}");
        }
        policy.note_ready();
        assert!(pause_after_failure(&mut policy).await < 40);
    }

    #[tokio::test(start_paused = true)]
    async fn only_refusals_in_a_row_switch_the_pool_off() {
        let mut policy = Policy::new(1, Duration::ZERO);
        assert_eq!([policy.note_refusal("a"), policy.note_refusal("b")], [false; 2]);
        policy.note_claim();
        assert_eq!(
            ["c", "d", "e", "f"].map(|why| policy.note_refusal(why)),
            [false, false, true, false]
        );
        assert_eq!(policy.target(), Err(Miss::SwitchedOff("e".into())));
    }
}
