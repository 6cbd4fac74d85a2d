//! A demand in, a booting VM out: tries each size and zone that suits the pod, under fresh names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::disks;
use super::entry::{Entry, Key};
use super::error::Error;
use super::ledger::Ledger;
use super::progress::{Progress, Wait, numbered};
use super::state::{Accepted, Event, Reason, State};
use super::unavailable::{Candidate, UnavailablePlacements};
use crate::azure::{
    self, Azure, Demand, Disk, Fit, Image, NotCreated, Owner, Parts, Placement, Shortage, VmSpec,
};
use crate::clock;
use crate::cluster::{self, Reporter};
use crate::journal::v1::{Billing, Update};
use crate::secret::Secret;
use crate::telemetry::metrics;

/// How long a quota error waits for our own deletions to free some.
const QUOTA_WAIT: Duration = Duration::from_secs(120);
/// Names are hashed, so more than one clash means that something else is wrong.
const MAX_NAME_CLASHES: usize = 2;

/// The VM that a pod or the pool needs.
pub struct Order {
    pub owner: Arc<Owner>,
    /// The client, with the settings of the pod's profile.
    pub azure: Azure,
    pub profile: String,
    /// From the pod's labels.
    pub tags: BTreeMap<String, String>,
    pub demand: Demand,
    pub image: Image,
    pub disks: Vec<Disk>,
    pub erase_user_data: bool,
}

impl Order {
    fn at<'a>(&'a self, placement: &'a Placement) -> Candidate<'a> {
        Candidate { placement, profile: &self.profile, image: &self.image, disks: &self.disks }
    }
}

/// A VM that Azure has accepted.
pub struct Booting {
    pub parts: Parts,
    /// Resolves if Azure's create operation fails, which it can do after the guest has answered.
    pub failure: BoxFuture<'static, azure::Error>,
}

/// What an acquisition draws on.
#[derive(Clone, Copy)]
pub(super) struct Supply<'a> {
    pub azure: &'a Azure,
    pub ledger: &'a Ledger,
    pub unavailable: &'a UnavailablePlacements,
}

/// One pod's search for a VM. Dropping it is safe: each VM is in the ledger before its PUT.
pub struct Acquisition<'a> {
    supply: Supply<'a>,
    order: &'a Order,
    reporter: &'a Reporter,
    progress: &'a Progress,
    placement: Placement,
    untried: Fit,
    /// The present name. It serves until Azure accepts a VM under it, or may have.
    key: Key,
    attempt: u32,
    name_clashes: usize,
    has_waited_for_quota: bool,
    /// When the latest PUT was sent, and which of our VMs were then about to free quota.
    asked: (Instant, Vec<Entry>),
}

impl<'a> Acquisition<'a> {
    pub(super) async fn begin(
        supply: Supply<'a>,
        order: &'a Order,
        reporter: &'a Reporter,
        progress: &'a Progress,
    ) -> Result<Self, Error> {
        let Supply { azure, ledger, unavailable } = supply;
        let demand = disks::wait_until_free(azure, ledger, &order.disks, &order.demand).await?;
        let mut untried = azure.fit(&order.image, &demand).await?;
        if order.owner.is_warm() {
            // A larger size that stands idle is not worth its price.
            let first = untried.placements.first().map(|it| it.size.name.clone());
            untried.placements.retain(|it| Some(&it.size.name) == first.as_ref());
        }
        Ok(Self {
            supply,
            order,
            reporter,
            progress,
            placement: next_placement(&mut untried, order, unavailable, progress)?,
            untried,
            key: name(azure, &order.owner, 0)?,
            attempt: 0,
            name_clashes: 0,
            has_waited_for_quota: false,
            asked: (Instant::now(), Vec::new()),
        })
    }

    /// The VM that [`Self::request`] will ask for.
    pub fn vm(&self) -> &azure::ResourceId {
        &self.key.id
    }

