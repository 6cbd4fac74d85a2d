//! Warm VMs: booted for no pod, kept for each profile that asks, and handed out once each.
//!
//! The VMs themselves are in the ledger of [`crate::vms`] like any other. Their keys are only here,
//! so a restart deletes those that no pod has claimed.

mod boot;
mod miss;
mod policy;
mod stock;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

pub use self::boot::WarmVm;
pub use self::miss::Miss;
use self::policy::Pace;
use self::stock::Stock;
use crate::clock;
use crate::cluster::Cluster;
use crate::pod::{PodName, PodNetwork};
use crate::profile::Profiles;
use crate::relay::Relay;
use crate::telemetry::{Health, metrics};
use crate::tunnel::Tunnels;
use crate::vms::{Order, Vms};

const TICK: Duration = Duration::from_secs(2);
const MAX_FAILED_PODS: usize = 256;

/// What a pool is filled with, and what it has to heed.
pub struct Services {
    pub vms: Arc<Vms>,
    pub tunnels: Tunnels,
    pub relay: Relay,
    pub cluster: Option<Cluster>,
    pub health: Health,
}

pub struct Pool {
    services: Services,
    state: Mutex<State>,
}

struct State {
    stocks: Vec<Stock>,
    pace: Pace,
    /// Why the node keeps no pool, if it keeps none.
    closed: Option<Miss>,
    /// The latest pods whose claim failed. Their next sandboxes start cold.
    failed_pods: VecDeque<(PodName, Option<String>)>,
}

/// A pod that would like a warm VM.
pub struct PoolRequest<'a> {
    pub order: &'a Order,
    pub uid: Option<&'a str>,
    pub network: &'a PodNetwork,
    pub has_initdata: bool,
}

impl Pool {
    pub fn new(services: Services, profiles: &Profiles) -> Self {
        let pooled = profiles.open().filter(|profile| profile.options.warm_vms > 0);
        let stocks = Vec::from_iter(pooled.cloned().map(Stock::new));
        // A series that first appears at 1 shows no increase.
        for stock in &stocks {
            let labels = [("profile", stock.profile.name().to_owned())];
            drop(metrics().warm_hits.get_or_create(&labels));
            drop(metrics().warm_refusals.get_or_create(&labels));
        }
        let state = State { stocks, pace: Pace::new(), closed: None, failed_pods: VecDeque::new() };
        Self { services, state: Mutex::new(state) }
    }

    /// Keeps each profile's VMs at their number.
    pub async fn maintain(&self) -> Infallible {
        if self.state.lock().stocks.is_empty() {
            return std::future::pending().await;
        }
        let Services { relay, cluster, health, .. } = &self.services;
        loop {
            let has_relay = relay.check().await.is_ok();
            let is_cordoned = cluster.as_ref().map_or(Some(false), Cluster::is_cordoned);
            let closed = match is_cordoned {
                Some(true) => Some(Miss::Cordoned),
                _ if !health.is_ready() => Some(Miss::Unhealthy),
                _ => None,
            };
            self.trim(closed);
            if has_relay && is_cordoned.is_some() {
                self.refill();
            }
            clock::sleep(TICK).await;
        }
    }

    /// Gives up every warm VM. [`Self::maintain`] must have been dropped.
    pub fn close(&self) {
        self.trim(Some(Miss::Unhealthy));
        self.services.vms.give_up_all_unclaimed();
    }

    fn trim(&self, closed: Option<Miss>) {
        let state = &mut *self.state.lock();
        if state.closed != closed && !state.stocks.is_empty() {
            match &closed {
                Some(why) => warn!("keeping no warm VMs: {why}"),
                None => info!("keeping warm VMs again"),
            }
        }
        state.closed = closed;
        let mut room = self.services.vms.room_for_warm().eventually;
        for stock in &mut state.stocks {
            stock.trim(target(stock, &state.closed).unwrap_or(0).min(room));
            room -= stock.len();
        }
    }

