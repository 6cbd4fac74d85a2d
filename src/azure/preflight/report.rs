//! What the preflight found.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warning,
    Failure,
    /// Azure would not say, which proves nothing either way.
    CouldNotCheck,
}

/// One line of the report.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
    /// A failure that is certain, lasting, and stands in the way of every pod.
    pub stops_serve: bool,
}

/// A check's result, before it has a name.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
    pub stops_serve: bool,
}

impl Finding {
    fn new(verdict: Verdict, detail: String, fix: Option<String>) -> Self {
        let stops_serve = verdict == Verdict::Failure;
        Self { verdict, detail, fix, stops_serve }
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
        Self { stops_serve: false, ..self }
    }

    pub fn named(self, name: impl Into<String>) -> Check {
        Check {
            name: name.into(),
            verdict: self.verdict,
            detail: self.detail,
            fix: self.fix,
            stops_serve: self.stops_serve,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self.verdict {
            Verdict::CouldNotCheck => "could not check ",
            _ => "",
        };
        write!(f, "{lead}{}: {}", self.name, self.detail)?;
        self.fix.iter().try_for_each(|fix| write!(f, ". Fix: {fix}"))
    }
}

#[derive(Clone, Debug)]
pub struct Report {
    pub checks: Vec<Check>,
}

impl Report {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.verdict == verdict).count()
    }

    /// Why the daemon must take no pods, if there is a reason.
    pub fn refusal(&self) -> Option<String> {
        let fatal = self.checks.iter().filter(|check| check.stops_serve);
        let reasons: Vec<_> = fatal.map(Check::to_string).collect();
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }

    pub fn log(&self) {
        for check in &self.checks {
            // Some of the words are Azure's, and a log may well be a terminal.
            let line = crate::printable::one_line(&check.to_string());
            match check.verdict {
                Verdict::Pass => tracing::info!("preflight: {line}"),
                _ if check.stops_serve => tracing::error!("preflight: {line}"),
                _ => tracing::warn!("preflight: {line}"),
            }
        }
    }
}
