//! The judge, under seeded days of a node's life and in the cases at the edges.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::advance;

use super::judge::{Check, Judge, PROBATION};
use crate::azure;
use crate::problem::{Blame, GRACE, Outcome, Problem, Reason};
use crate::vms::blame::{self, Additions};

const TICK: Duration = Duration::from_secs(5);
const SEEDS: u64 = 100;
const CHECKS: [Check; 5] =
    [Check::Access, Check::JournalAndTunnel, Check::Relay, Check::RuntimeHandler, Check::Limit];
const CODES: [&str; 5] =
    ["ScopeLocked", "AuthorizationFailed", "InvalidParameter", "Conflict", "NeverSeenBefore"];

#[derive(Clone, Copy, Debug)]
enum Cause {
    Check(Check),
    PutsRefused(&'static str),
    DeletesRefused(&'static str),
    SilentGuests,
    Kernel,
}

struct Node {
    judge: Judge,
    rng: Rng,
    /// How many VMs Azure has refused to delete, and still does.
    undeleted: usize,
}

fn refusal(status: u16, code: &str) -> azure::Error {
    azure::Error::example(status, code, "the cause")
}

impl Node {
    fn new(seed: u64) -> Self {
        Self { judge: Judge::default(), rng: Rng::with_seed(seed), undeleted: 0 }
    }

    fn problem(&self) -> Option<Problem> {
        self.judge.problem(&[("default", None)])
    }

    fn note(&mut self, outcome: impl Into<Option<Outcome>>) {
        outcome.into().into_iter().for_each(|outcome| self.judge.note(outcome));
    }

    fn any_cause(&mut self) -> Cause {
        let (check, code) = (self.rng.choice(CHECKS).unwrap(), self.rng.choice(CODES).unwrap());
        let causes = [
            Cause::Check(check),
            Cause::PutsRefused(code),
            Cause::DeletesRefused(code),
            Cause::SilentGuests,
            Cause::Kernel,
        ];
        self.rng.choice(causes).unwrap()
    }

    /// A pod comes and goes.
    fn run_pod(&mut self, cause: Option<Cause>) {
        let plain = Additions::default();
        match cause {
            Some(Cause::PutsRefused(code)) => {
                self.note(blame::of_refusal("default", plain, &refusal(409, code)));
            }
            Some(Cause::SilentGuests) => {
                self.note(blame::of_silence("default", plain, "the cause"))
            }
            Some(Cause::Kernel) => {
                let problem = Reason::StartsFailing.because("the cause");
                self.note(Outcome::StartFailed { blame: Blame::Node, code: "", problem });
            }
            Some(Cause::DeletesRefused(_)) => self.undeleted += 1,
            Some(Cause::Check(_)) => {}
            None => {
                for outcome in
                    [Outcome::Booted("default".into()), Outcome::Started, Outcome::DeleteAccepted]
                {
                    self.note(outcome);
                }
            }
        }
    }

    /// What says nothing of the node, however long it goes on.
    fn make_noise(&mut self) {
        let (code, status) =
            (self.rng.choice(CODES).unwrap(), self.rng.choice([408, 429, 500, 503, 599]));
        let (transient, plain) = (refusal(status.unwrap(), code), Additions::default());
        let own = Additions { image: true, disks: true, ..plain };
        let noise = [
            blame::of_refusal("default", plain, &transient),
            blame::of_deletion(&self.rng.u8(..).to_string(), &transient),
            blame::of_refusal("default", plain, &refusal(409, "AllocationFailed")),
            blame::of_refusal("default", own, &refusal(400, code)),
            Some(blame::of_silence("default", Additions { initdata: true, ..plain }, "own")),
            blame::of_deletion("denied", &refusal(403, "DenyAssignmentAuthorizationFailed")),
        ];
        let outcome = self.rng.choice(noise).unwrap();
        self.note(outcome);
    }

    /// The scheduler sends pods only to a node that is ready.
    async fn tick(&mut self, cause: Option<Cause>, has_pod: bool) {
        advance(TICK).await;
        for check in CHECKS {
            let fails = matches!(cause, Some(Cause::Check(it)) if it == check);
            let found = fails.then(|| Reason::RelayDown.because("the cause"));
            self.judge.note_check(check, |debounce| debounce.note(found));
        }
        self.make_noise();
        if has_pod && self.problem().is_none() {
            self.run_pod(cause);
        }
        for vm in 0..self.undeleted {
            match cause {
                Some(Cause::DeletesRefused(code)) => {
                    self.note(blame::of_deletion(&format!("vm-{vm}"), &refusal(409, code)));
                }
                _ => self.note(Outcome::DeleteAccepted),
            }
        }
        if !matches!(cause, Some(Cause::DeletesRefused(_))) {
            self.undeleted = 0;
        }
    }
}

fn ticks(time: Duration) -> u64 {
    time.as_secs() / TICK.as_secs()
}

#[tokio::test(start_paused = true)]
async fn under_any_sequence_of_passing_faults_the_node_stays_ready() {
    for seed in 0..SEEDS {
        let mut node = Node::new(seed);
        for _ in 0..10 {
            // A lock on the group is never a passing fault.
            let cause = Some(node.any_cause())
                .filter(|it| !matches!(it, Cause::DeletesRefused("ScopeLocked")));
            let (brief, calm) = (node.rng.u64(1..ticks(GRACE)), node.rng.u64(..30));
            let phases = [(cause, brief, 80), (None, 1, 100), (None, calm, 0)];
            for (cause, ticks, busy) in phases {
                for _ in 0..ticks {
                    let has_pod = node.rng.u8(..100) < busy;
                    node.tick(cause, has_pod).await;
                    assert_eq!(node.problem(), None, "seed {seed}, {cause:?}");
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn under_any_lasting_cause_the_node_turns_unready_and_later_recovers() {
    for seed in 0..SEEDS {
        let mut node = Node::new(seed);
        for _ in 0..3 {
            let cause = node.any_cause();
            for _ in 0..ticks(2 * GRACE) {
                node.tick(Some(cause), true).await;
            }
            let problem = node.problem().unwrap_or_else(|| panic!("seed {seed}: {cause:?}"));
            assert!(problem.message.contains("the cause"), "seed {seed}: {problem:?}");
            for _ in 0..=ticks(PROBATION) {
                node.tick(None, true).await;
            }
            assert_eq!(node.problem(), None, "seed {seed}: {cause:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_more_failure_closes_a_node_that_is_on_probation() {
    let mut node = Node::new(0);
    for is_ready in [true, true, false, false] {
        node.run_pod(Some(Cause::SilentGuests));
        assert_eq!(node.problem().is_none(), is_ready);
        advance(PROBATION).await;
        assert_eq!(node.problem(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_on_the_group_counts_at_once_and_for_as_long_as_it_stays() {
    let mut node = Node::new(0);
    for _ in 0..ticks(3 * PROBATION) {
        node.tick(Some(Cause::DeletesRefused("ScopeLocked")), true).await;
        assert_eq!(node.problem().map(|it| it.reason), Some(Reason::ScopeLocked));
    }
    assert_eq!(node.undeleted, 1);
}

#[tokio::test(start_paused = true)]
async fn a_few_vms_that_cannot_be_deleted_do_not_close_the_node_for_good() {
    let mut node = Node::new(0);
    node.undeleted = 2;
    for (time, is_ready) in [(2 * GRACE, false), (PROBATION, true), (PROBATION, true)] {
        for _ in 0..ticks(time) {
            node.tick(Some(Cause::DeletesRefused("Conflict")), false).await;
        }
        assert_eq!(node.problem().is_none(), is_ready);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_starts_close_the_node_only_if_no_profile_is_left() {
    let mut node = Node::new(0);
    for _ in 0..ticks(2 * GRACE) {
        node.tick(Some(Cause::SilentGuests), true).await;
    }
    assert_eq!(node.judge.problem(&[("default", None), ("other", None)]), None);
    let broken = Some(Reason::PreflightFailed.because("no subnet"));
    let problem = node.judge.problem(&[("default", None), ("other", broken)]).unwrap();
    assert_eq!(problem.message, "profile default: starts keep failing: the cause");
}