    /// Asks for at most one VM, for the profile that has fewest.
    fn refill(&self) {
        let Services { vms, tunnels, .. } = &self.services;
        let State { stocks, pace, closed, .. } = &mut *self.state.lock();
        let has_room = stocks.iter().map(Stock::len).sum::<usize>() < vms.room_for_warm().now;
        if !pace.is_due() || !has_room || vms.is_pod_waiting() {
            return;
        }
        let is_short = |stock: &&mut Stock| {
            stock.len() < target(stock, closed).unwrap_or(0) && stock.policy.lock().may_refill()
        };
        if let Some(stock) = stocks.iter_mut().filter(is_short).min_by_key(|stock| stock.len()) {
            stock.add(vms.clone(), tunnels.clone());
            pace.note_refill();
        }
    }

    /// Whether [`Self::take`] would give the pod a VM now.
    pub fn has_vm_for(&self, pod: &PoolRequest<'_>) -> bool {
        let state = self.state.lock();
        let stock = state.stock_of(&pod.order.profile).map(|index| &state.stocks[index]);
        stock.is_some_and(|stock| self.admit(&state, stock, pod).is_ok() && stock.find(pod).is_ok())
    }

    /// `None` if the pod's profile has no pool.
    pub fn take(&self, pod: &PoolRequest<'_>) -> Option<Result<WarmVm, Miss>> {
        let state = &mut *self.state.lock();
        let index = state.stock_of(&pod.order.profile)?;
        let admitted = self.admit(state, &state.stocks[index], pod);
        state.pace.note_pod();
        state.stocks[index].policy.lock().note_pod();
        Some(admitted.and_then(|()| state.stocks[index].take(pod)))
    }

    /// All that speaks against the pod, but for its size.
    fn admit(&self, state: &State, stock: &Stock, pod: &PoolRequest<'_>) -> Result<(), Miss> {
        let Order { owner, image, disks, .. } = pod.order;
        let has_failed = |(name, uid): &(PodName, Option<String>)| {
            name == owner.holder.name() && uid.as_deref() == pod.uid
        };
        if pod.has_initdata {
            Err(Miss::Initdata)
        } else if !disks.is_empty() {
            Err(Miss::Volumes)
        } else if *image != stock.profile.azure.options.image {
            Err(Miss::Image)
        } else if crate::guest::claim(pod.network, None).is_none() {
            Err(Miss::Network)
        } else if state.failed_pods.iter().any(has_failed) {
            Err(Miss::FailedClaim)
        } else if self.services.vms.has_lingering_vm(owner.holder.name()) {
            Err(Miss::EarlierVm)
        } else {
            target(stock, &state.closed).map(drop)
        }
    }

    pub fn note_claim(&self, profile: &str) {
        let state = self.state.lock();
        if let Some(index) = state.stock_of(profile) {
            state.stocks[index].policy.lock().note_claim();
        }
    }

    pub fn note_failed_claim(&self, pod: PodName, uid: Option<String>) {
        let failed_pods = &mut self.state.lock().failed_pods;
        failed_pods.push_front((pod, uid));
        failed_pods.truncate(MAX_FAILED_PODS);
    }

    /// Each pool that refusals have switched off, and why.
    pub fn switched_off(&self) -> Vec<String> {
        let describe = |stock: &Stock| match stock.policy.lock().target() {
            Err(miss @ Miss::SwitchedOff(_)) => {
                Some(format!("profile {}: {miss}", stock.profile.name()))
            }
            _ => None,
        };
        self.state.lock().stocks.iter().filter_map(describe).collect()
    }

    /// Returns why the profile's pool is off, if this refusal has switched it off.
    pub fn note_refusal(&self, profile: &str, why: &str) -> Option<Miss> {
        metrics().warm_refusals.get_or_create(&[("profile", profile.to_owned())]).inc();
        let state = self.state.lock();
        let mut policy = state.stocks[state.stock_of(profile)?].policy.lock();
        policy.note_refusal(why).then(|| policy.target().err())?
    }
}

impl State {
    fn stock_of(&self, profile: &str) -> Option<usize> {
        self.stocks.iter().position(|stock| stock.profile.name() == profile)
    }
}

fn target(stock: &Stock, closed: &Option<Miss>) -> Result<usize, Miss> {
    let unhealthy = stock.profile.problem().map(|_| Miss::Unhealthy);
    closed.clone().or(unhealthy).map_or_else(|| stock.policy.lock().target(), Err)
}
