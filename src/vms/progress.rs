//! What a start is waiting for, so that a long wait and an abandoned one can both be explained.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::azure::ResourceId;
use crate::clock;

/// No healthy guest is silent for this long after Azure has accepted its VM.
const LONGEST_BOOT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[default]
    #[error("a warm VM to answer")]
    WarmVm,
    #[error("the pod's disks")]
    Disks,
    #[error("Azure to accept the VM")]
    Acceptance,
    #[error("this node's deletions to free quota")]
    Quota,
    #[error("other nodes' warm VMs to free quota")]
    OthersQuota,
    #[error("a failed VM to let go of the pod's disks")]
    FailedVm,
    #[error("the VM's address")]
    Address,
    #[error("the guest to answer")]
    Guest,
    #[error("the guest to pull WARM_IMAGES")]
    Images,
    #[error("Azure to erase the pull secrets from the VM's userData")]
    Erasure,
}

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    wait: Wait,
    /// The latest VM that Azure accepted, and when.
    accepted: Option<(ResourceId, Instant)>,
    /// Each placement that was tried and refused, and why.
    refusals: Vec<String>,
    disk_sizes: Vec<u64>,
}

impl Progress {
    pub fn wait(&self) -> Wait {
        self.0.lock().wait
    }

    pub fn wait_for(&self, wait: Wait) {
        self.0.lock().wait = wait;
    }

    pub fn accepted(&self, vm: ResourceId) {
        let mut state = self.0.lock();
        (state.wait, state.accepted) = (Wait::Address, Some((vm, Instant::now())));
    }

    pub fn found_disks(&self, sizes: Vec<u64>) {
        self.0.lock().disk_sizes = sizes;
    }

    /// In bytes, of each of the order's disks, as they were just before the VM was asked for.
    pub fn disk_sizes(&self) -> Vec<u64> {
        self.0.lock().disk_sizes.clone()
    }

    pub fn refused(&self, why: String) {
        self.0.lock().refusals.push(why);
    }

    pub fn refusals(&self) -> Vec<String> {
        self.0.lock().refusals.clone()
    }

    /// `text`, followed by the refusals that came before it.
    pub fn with_history(&self, text: String) -> String {
        let refusals = self.refusals();
        if refusals.is_empty() {
            return text;
        }
        format!("{text}. Earlier attempts: {}", numbered(&refusals))
    }

    /// The VM that has been silent for longer than any normal boot, and for how long.
    pub fn overdue_vm(&self) -> Option<(ResourceId, Duration)> {
        let state = self.0.lock();
        let (vm, accepted) = state.accepted.clone()?;
        let is_booting = matches!(state.wait, Wait::Address | Wait::Guest);
        let silence = accepted.elapsed();
        (is_booting && silence >= clock::scaled(LONGEST_BOOT)).then_some((vm, silence))
    }
}

pub(super) fn numbered(items: &[String]) -> String {
    let items: Vec<String> =
        (1..).zip(items).map(|(n, item): (u32, _)| format!("({n}) {item}")).collect();
    items.join("; ")
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_present_vms_own_silence_makes_it_overdue() {
        let id = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/v";
        let vm: ResourceId = id.parse().unwrap();
        let progress = Progress::default();
        advance(LONGEST_BOOT).await;
        progress.accepted(vm.clone());
        advance(LONGEST_BOOT / 2).await;
        progress.wait_for(Wait::Guest);
        assert_eq!(progress.overdue_vm(), None);
        advance(LONGEST_BOOT / 2).await;
        assert_eq!(progress.overdue_vm(), Some((vm, LONGEST_BOOT)));
        progress.wait_for(Wait::Quota);
        assert_eq!(progress.overdue_vm(), None);
    }
}
