//! What a deletion asks of Azure, a bounded number of requests at a time.

use tokio::sync::Semaphore;

use super::ownership::{Keep, Review};
use crate::azure::{self, Arm, Error, Owner, PartKind, PartStatus, Parts, Removal, ResourceId, Vm};

/// A VM as one read found it.
pub struct Sighting {
    /// Whether all its tags are those of the sandbox that it was made for.
    pub is_ours: bool,
    pub is_deleting: bool,
    pub has_data_disks: bool,
    pub parts: Parts,
}

/// Why a DELETE was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withheld {
    /// The verdict of the sweep that found the VM no longer holds.
    Spared,
    /// The VM has changed since it was read, or a fresh verdict cannot be had now.
    InDoubt,
}

/// One VM's side of Azure. Tests of the deletion's logic put a model behind it.
pub trait Cloud {
    type Operation;

    fn vm(&self) -> &ResourceId;
    async fn read_vm(&self) -> Result<Option<Sighting>, Error>;
    /// Looks for what a VM of this name has left, for one that may have come and gone unseen.
    async fn find_parts(&self) -> Result<Vec<Parts>, Error>;
    async fn delete_vm(
        &self,
        force: bool,
    ) -> Result<Result<Removal<Self::Operation>, Withheld>, Error>;
    async fn read_part(&self, kind: PartKind, id: &ResourceId) -> Result<PartStatus, Error>;
    async fn delete_part(
        &self,
        kind: PartKind,
        id: &ResourceId,
    ) -> Result<Removal<Self::Operation>, Error>;
    /// The operation's own outcome, if it has ended.
    async fn poll(&self, operation: &Self::Operation) -> Result<Option<Result<(), Error>>, Error>;
}

/// How many requests all deletions together may have under way.
///
/// The bound is on requests and not on deletions, so that one which Azure refuses or drags out
/// delays no other. Each kind has its own share, so that a pod waits for no orphan, and no DELETE
/// for a poll that the throttle holds back.
pub struct Limits {
    pods: Semaphore,
    orphans: Semaphore,
    follow_ups: Semaphore,
}

impl Limits {
    pub fn new() -> Self {
        Self {
            pods: Semaphore::new(16),
            orphans: Semaphore::new(8),
            follow_ups: Semaphore::new(12),
        }
    }
}

pub struct AzureVm<'a> {
    pub arm: &'a Arm,
    pub limits: &'a Limits,
    pub id: &'a ResourceId,
    /// Whom its tags may name while it is ours.
    pub owners: &'a [Owner],
    /// For a VM that a sweep has found. No pod waits for its deletion.
    pub review: Option<&'a dyn Review>,
}

impl AzureVm<'_> {
    fn share(&self) -> &Semaphore {
        if self.review.is_some() { &self.limits.orphans } else { &self.limits.pods }
    }

    fn is_ours(&self, vm: &Vm) -> bool {
        vm.owner().is_some_and(|owner| self.owners.contains(&owner))
    }

    /// The last look before a DELETE. The caller's own read will do unless the DELETE `is_late`.
    async fn confirm(&self, force: bool, is_late: bool) -> Result<Result<(), Withheld>, Error> {
        if !is_late && self.review.is_none() {
            return Ok(Ok(()));
        }
        let Some(vm) = self.arm.find_vm(self.id).await?.filter(|vm| !vm.is_deleting()) else {
            return Ok(Ok(()));
        };
        if !self.is_ours(&vm) || force && vm.has_data_disks {
            return Ok(Err(Withheld::InDoubt));
        }
        let Some(review) = self.review else { return Ok(Ok(())) };
        Ok(review.verdict(&vm).await.map_err(|keep| match keep {
            Keep::UsageUnknown => Withheld::InDoubt,
            _ => Withheld::Spared,
        }))
    }
}

impl Cloud for AzureVm<'_> {
    type Operation = azure::Operation;

    fn vm(&self) -> &ResourceId {
        self.id
    }

    async fn read_vm(&self) -> Result<Option<Sighting>, Error> {
        let _turn = self.share().acquire().await;
        Ok(self.arm.find_vm(self.id).await?.map(|vm| Sighting {
            is_ours: self.is_ours(&vm),
            is_deleting: vm.is_deleting(),
            has_data_disks: vm.has_data_disks,
            // Whether it has a public IP is not known, so one is looked for.
            parts: Parts::of(&vm, true),
        }))
    }

    async fn find_parts(&self) -> Result<Vec<Parts>, Error> {
        let _turn = self.limits.follow_ups.acquire().await;
        self.arm.find_parts(self.id).await
    }

    async fn delete_vm(&self, force: bool) -> Result<Result<Removal, Withheld>, Error> {
        let has_queued = self.share().available_permits() == 0;
        let _turn = self.share().acquire().await;
        self.arm
            .delete_vm(self.id, force, |is_late| self.confirm(force, is_late || has_queued))
            .await
    }

    async fn read_part(&self, kind: PartKind, id: &ResourceId) -> Result<PartStatus, Error> {
        let _turn = self.limits.follow_ups.acquire().await;
        // Somebody may have swapped a part of their own in.
        let prefix = format!("{}-", self.id.name().to_ascii_lowercase());
        match self.arm.read_part(kind, id).await? {
            PartStatus::Gone => Ok(PartStatus::Gone),
            _ if !id.name().to_ascii_lowercase().starts_with(&prefix) => Ok(PartStatus::Foreign),
            status => Ok(status),
        }
    }

    async fn delete_part(&self, kind: PartKind, id: &ResourceId) -> Result<Removal, Error> {
        let _turn = self.limits.follow_ups.acquire().await;
        self.arm.delete_part(kind, id).await
    }

    async fn poll(&self, operation: &azure::Operation) -> Result<Option<Result<(), Error>>, Error> {
        let _turn = self.limits.follow_ups.acquire().await;
        self.arm.poll(operation).await
    }
}
