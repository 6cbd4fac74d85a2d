//! Retags a claimed VM, and erases a VM's userData.

use std::time::Duration;

use backon::Retryable;
use tokio::time::sleep;
use tracing::{info, warn};

use super::entry::Entry;
use super::{Vms, state};
use crate::azure::{self, Arm, POLL_INTERVAL};
use crate::clock;
use crate::cluster::{Event, Reporter};
use crate::journal::v1::Update;
use crate::pod::SandboxId;
use crate::telemetry::metrics;

/// A single failure is most often another write at the same time.
const FAILURES_BEFORE_EVENT: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Updated {
    Yes,
    /// There was nothing to change, or no VM of ours.
    No,
}

impl Vms {
    /// Makes the change that the record of the sandbox's VM asks for, if any, however long it takes.
    pub async fn update(&self, sandbox: &SandboxId, reporter: &Reporter) -> Updated {
        let mut entries = self.ledger.of(sandbox).into_iter();
        let Some(entry) = entries.find(|it| it.state.is_wanted()) else { return Updated::No };
        let Some(update) = entry.state.update() else { return Updated::No };
        let what = match (&update.tags, update.erase_user_data) {
            (Some(_), true) => "retag and erase the userData of",
            (Some(_), false) => "retag",
            (None, _) => "erase the userData of",
        };
        let arm = self.azure.arm.in_background();
        let mut failures = 0;
        let report = |error: &azure::Error, _| {
            metrics().update_failures.inc();
            failures += 1;
            let name = entry.key.id.name();
            let text = format!("cannot {what} VM {name}, and will keep trying: {error}");
            if failures == FAILURES_BEFORE_EVENT {
                reporter.report(Event::Warning, &text);
            } else {
                warn!("{text}");
            }
        };
        let waits = clock::backoff(Duration::from_secs(10), Duration::from_secs(600));
        let updated = (|| attempt(&arm, &entry, update)).retry(waits).notify(report).await;
        let Ok(updated) = updated else { return Updated::No };
        self.ledger.apply(&entry.key, state::Event::Updated);
        updated
    }
}

async fn attempt(arm: &Arm, entry: &Entry, update: &Update) -> Result<Updated, azure::Error> {
    let mut waits = clock::backoff(POLL_INTERVAL, Duration::from_secs(60));
    loop {
        let vm = Box::pin(arm.find_vm(&entry.key.id)).await?;
        let is_ours = |vm: &azure::Vm| vm.owner().is_some_and(|it| entry.owners().contains(&it));
        let Some(vm) = vm.filter(|vm| is_ours(vm) && !vm.is_deleting()) else {
            warn!("VM {} is gone or no longer ours, so it is not changed", entry.key.id.name());
            return Ok(Updated::No);
        };
        // What a PATCH does to a creation that still runs is not known.
        if !vm.is_creating() {
            arm.update_vm(&vm, update.tags.as_ref(), update.erase_user_data).await?;
            info!(
                retagged = update.tags.is_some(),
                erased = update.erase_user_data,
                "updated the VM"
            );
            return Ok(Updated::Yes);
        }
        drop(vm);
        sleep(waits.next().unwrap_or_default()).await;
    }
}
