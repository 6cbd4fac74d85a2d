//! The one way in which a VM is brought up: for a pod, for the pool and for `selftest`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::acquire::Acquisition;
use super::blame::{self, Additions};
use super::error::Error;
use super::ledger::Ledger;
use super::order::Order;
use super::progress::{Progress, Wait};
use super::state::Reason;
use super::unavailable::UnavailablePlacements;
use crate::azure::{self, Addresses, Holder, Parts, Placement, ResourceId};
use crate::cluster::{Cluster, Reporter};
use crate::problem::{Outcome, Outcomes};
use crate::secret::Secret;

pub const NO_ADDRESS: &str = "it got no address: Azure never showed its NIC; see its activity log, \
                              and whether the subnet is full";

/// Resolves if Azure's create operation fails, which it can do after the guest has answered.
pub type LateFailure = BoxFuture<'static, azure::Error>;

/// What differs between the holders of VMs: what a guest is told, and how it is reached.
pub trait Guest {
    /// What it takes to talk to one VM. Each gets its own, so that a failed one can reach nothing.
    type Keys;
    type Error;

    /// Returns the VM's userData.
    async fn provision(&self, vm: &ResourceId) -> Result<(Secret, Self::Keys), Self::Error>;

    /// Azure has just accepted the VM. Returns by when its guest has to answer.
    fn accepted(&self, vm: &ResourceId, placement: &Placement, parts: &Parts) -> Instant;

    async fn dial(
        &self,
        addresses: Addresses,
        keys: &Self::Keys,
        limit: Duration,
    ) -> Result<Answer, Self::Error>;

    /// Whether it boots with initdata that is not the operator's.
    fn has_own_initdata(&self) -> bool {
        false
    }

    /// Undoes what was done for a VM that Azure has failed.
    async fn hang_up(&self) -> Result<(), Self::Error> {
        Ok(())
    }
}

pub enum Answer {
    Ready,
    /// With how far the dialling got.
    Silence(String),
}

/// A VM whose guest has answered.
pub struct Booted<K> {
    pub id: ResourceId,
    pub size: String,
    pub addresses: Addresses,
    pub keys: K,
    pub late_failure: LateFailure,
    pub accepted_at: Instant,
    pub addressed_at: Instant,
}

#[derive(Debug, thiserror::Error)]
pub enum BootError<E> {
    #[error(transparent)]
    NoVm(#[from] Error),
    #[error(transparent)]
    Silent(Silent),
    #[error("{0:#}")]
    Guest(E),
}

/// A VM whose guest never answered. It has been given up.
#[derive(Debug, thiserror::Error)]
pub struct Silent {
    pub vm: ResourceId,
    why: String,
    kept_for: Duration,
    boots_securely: bool,
}

/// Where VMs come from.
pub struct Supply {
    ledger: Arc<Ledger>,
    /// Through which other nodes are asked for quota.
    cluster: Option<Cluster>,
    keep_failed_vms: Duration,
    outcomes: Outcomes,
    unavailable: UnavailablePlacements,
    /// Separate, because a pod can get the quota that the pool was refused: warm VMs give way to it.
    unavailable_for_pool: UnavailablePlacements,
}

impl Supply {
    pub(super) fn new(
        ledger: Arc<Ledger>,
        cluster: Option<Cluster>,
        keep_failed_vms: Duration,
        outcomes: Outcomes,
    ) -> Self {
        let (unavailable, unavailable_for_pool) = Default::default();
        Self { ledger, cluster, keep_failed_vms, outcomes, unavailable, unavailable_for_pool }
    }

    /// Gets a VM, falling back when Azure is short, and waits until its guest answers. Whatever
    /// VM is left when this fails or is dropped is the caller's to give up.
    pub async fn boot<G: Guest>(
        &self,
        order: &Order,
        guest: &G,
        reporter: &Reporter,
        progress: &Progress,
    ) -> Result<Booted<G::Keys>, BootError<G::Error>> {
        let booted = self.try_each(order, guest, reporter, progress).await;
        let outcome = match &booted {
            Ok(_) => Some(Outcome::Booted(order.profile.clone())),
            Err(BootError::NoVm(Error::Azure(error))) => {
                blame::of_refusal(&order.profile, additions(order, guest), error)
            }
            Err(_) => None,
        };
        outcome.into_iter().for_each(|outcome| self.outcomes.report(outcome));
        booted
    }

