//! A VM that has left the pool for a pod, and may still be booting.

use std::time::Duration;

use tokio::time::timeout;

use super::miss::Miss;
use super::request::PoolRequest;
use super::slot::{Slot, Stage};
use super::vm::WarmVm;
use crate::clock;

/// No healthy boot takes longer.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

/// Dropping it gives the VM up.
pub struct Taken(pub(super) Slot);

impl Taken {
    pub fn is_ready(&self) -> bool {
        self.0.stage() == Stage::Ready
    }

    /// Waits for its boot to end. Only then are its size and its tags known.
    pub async fn ready_for(self, pod: &PoolRequest<'_>) -> Result<WarmVm, Miss> {
        let vm = timeout(clock::limit(BOOT_LIMIT), self.0.into_vm()).await;
        let vm = vm.ok().flatten().ok_or(Miss::Dead)?;
        vm.misfit(pod).map_or(Ok(vm), Err)
    }
}
