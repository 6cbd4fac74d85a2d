//! An order in, a booting VM out: does what the [`Search`] says, under fresh names.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::info;

use super::entry::{Entry, Key, Machine};
use super::error::Error;
use super::ledger::Ledger;
use super::order::Order;
use super::progress::{Progress, Wait};
use super::search::{Exhausted, Next, Refusal, Search, Terms};
use super::state::{Accepted, Event, Reason, State};
use super::unavailable::UnavailablePlacements;
use super::{disks, peer_pod};
use crate::azure::{self, Creation, Holder, NotCreated, Placement, VmSpec};
use crate::clock;
use crate::cluster::{self, Cluster, Reporter};
use crate::journal::v1::{Billing, Update};
use crate::secret::Secret;
use crate::telemetry::metrics;

/// How long a quota error waits for deletions to free some.
const QUOTA_WAIT: Duration = Duration::from_secs(120);
/// Only Azure's answer tells when another node's VMs have gone.
const QUOTA_RETRY: Duration = Duration::from_secs(10);
/// Names are hashed, so more than one clash means that something else is wrong.
const MAX_NAME_CLASHES: usize = 2;

/// One order's VMs. Dropping it is safe: each VM is in the ledger before its PUT.
pub(super) struct Acquisition<'a> {
    ledger: &'a Arc<Ledger>,
    cluster: Option<&'a Cluster>,
    unavailable: &'a UnavailablePlacements,
    order: &'a Order,
    reporter: &'a Reporter,
    progress: &'a Progress,
    search: Search<'a>,
    /// The present name. It serves until Azure accepts a VM under it, or may have.
    key: Key,
    attempt: u32,
    name_clashes: usize,
    /// When the latest PUT was sent, and which of our VMs were then about to free quota.
    asked: (Instant, Vec<Entry>),
    /// Until when quota is expected from other nodes.
    expects_quota_until: Instant,
}

impl From<Exhausted> for Error {
    fn from(Exhausted(attempts): Exhausted) -> Self {
        Self::Exhausted(attempts)
    }
}

impl<'a> Acquisition<'a> {
    /// Waits for the order's disks, and chooses the first size and zone to ask for.
    pub async fn begin(
        ledger: &'a Arc<Ledger>,
        cluster: Option<&'a Cluster>,
        unavailable: &'a UnavailablePlacements,
        order: &'a Order,
        reporter: &'a Reporter,
        progress: &'a Progress,
    ) -> Result<Self, Error> {
        let Order { owner, azure, profile, image, disks, .. } = order;
        progress.wait_for(Wait::Disks);
        let demand = disks::wait_until_free(ledger, order, reporter, progress).await?;
        let terms = Terms { holder: &owner.holder, profile, image, disks, unavailable, progress };
        Ok(Self {
            ledger,
            cluster,
            unavailable,
            order,
            reporter,
            progress,
            search: Search::new(terms, azure.fit(image, &demand).await?)?,
            key: name(order, 0)?,
            attempt: 0,
            name_clashes: 0,
            asked: (Instant::now(), Vec::new()),
            expects_quota_until: Instant::now(),
        })
    }

    /// The VM that [`Self::request`] will ask for.
    pub fn vm(&self) -> &azure::ResourceId {
        &self.key.id
    }

    pub fn placement(&self) -> &Placement {
        self.search.placement()
    }