    /// Asks for the VM, in one placement after another. `None` means that its name is used up: ask
    /// again, with userData for the new one.
    pub async fn request(&mut self, user_data: &Secret) -> Result<Option<Booting>, Error> {
        let Supply { azure, ledger, .. } = self.supply;
        ledger.add(Entry::new(self.key.clone(), State::Named, !self.order.disks.is_empty()))?;
        self.reporter.create_peer_pod(self.vm().name(), self.vm().as_str()).await;
        loop {
            match self.put(user_data).await? {
                Ok(creation) => {
                    let parts = creation.parts.clone();
                    let accepted =
                        Accepted { parts: parts.clone(), has_stray_put: creation.in_doubt };
                    ledger.try_apply(&self.key, Event::Accepted(accepted))?;
                    self.progress.accepted(self.vm().clone());
                    return Ok(Some(Booting {
                        parts,
                        failure: creation.failure(azure.arm.clone()).boxed(),
                    }));
                }
                Err(NotCreated::Refused(error)) => {
                    ledger.try_apply(&self.key, Event::Refused)?;
                    let leaving = self.fall_back(error)?;
                    self.wait_for_quota(&leaving).await;
                }
                Err(NotCreated::InDoubt(error)) => return self.replace(error).await.map(|()| None),
                Err(NotCreated::NameTaken) => {
                    ledger.try_apply(&self.key, Event::Refused)?;
                    self.name_clashes += 1;
                    if self.name_clashes > MAX_NAME_CLASHES {
                        return Err(Error::NameTaken(self.vm().name().to_owned()));
                    }
                    return self.rename().await.map(|()| None);
                }
            }
        }
    }

    /// Azure has failed the VM. Gives it up, and gets ready for another if one might do.
    pub async fn replace(&mut self, error: azure::Error) -> Result<(), Error> {
        let leaving = self.fall_back(error)?;
        self.rename().await?;
        self.wait_for_quota(&leaving).await;
        Ok(())
    }

    /// The guest has answered.
    pub fn finish(self) -> Result<(), Error> {
        self.supply.unavailable.note_success(self.order.at(&self.placement), self.asked.0);
        let Order { owner, erase_user_data, .. } = self.order;
        if *erase_user_data {
            let update = Update { tags: None, erase_user_data: true };
            self.supply.ledger.note(&self.key, |entry| entry.update = Some(update));
        }
        let event = if owner.is_warm() { Event::Warmed } else { Event::GuestAnswered };
        Ok(self.supply.ledger.try_apply(&self.key, event)?)
    }

    async fn put(
        &mut self,
        user_data: &Secret,
    ) -> Result<Result<azure::Creation, NotCreated>, Error> {
        let Supply { azure, ledger, .. } = self.supply;
        let Order { owner, profile, tags, image, disks, .. } = self.order;
        // Taken before the PUT: a deletion that ends while Azure is refusing counts too.
        self.asked = (Instant::now(), ledger.select(|entry| entry.state.is_leaving()));
        self.progress.wait_for(Wait::Acceptance);
        ledger.note(&self.key, |entry| {
            let Placement { size, is_spot, .. } = &self.placement;
            (entry.family, entry.vcpus) = (size.family.clone(), size.vcpus);
            entry.billing =
                Some(Billing { size: size.name.clone(), profile: profile.clone(), spot: *is_spot });
        });
        ledger.try_apply(&self.key, Event::Requested)?;

        let (id, placement) = (self.vm(), &self.placement);
        let requested =
            format!("requested VM {} of size {placement}, with the profile {profile}", id.name());
        self.reporter.report(cluster::Event::Requested, &requested);
        Ok(azure
            .create_vm(&VmSpec { id, owner, profile, tags, placement, image, disks, user_data })
            .await)
    }

    /// After a shortage, chooses what to try next. Returns the VMs whose quota is worth waiting for.
    fn fall_back(&mut self, error: azure::Error) -> Result<Vec<Key>, Error> {
        let verdict = error.verdict();
        metrics().azure_failures.get_or_create(&[("code", verdict.code)]).inc();
        let Some(shortage) = verdict.shortage else { return Err(error.into()) };
        let unavailable = self.supply.unavailable;
        let refused = self.placement.clone();
        if shortage == Shortage::Mismatch {
            self.untried.placements.retain(|other| other.size != refused.size);
            if self.untried.placements.is_empty() {
                unavailable.note_refusal(self.order.at(&refused), shortage, verdict.code);
                return Err(error.into());
            }
        }
        self.progress.refused(format!("{refused}: {error}"));

        // A regular VM that is there now is better than a Spot one that may be.
        let has_regular = refused.is_spot && self.untried.placements.iter().any(|it| !it.is_spot);
        let leaving = if has_regular || self.order.owner.is_warm() {
            Vec::new()
        } else {
            self.about_to_free(shortage)
        };
        self.has_waited_for_quota = !leaving.is_empty();
        if leaving.is_empty() {
            unavailable.note_refusal(self.order.at(&refused), shortage, verdict.code);
            self.placement =
                next_placement(&mut self.untried, self.order, unavailable, self.progress)?;
        }
        let warning = format!("{error}; trying {} next", self.placement);
        self.reporter.report(cluster::Event::Warning, &warning);
        Ok(leaving)
    }

