//! What the preflight found.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::azure::Objection;
use crate::problem::{Debounce, Problem, Reason};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    /// Azure would not say, which proves nothing either way.
    CouldNotCheck,
    Warning,
    Failure,
}

/// One line of the report.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
    /// A failure that is certain, lasting, and stands in the way of every pod.
    pub stops_serve: bool,
    /// Set for a failure that makes the node unhealthy.
    #[serde(skip)]
    reason: Option<Reason>,
}

impl Finding {
    fn new(verdict: Verdict, detail: String, fix: Option<String>) -> Self {
        let stops_serve = verdict == Verdict::Failure;
        let reason = stops_serve.then_some(Reason::PreflightFailed);
        Self { verdict, detail, fix, stops_serve, reason }
    }

    pub fn pass(detail: impl Into<String>) -> Self {
        Self::new(Verdict::Pass, detail.into(), None)
    }

    pub fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Verdict::Warning, detail.into(), Some(fix.into()))
    }

    pub fn failure(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Verdict::Failure, detail.into(), Some(fix.into()))
    }

    pub fn unknown(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Verdict::CouldNotCheck, detail.into(), Some(fix.into()))
    }

    /// For a check that builds on another, which has already told the story.
    pub fn skipped(because: &str) -> Self {
        Self::new(Verdict::CouldNotCheck, because.into(), None)
    }

    /// Marks a failure that may pass by itself, or that leaves some pods able to start.
    pub fn survivable(self) -> Self {
        Self { stops_serve: false, reason: None, ..self }
    }

    pub fn unhealthy(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub fn or_worse(self, other: Option<Self>) -> Self {
        other.filter(|other| other.verdict > self.verdict).unwrap_or(self)
    }

    pub fn named(self, name: impl Into<String>) -> Check {
        Check { name: name.into(), finding: self }
    }
}

impl From<Objection> for Finding {
    fn from(Objection { detail, fix }: Objection) -> Self {
        Self::failure(detail, fix)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { verdict, detail, fix, .. } = &self.finding;
        let lead = match verdict {
            Verdict::CouldNotCheck => "could not check ",
            _ => "",
        };
        write!(f, "{lead}{}: {detail}", self.name)?;
        fix.iter().try_for_each(|fix| write!(f, ". Fix: {fix}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub checks: Vec<Check>,
    /// How many requests the whole run sent to ARM.
    pub requests: u32,
    /// Azure was throttling or failing, so finding no problem does not show that there is none.
    pub was_cut_short: bool,
}

impl Report {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.finding.verdict == verdict).count()
    }

    /// Why no pod could start, if there is a reason.
    pub fn problem(&self) -> Option<Problem> {
        let refuses_pods = self.checks.iter().any(|check| check.finding.stops_serve);
        let worst = self.checks.iter().filter(|check| check.finding.stops_serve == refuses_pods);
        let found = worst.filter_map(|check| Some((check.finding.reason?, check.to_string())));
        let (reasons, messages): (Vec<_>, Vec<_>) = found.unzip();
        Some(Problem { reason: *reasons.first()?, message: messages.join("; "), refuses_pods })
    }

    /// Adds the result of a repeated check to those before it.
    pub fn add_to(&self, debounce: &mut Debounce) {
        /// Health must not become the outage, however long Azure stays silent.
        const LONGEST_DOUBT: Duration = Duration::from_secs(600);
        match self.problem() {
            None if self.was_cut_short => debounce.forget_after(LONGEST_DOUBT),
            found => debounce.note(found),
        }
    }

    /// There may be hundreds of named profiles, so of those only what does not pass is logged.
    pub fn log(&self, profile: Option<&str>) {
        let lead = profile.map(|name| format!("profile {name}: ")).unwrap_or_default();
        for check in &self.checks {
            // Some of the words are Azure's, and a log may well be a terminal.
            let line = crate::printable::one_line(&format!("{lead}{check}"));
            match check.finding.verdict {
                Verdict::Pass if profile.is_some() => {}
                Verdict::Pass => tracing::info!("preflight: {line}"),
                _ if check.finding.stops_serve => tracing::error!("preflight: {line}"),
                _ => tracing::warn!("preflight: {line}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_read_that_fails_does_not_pass_for_a_recovery_until_much_later() {
        let mut debounce = Debounce::certain(Some(Reason::PreflightFailed.because("no subnet")));
        let cut_short = Report { was_cut_short: true, ..Report::default() };
        for is_clear in [false, true] {
            advance(Duration::from_secs(300)).await;
            cut_short.add_to(&mut debounce);
            assert_eq!(debounce.is_clear(), is_clear);
        }
    }
}