    /// The short steps are boxed, so that their state is not held for the whole boot.
    async fn try_each<G: Guest>(
        &self,
        order: &Order,
        guest: &G,
        reporter: &Reporter,
        progress: &Progress,
    ) -> Result<Booted<G::Keys>, BootError<G::Error>> {
        let unavailable = match order.owner.holder {
            Holder::Pool => &self.unavailable_for_pool,
            Holder::Pod(_) | Holder::Selftest => &self.unavailable,
        };
        let mut acquisition = Box::pin(Acquisition::begin(
            &self.ledger,
            self.cluster.as_ref(),
            unavailable,
            order,
            reporter,
            progress,
        ))
        .await?;
        loop {
            let id = acquisition.vm().clone();
            let (user_data, keys) = guest.provision(&id).await.map_err(BootError::Guest)?;
            let creation = Box::pin(acquisition.request(&user_data)).await?;
            drop(user_data);
            let Some(creation) = creation else { continue };
            let (parts, accepted_at) = (creation.parts.clone(), Instant::now());
            let deadline = guest.accepted(&id, acquisition.placement(), &parts);

            let reach = async {
                let silent = |why| BootError::Silent(self.give_up_silent(order, guest, &id, why));
                let addresses = Box::pin(order.azure.arm.wait_for_addresses(&id, &parts));
                let addresses = timeout_at(deadline, addresses).await;
                let addresses = addresses.map_err(|_| silent(NO_ADDRESS.to_owned()))?;
                let (addresses, addressed_at) = (addresses.map_err(Error::from)?, Instant::now());
                progress.wait_for(Wait::Guest);
                let limit = deadline.saturating_duration_since(addressed_at);
                match guest.dial(addresses, &keys, limit).await.map_err(BootError::Guest)? {
                    Answer::Ready => Ok((addresses, addressed_at)),
                    Answer::Silence(why) => Err(silent(why)),
                }
            };
            // The guest says when it is ready. Azure's operation ends later, and is followed only to
            // learn of a failure.
            let mut late_failure = creation.failure(order.azure.arm.clone()).boxed();
            let error = tokio::select! {
                biased;
                reached = reach => {
                    let (addresses, addressed_at) = reached?;
                    let size = acquisition.placement().size.name.clone();
                    acquisition.finish()?;
                    return Ok(Booted { id, size, addresses, keys, late_failure, accepted_at, addressed_at });
                }
                error = &mut late_failure => error,
            };
            guest.hang_up().await.map_err(BootError::Guest)?;
            Box::pin(acquisition.replace(error)).await?;
        }
    }

    /// Gives up a VM whose guest never answered, so that its serial log is saved before it goes.
    pub fn give_up_silent(
        &self,
        order: &Order,
        guest: &impl Guest,
        vm: &ResourceId,
        why: String,
    ) -> Silent {
        // A VM that is kept would also keep the pod's disks from its replacement.
        let may_keep = order.disks.is_empty() && matches!(order.owner.holder, Holder::Pod(_));
        let kept_for = if may_keep { self.keep_failed_vms } else { Duration::ZERO };
        self.ledger.give_up(&order.owner.sandbox, Reason::NeverAnswered { keep_for: kept_for });
        let boots_securely = order.azure.options.boots_securely();
        let silent = Silent { vm: vm.clone(), why, kept_for, boots_securely };
        self.outcomes.report(blame::of_silence(&order.profile, additions(order, guest), &silent));
        silent
    }
}

fn additions(order: &Order, guest: &impl Guest) -> Additions {
    Additions {
        image: order.image != order.azure.options.image,
        size: order.has_other_size,
        disks: !order.disks.is_empty(),
        initdata: guest.has_own_initdata(),
        tags: !order.tags.is_empty(),
    }
}

impl fmt::Display for Silent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, Self { why, kept_for, .. }) = (self.vm.name(), self);
        write!(f, "VM {name} never answered: {why}")?;
        if self.boots_securely {
            write!(f, "; ENABLE_SECURE_BOOT is on, and under it an unsigned image never boots")?;
        }
        if !kept_for.is_zero() {
            write!(f, "; it is kept for {kept_for:?}: see `peerpod-azure vm console {name}`")?;
        }
        Ok(())
    }
}