    /// Our VMs whose deletion could end the shortage. If there is none, warm or kept ones give way.
    fn about_to_free(&self, shortage: Shortage) -> Vec<Key> {
        let ledger = self.supply.ledger;
        let helps = |entry: &Entry| match shortage {
            // Spot VMs have a quota of their own.
            _ if entry.billing.as_ref().is_some_and(|it| it.spot != self.placement.is_spot) => {
                false
            }
            Shortage::FamilyQuota => entry
                .family
                .as_ref()
                .zip(self.placement.size.family.as_ref())
                .is_none_or(|(a, b)| a == b),
            Shortage::RegionalQuota => true,
            Shortage::Capacity | Shortage::Mismatch => false,
        };
        // What was freed may have been too little, and no warm VM may cost a pod its start.
        if self.has_waited_for_quota {
            return ledger.give_up_unclaimed(self.placement.size.vcpus, helps);
        }
        let now = ledger.select(|entry| entry.state.is_leaving());
        let leaving: Vec<_> = self
            .asked
            .1
            .iter()
            .chain(&now)
            .filter(|it| helps(it))
            .map(|it| it.key.clone())
            .collect();
        if !leaving.is_empty() {
            return leaving;
        }
        let warm = ledger.give_up_unclaimed(self.placement.size.vcpus, helps);
        if warm.is_empty() { ledger.end_oldest_keeps(1, helps) } else { warm }
    }

    async fn wait_for_quota(&self, leaving: &[Key]) {
        if leaving.is_empty() {
            return;
        }
        // Most often a replaced pod has met its predecessor.
        info!("waiting for this node's deletions to free quota");
        self.progress.wait_for(Wait::Quota);
        let freed =
            self.supply.ledger.until_none(|it| it.state.is_leaving() && leaving.contains(&it.key));
        let _ = timeout(clock::limit(QUOTA_WAIT), freed).await;
    }

    /// Leaves the present VM to be deleted in the background, and takes the next name.
    async fn rename(&mut self) -> Result<(), Error> {
        let Supply { azure, ledger, .. } = self.supply;
        ledger.give_up(&self.order.owner.sandbox, Reason::Unneeded);
        self.attempt += 1;
        self.key = name(azure, &self.order.owner, self.attempt)?;
        self.progress.wait_for(Wait::FailedVm);
        disks::wait_until_free(azure, ledger, &self.order.disks, &self.order.demand).await.map(drop)
    }
}

fn name(azure: &Azure, owner: &Arc<Owner>, attempt: u32) -> Result<Key, Error> {
    let name = azure::vm_name(&owner.pod.name, &owner.sandbox, attempt);
    let id = azure::vm_id(&azure.options.resource_group, &name);
    Ok(Key { owner: owner.clone(), id: id.map_err(|error| Error::Name(error.to_string()))? })
}

/// Takes the best placement that Azure has not lately refused.
fn next_placement(
    untried: &mut Fit,
    order: &Order,
    unavailable: &UnavailablePlacements,
    progress: &Progress,
) -> Result<Placement, Error> {
    let Fit { placements, left_out } = untried;
    let mut attempts = progress.refusals();
    let reason = |placement| unavailable.reason(order.at(placement));
    let available = placements.iter().position(|placement| reason(placement).is_none());
    // Skipping must not become an outage, so a pod with nothing else to try may test the best one.
    let probe = || {
        let may_probe = attempts.is_empty() && unavailable.may_probe(order.at(placements.first()?));
        may_probe.then_some(0)
    };
    if let Some(index) = available.or_else(probe) {
        return Ok(placements.remove(index));
    }
    attempts.extend(placements.iter().filter_map(|placement| {
        Some(format!("{placement}: skipped after a recent {}", reason(placement)?))
    }));
    attempts.extend(left_out.iter().map(|size| format!("left out: {size}")));
    Err(Error::Exhausted(numbered(&attempts)))
}
