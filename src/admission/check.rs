//! Runs every rule. There is one for each code.

use super::facts::Facts;
use super::finding::{Finding, Objection, Severity};
use super::volumes;
use crate::pod::{Code, Effect};

/// All that speaks against a pod. `allowed` is `ALLOW_DIFFERENCES`.
pub fn check(pod: &Facts, allowed: &[Code]) -> Vec<Finding> {
    let finding = |&code: &Code| {
        let Objection { message, fix } = match code {
            Code::CopiedVolume => volumes::copied(pod),
            Code::EncryptedVolume => volumes::encrypted(pod),
        }?;
        let refuses = match code.effect() {
            Effect::Refuses => true,
            Effect::RefusesByDefault => !allowed.contains(&code),
            Effect::Warns => false,
        };
        let severity = if refuses { Severity::Refusal } else { Severity::Warning };
        Some(Finding { code, severity, message, fix })
    };
    Code::ALL.iter().filter_map(finding).collect()
}
