//! The operator's tools: `check`, `network setup`, `vm`, and settings as people type them.

mod check;
mod cluster;
mod command_line;
mod failed_boot;
mod image;
mod login;
mod network;
mod outbound;
mod roles;
mod security_group;
mod selftest;
mod settings;
mod start_up;
mod teardown;
mod vm;
mod whose;
mod withdraw;

use serde_json::Value;

use crate::rig::{Launch, Output, Sim, assert_contains};

/// What `check --output json` printed.
struct Report(Value);

impl Report {
    async fn of(check: Launch) -> Self {
        let output = check.arg("--output=json").output().await;
        let report = Self(json(&output));
        let failed = report.all("checks").any(|check| check["verdict"] == "failure");
        assert_eq!(output.code, i32::from(failed), "{output:#?}");
        assert_eq!(report.0["passed"], !failed);
        report
    }

    fn all(&self, section: &str) -> impl Iterator<Item = &Value> {
        self.0[section].as_array().unwrap().iter()
    }

    #[track_caller]
    fn find(&self, section: &str, name: &str) -> &Value {
        let found = self.all(section).find(|item| item["name"] == name);
        found.unwrap_or_else(|| panic!("no {name:?} in {:#}", self.0[section]))
    }

    /// `words` are looked for in the check's detail and its fix.
    #[track_caller]
    fn assert(&self, name: &str, verdict: &str, words: &str) -> &Self {
        let check = self.find("checks", name);
        assert_eq!(check["verdict"], verdict, "{check:#}");
        assert_contains(&format!("{} {}", check["detail"], check["fix"]), words);
        if matches!(verdict, "warning" | "failure") {
            assert!(check["fix"].is_string(), "no fix: {check:#}");
        }
        self
    }

    #[track_caller]
    fn assert_all_pass(&self) -> &Self {
        assert!(
            self.all("checks").all(|check| check["verdict"] == "pass"),
            "{:#}",
            self.0["checks"]
        );
        self
    }
}

/// `check`, with some settings changed.
async fn check(sim: &Sim, settings: &[(&str, &str)]) -> Report {
    Report::of(sim.command(&["check"]).envs(settings)).await
}

#[track_caller]
fn json(output: &Output) -> Value {
    serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:#?}"))
}

/// Checks the exit status, and that stderr has `words`.
#[track_caller]
fn assert_exit(output: &Output, code: i32, words: &str) {
    assert_eq!(output.code, code, "{output:#?}");
    assert_contains(&output.stderr, words);
}
