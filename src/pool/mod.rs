//! Warm VMs: booted for no pod, kept for each profile that asks, and handed out once each.
//!
//! The VMs themselves are in the ledger of [`crate::vms`] like any other. Their keys are only here,
//! so a restart deletes those that no pod has claimed.

mod boot;
mod miss;
mod plan;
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
use self::plan::{Aim, Decision, Node};
use self::policy::Pace;
pub use self::stock::PoolRequest;
use self::stock::Stock;
use crate::clock;
use crate::cluster::Cluster;
use crate::pod::PodName;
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
    node: Node,
    /// The latest pods whose claim failed. Their next sandboxes start cold.
    failed_pods: VecDeque<(PodName, Option<String>)>,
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
        let state =
            State { stocks, pace: Pace::new(), node: Node::InDoubt, failed_pods: VecDeque::new() };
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
            let node = match is_cordoned {
                Some(true) => Node::Closed(Miss::Cordoned),
                _ if !health.is_ready() => Node::Unhealthy,
                Some(false) if has_relay => Node::Open,
                _ => Node::InDoubt,
            };
            self.adjust(node);
            clock::sleep(TICK).await;
        }
    }

    /// Gives up every warm VM. [`Self::maintain`] must have been stopped.
    pub fn close(&self) {
        self.adjust(Node::Closed(Miss::Unhealthy));
        self.services.vms.give_up_all_unclaimed();
    }

    /// Gives up the VMs that are too many, and asks for at most one.
    fn adjust(&self, now: Node) {
        let Services { vms, tunnels, .. } = &self.services;
        let State { stocks, pace, node, .. } = &mut *self.state.lock();
        match (&*node, &now) {
            _ if *node == now || stocks.is_empty() => {}
            (_, Node::Closed(why)) => warn!("keeping no warm VMs: {why}"),
            (Node::Closed(_), _) => info!("keeping warm VMs again"),
            _ => {}
        }
        *node = now;
        let pools = Vec::from_iter(stocks.iter().map(|stock| (stock.len(), stock.aim(node))));
        let Decision { keep, refill } = plan::decide(&pools, vms.room_for_warm());
        for (stock, keep) in stocks.iter_mut().zip(keep) {
            stock.trim(keep);
        }
        if let Some(index) = refill.filter(|_| pace.is_due() && !vms.is_pod_waiting()) {
            stocks[index].add(vms.clone(), tunnels.clone());
            pace.note_refill();
        }
    }

    /// Whether [`Self::take`] would give the pod a VM now.
    pub fn has_vm_for(&self, pod: &PoolRequest<'_>) -> bool {
        let state = self.state.lock();
        state.stock_of(&pod.order.profile).is_some_and(|index| state.find(index, pod).is_ok())
    }

    /// `None` if the pod's profile has no pool.
    pub fn take(&self, pod: &PoolRequest<'_>) -> Option<Result<WarmVm, Miss>> {
        let state = &mut *self.state.lock();
        let index = state.stock_of(&pod.order.profile)?;
        let found = state.find(index, pod);
        state.pace.note_pod();
        state.stocks[index].policy.lock().note_pod();
        Some(found.and_then(|place| state.stocks[index].take(place)))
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

    /// The place, in one stock, of the VM that the pod would get.
    fn find(&self, stock: usize, pod: &PoolRequest<'_>) -> Result<usize, Miss> {
        let (stock, Order { owner, image, disks, .. }) = (&self.stocks[stock], pod.order);
        let has_failed = |(name, uid): &(PodName, Option<String>)| {
            name == owner.holder.name() && uid.as_deref() == pod.uid
        };
        let facts = plan::Pod {
            has_initdata: pod.has_initdata,
            has_annotated_policy: pod.has_annotated_policy,
            is_static: pod.is_static,
            has_disks: !disks.is_empty(),
            has_other_image: *image != stock.profile.azure.options.image,
            has_unusual_network: crate::guest::setup::network(pod.network).is_none(),
            has_failed_a_claim: self.failed_pods.iter().any(has_failed),
        };
        let aim = stock.aim(&self.node);
        match (plan::obstacle(&facts, &aim), stock.find(pod), aim) {
            (Some(miss), ..) | (None, Err(Miss::Empty), Aim::Hold(_, miss)) => Err(miss),
            (None, found, _) => found,
        }
    }
}
