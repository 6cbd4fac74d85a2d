//! `check --volumes`: the login and the role of the volumes' controller.

use serde_json::json;

use super::settings;
use crate::azure::Arm;
use crate::azure::preflight::{self, Verdict};
use crate::cli::output::{self, Format};
use crate::config;

/// Returns whether nothing failed.
pub async fn check(config: &config::Volumes, format: Format) -> anyhow::Result<bool> {
    let arm = Arm::new(&config.account)?;
    let report = preflight::controller(&arm, &config.account.login, &config.disk_group).await;
    let passed = report.count(Verdict::Failure) == 0;
    match format {
        Format::Table => settings::print_checks(&report)?,
        Format::Json => output::print_json(&json!({"passed": passed, "checks": report.checks}))?,
    }
    Ok(passed)
}
