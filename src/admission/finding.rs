//! What admission says of a pod.

use std::fmt;

use serde::Serialize;

use crate::pod::Code;
use crate::printable::shorten;

/// How many things of one kind a finding names, and how much of each name.
const MAX_NAMED: usize = 6;
const MAX_NAME: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Refusal,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
}

impl Finding {
    pub fn refuses(&self) -> bool {
        self.severity == Severity::Refusal
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.code, self.message, self.fix)
    }
}

/// What a rule has against a pod. Its code and severity follow from the rule.
pub struct Objection {
    message: String,
    fix: String,
}

impl Objection {
    pub fn into_finding(self, code: Code, severity: Severity) -> Finding {
        Finding { code, severity, message: self.message, fix: self.fix }
    }
}

pub(super) fn objection(message: impl Into<String>, fix: impl Into<String>) -> Option<Objection> {
    Some(Objection { message: message.into(), fix: fix.into() })
}

/// The first few different ones, or `None` if there is none.
pub(super) fn named(things: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let mut names = Vec::new();
    for thing in things {
        let name = shorten(thing.as_ref(), MAX_NAME);
        if names.contains(&name) {
            continue;
        }
        if names.len() == MAX_NAMED {
            names.push("and more".to_owned());
            break;
        }
        names.push(name);
    }
    (!names.is_empty()).then(|| names.join(", "))
}
