//! From what has happened, whether the node could start a pod. No I/O.
//!
//! | Evidence | Counts | Until |
//! |---|---|---|
//! | A check fails | Once it has for [`GRACE`] | It passes |
//! | Starts fail, and not by the pods' own fault | From the third in a row, over [`GRACE`] | One succeeds, or none is tried for [`PROBATION`] |
//! | A lock on the group refuses a deletion | At once | A deletion is accepted |
//! | Deletions are refused | Once those of two VMs have been for [`GRACE`] | One is accepted, or no further VM's is refused for [`PROBATION`] |

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use crate::clock;
use crate::problem::{Blame, Debounce, GRACE, Outcome, Problem, Reason};

/// An unhealthy node gets no pods, so after this long it takes some to see whether it is over.
pub const PROBATION: Duration = Duration::from_secs(300);
const FAILURES_IN_A_ROW: u32 = 3;
/// Failures further apart than this are unrelated.
const MEMORY: Duration = Duration::from_secs(3600);

/// In the order in which their problems are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// The login, and its role on the resource group.
    Access,
    JournalAndTunnel,
    /// The rules that keep strangers out of the tunnels are in place.
    Guard,
    Relay,
    RuntimeHandler,
    /// Stuck deletions have used up the guard on cost.
    Limit,
}

#[derive(Default)]
pub struct Judge {
    checks: BTreeMap<Check, Debounce>,
    starts: BTreeMap<Blame, Streak>,
    /// By VM.
    refused_deletions: HashMap<String, Streak>,
    last_deletion: Option<Instant>,
}

/// Failures with no success in between.
struct Streak {
    first: Instant,
    last: Instant,
    count: u32,
    problem: Problem,
}

impl Streak {
    fn extended(before: Option<Self>, problem: Problem) -> Self {
        let last = Instant::now();
        let before = before.filter(|it| is_within(it.last, MEMORY));
        let (first, count) = before.map_or((last, 0), |it| (it.first, it.count));
        Self { first, last, count: count.saturating_add(1), problem }
    }

    fn has_lasted(&self) -> bool {
        self.last - self.first >= clock::scaled(GRACE)
    }
}

fn is_within(then: Instant, time: Duration) -> bool {
    then.elapsed() < clock::scaled(time)
}

impl Judge {
    /// For start-up, where there is no good state to hold on to.
    pub fn begin_with(&mut self, check: Check, found: Option<Problem>) {
        self.checks.insert(check, Debounce::certain(found));
    }

    pub fn note_check(&mut self, check: Check, note: impl FnOnce(&mut Debounce)) {
        let debounce = self.checks.entry(check).or_default();
        let had_problem = debounce.problem().is_some();
        note(debounce);
        if had_problem && debounce.is_clear() {
            self.note_repair();
        }
        self.refused_deletions.retain(|_, streak| is_within(streak.last, PROBATION));
    }

    /// A check has found a problem mended, which may be why starts failed.
    pub fn note_repair(&mut self) {
        self.starts.clear();
    }

    /// Whether the check passed the last time.
    pub fn is_clear(&self, check: Check) -> bool {
        self.checks.get(&check).is_none_or(Debounce::is_clear)
    }

    pub fn note(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Started => drop(self.starts.remove(&Blame::Node)),
            Outcome::Booted(profile) => {
                self.starts.remove(&Blame::Account);
                self.starts.remove(&Blame::Profile(profile));
            }
            Outcome::StartFailed { blame: Blame::Pod, .. } => {}
            Outcome::StartFailed { blame, problem, .. } => {
                let streak = Streak::extended(self.starts.remove(&blame), problem);
                self.starts.insert(blame, streak);
            }
            Outcome::DeleteAccepted => self.last_deletion = Some(Instant::now()),
            Outcome::DeleteRefused { vm, problem } => {
                let streak = Streak::extended(self.refused_deletions.remove(&vm), problem);
                self.refused_deletions.insert(vm, streak);
            }
        }
    }

    /// `profiles` are those that take pods, each with what its preflight has found.
    pub fn problem(&self, profiles: &[(&str, Option<Problem>)]) -> Option<Problem> {
        let checks = self.checks.iter().filter(|(check, _)| **check != Check::Limit);
        let shared = || [Blame::Node, Blame::Account].iter().find_map(|it| self.failing_starts(it));
        // One that warm starts would survive must not hide one that they would not.
        (checks
            .filter_map(|(_, debounce)| debounce.problem())
            .min_by_key(Problem::spares_warm_starts))
        .or_else(|| self.failing_deletions())
        .or_else(|| self.checks.get(&Check::Limit)?.problem())
        .or_else(|| self.of_every_profile(profiles))
        .or_else(shared)
    }

    /// One broken profile must not close the node to the others' pods.
    fn of_every_profile(&self, profiles: &[(&str, Option<Problem>)]) -> Option<Problem> {
        let problem = |(name, found): &(&str, Option<Problem>)| {
            found.clone().or_else(|| self.failing_starts(&Blame::Profile((*name).to_owned())))
        };
        let first = profiles.iter().map(problem).collect::<Option<Vec<_>>>()?.into_iter().next()?;
        match profiles {
            [(name, _), _, ..] => {
                Some(first.reason.because(format!("profile {name}: {}", first.message)))
            }
            _ => Some(first),
        }
    }

    fn failing_starts(&self, blame: &Blame) -> Option<Problem> {
        let counts = |it: &&Streak| {
            it.count >= FAILURES_IN_A_ROW && it.has_lasted() && is_within(it.last, PROBATION)
        };
        let Problem { reason, message, .. } = &self.starts.get(blame).filter(counts)?.problem;
        Some(reason.because(format!("starts keep failing: {message}")))
    }

    /// A VM that stayed while another could be deleted has a trouble of its own.
    fn failing_deletions(&self) -> Option<Problem> {
        let is_news = |then: Instant| Some(then) > self.last_deletion;
        let refused = || self.refused_deletions.values().filter(|it| is_within(it.last, PROBATION));
        let locked =
            refused().filter(|it| it.problem.reason == Reason::ScopeLocked && is_news(it.last));
        let lasting = || refused().filter(|it| it.has_lasted() && is_news(it.first));
        let several = || {
            let newest = lasting().max_by_key(|it| it.first)?;
            (lasting().count() > 1 && is_within(newest.first, PROBATION)).then_some(newest)
        };
        locked.min_by_key(|it| it.first).or_else(several).map(|it| it.problem.clone())
    }
}