    /// Asks for the VM, in one placement after another. `None` means that its name is used up: ask
    /// again, with userData for the new one.
    pub async fn request(&mut self, user_data: &Secret) -> Result<Option<Creation>, Error> {
        let ledger = self.ledger;
        ledger.add(Entry::new(self.key.clone(), State::Named, !self.order.disks.is_empty()))?;
        // First, so that peerpod-ctrl knows of every VM that may exist.
        let _ = peer_pod::create(ledger, &self.key, self.reporter).await;
        loop {
            match self.put(user_data).await? {
                Ok(creation) => {
                    let accepted = Accepted {
                        parts: creation.parts.clone(),
                        has_stray_put: creation.in_doubt,
                    };
                    ledger.try_apply(&self.key, Event::Accepted(accepted))?;
                    self.progress.accepted(self.vm().clone());
                    return Ok(Some(creation));
                }
                Err(NotCreated::Refused(error)) => {
                    ledger.try_apply(&self.key, Event::Refused)?;
                    if error.quota_deficit().is_some() && Instant::now() < self.expects_quota_until
                    {
                        self.progress.wait_for(Wait::OthersQuota);
                        clock::sleep(clock::jittered(QUOTA_RETRY)).await;
                        continue;
                    }
                    let leaving = self.fall_back(error).await?;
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
        let leaving = self.fall_back(error).await?;
        self.rename().await?;
        self.wait_for_quota(&leaving).await;
        Ok(())
    }

    /// The guest has answered.
    pub fn finish(self) -> Result<(), Error> {
        self.unavailable.note_success(self.search.candidate(), self.asked.0);
        let erasure = Update { tags: None, erase_user_data: true };
        let event = match self.order.owner.holder {
            Holder::Pool => Event::Warmed,
            Holder::Pod(_) | Holder::Selftest => {
                Event::GuestAnswered(self.order.erase_user_data.then_some(erasure))
            }
        };
        Ok(self.ledger.try_apply(&self.key, event)?)
    }

    async fn put(&mut self, user_data: &Secret) -> Result<Result<Creation, NotCreated>, Error> {
        let Order { owner, azure, profile, tags, image, disks, .. } = self.order;
        // Taken before the PUT: a deletion that ends while Azure is refusing counts too.
        self.asked = (Instant::now(), self.ledger.select(|entry| entry.state.is_leaving()));
        self.progress.wait_for(Wait::Acceptance);
        let (id, placement) = (self.vm(), self.placement());
        let Placement { size, is_spot: spot, .. } = placement.clone();
        let machine = Machine {
            family: size.family,
            vcpus: size.vcpus,
            billing: Some(Billing { size: size.name, profile: profile.clone(), spot }),
            has_data_disks: !disks.is_empty(),
            requested_at: Some(self.asked.0),
        };
        self.ledger.note(&self.key, |entry| entry.machine = machine);
        self.ledger.try_apply(&self.key, Event::Requested)?;

        let requested =
            format!("requested VM {} of size {placement}, with the profile {profile}", id.name());
        self.reporter.report(cluster::Event::Requested, &requested);
        Ok(azure
            .create_vm(&VmSpec { id, owner, profile, tags, placement, image, disks, user_data })
            .await)
    }

    /// After a shortage, chooses what to try next. Returns the VMs whose quota is worth waiting for.
    async fn fall_back(&mut self, error: azure::Error) -> Result<Vec<Key>, Error> {
        let verdict = error.verdict();
        metrics().azure_failures.get_or_create(&[("code", verdict.code)]).inc();
        let Some(shortage) = verdict.shortage else { return Err(error.into()) };
        let (code, deficit) = (verdict.code, error.quota_deficit());
        let refusal = Refusal { shortage, code, deficit, text: &error.to_string() };
        let mut vms = self.ledger.select(|_| true);
        vms.extend_from_slice(&self.asked.1);
        let leaving = match self.search.after(refusal, &vms)? {
            Next::Fail => return Err(error.into()),
            Next::Ask => Vec::new(),
            Next::WaitFor(leaving) => leaving,
            Next::TakeQuotaOf(idle) => {
                idle.iter().for_each(|key| self.ledger.give_way(key));
                idle
            }
            Next::AskOtherNodes { wanted, own } => match self.cluster {
                Some(cluster) if Box::pin(cluster.ask_for_quota(&wanted)).await => {
                    self.expects_quota_until = Instant::now() + clock::limit(QUOTA_WAIT);
                    own.iter().for_each(|key| self.ledger.give_way(key));
                    own
                }
                _ => self.search.move_on(shortage, code).map(|()| Vec::new())?,
            },
        };
        let warning = format!("{error}; trying {} next", self.placement());
        self.reporter.report(cluster::Event::Warning, &warning);
        Ok(leaving)
    }

    async fn wait_for_quota(&self, leaving: &[Key]) {
        if leaving.is_empty() {
            return;
        }
        // Most often a replaced pod has met its predecessor.
        info!("waiting for this node's deletions to free quota");
        self.progress.wait_for(Wait::Quota);
        let freed = async {
            for key in leaving {
                self.ledger.until_moved_on(key, |entry| entry.state.is_leaving()).await;
            }
        };
        let _ = timeout(clock::limit(QUOTA_WAIT), freed).await;
    }

    /// Leaves the present VM to be deleted in the background, and takes the next name.
    async fn rename(&mut self) -> Result<(), Error> {
        self.ledger.give_up(&self.order.owner.sandbox, Reason::Unneeded);
        self.attempt += 1;
        self.key = name(self.order, self.attempt)?;
        self.progress.wait_for(Wait::FailedVm);
        disks::wait_until_free(self.ledger, self.order, self.reporter, self.progress)
            .await
            .map(drop)
    }
}

fn name(Order { owner, azure, .. }: &Order, attempt: u32) -> Result<Key, Error> {
    let name = azure::vm_name(&owner.holder.name().name, &owner.sandbox, attempt);
    let id = azure::vm_id(&azure.options.resource_group, &name);
    Ok(Key { owner: owner.clone(), id: id.map_err(|error| Error::Name(error.to_string()))? })
}
