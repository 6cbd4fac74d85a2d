//! A node's pools together: keeping them at their targets, and handing their VMs to pods.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::miss::Miss;
use super::pace::Pace;
use super::plan::{self, Aim, Decision, Node};
use super::request::PoolRequest;
use super::shape::Shape;
use super::slot::{Keeper, Slot, Stage};
use super::stock::Stock;
use super::taken::Taken;
use super::vm::WarmVm;
use crate::azure::Offer;
use crate::cluster::Cluster;
use crate::journal::Journal;
use crate::pod::{PodName, SandboxId};
use crate::profile::Profiles;
use crate::relay::Relay;
use crate::telemetry::{Health, metrics};
use crate::tunnel::Tunnels;
use crate::vms::{LeftVm, Order, Vms};
use crate::{clock, guest};

/// A node asks for one VM in each at most.
pub(super) const TICK: Duration = Duration::from_secs(2);
/// A DaemonSet replaces a deleted pod at once, and the new daemon needs a moment to start.
const SUCCESSOR_LIMIT: Duration = Duration::from_secs(10);
const SUCCESSOR_CHECK: Duration = Duration::from_millis(250);
const DELETION_LIMIT: Duration = Duration::from_secs(20);
const MAX_REMEMBERED_PODS: usize = 256;

/// What a pool is filled with, and what it has to heed.
pub struct Services {
    pub vms: Arc<Vms>,
    pub tunnels: Tunnels,
    pub journal: Arc<Journal>,
    pub relay: Relay,
    pub cluster: Option<Cluster>,
    pub health: Health,
}

pub struct Pool {
    services: Services,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    First,
    /// After a VM that was dead. The pod has been counted, and has lost time enough.
    Again,
}

struct State {
    stocks: Vec<Stock>,
    pace: Pace,
    node: Node,
    /// The latest pods whose claim failed. Their next sandboxes start cold.
    failed_pods: VecDeque<(PodName, Option<String>)>,
    /// The latest sandboxes that have taken a VM, until their claims are settled.
    claims: VecDeque<(SandboxId, Arc<Keeper>, Arc<Shape>)>,
}

impl Pool {
    /// Of the VMs that the last daemon has `left`, it keeps those that it would ask for now.
    pub fn new(services: Services, profiles: &Profiles, left: Vec<LeftVm>) -> Self {
        let Services { vms, tunnels, .. } = &services;
        let pooled = profiles.open().filter(|profile| profile.options.warm_vms_max > 0);
        let stock = |profile| Stock::new(vms.clone(), tunnels.clone(), profile);
        let mut stocks = Vec::from_iter(pooled.cloned().map(stock));
        for (record, warm) in left.into_iter().map(|vm| vms.resume_warm_record(vm)) {
            let vm = warm.vm.rsplit('/').next().unwrap_or_default().to_owned();
            let adopted = match stocks.iter_mut().find(|stock| stock.name() == warm.profile) {
                _ if record.owner.node != vms.options().node_name => {
                    Err(anyhow!("the node has another name"))
                }
                Some(stock) => stock.adopt(record, warm),
                None => Err(anyhow!("its profile has no pool")),
            };
            if let Err(why) = adopted {
                info!("giving up the warm VM {vm} of the last daemon: {why:#}");
            }
        }
        let (pace, failed_pods, claims) = Default::default();
        let state = State { stocks, pace, node: Node::InDoubt, failed_pods, claims };
        Self { services, state: Mutex::new(state) }
    }

    /// Keeps each profile's VMs at their number, and gives way to the pods of other nodes.
    pub async fn maintain(&self) -> Infallible {
        let Services { vms, cluster, .. } = &self.services;
        match cluster {
            _ if self.state.lock().stocks.is_empty() => std::future::pending().await,
            None => self.keep_targets().await,
            Some(cluster) => tokio::select! {
                never = self.keep_targets() => never,
                never = cluster.hear_requests_for_quota(|vcpus| vms.free_quota(vcpus)) => never,
            },
        }
    }

    async fn keep_targets(&self) -> Infallible {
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

    /// Gives up the VMs that are too many, and asks for at most one.
    fn adjust(&self, now: Node) {
        let vms = &self.services.vms;
        let State { stocks, pace, node, .. } = &mut *self.state.lock();
        match (&*node, &now) {
            _ if *node == now => {}
            (_, Node::Closed(why)) => warn!("keeping no warm VMs: {why}"),
            (Node::Closed(_), _) => info!("keeping warm VMs again"),
            _ => {}
        }
        *node = now;

        let (mut shapes, mut pools) = (Vec::new(), Vec::new());
        for (index, stock) in stocks.iter_mut().enumerate() {
            for (shape, aim) in stock.aims(node) {
                // An old VM is better than none, so it goes only when another can be had.
                if matches!(aim, Aim::Fill(count) if count <= stock.places(&shape).len()) {
                    stock.retire_oldest(&shape);
                }
                pools.push((stock.places(&shape).len(), aim));
                shapes.push((index, shape));
            }
        }
        let Decision { keep, refill } = plan::decide(&pools, vms.room_for_warm());
        for ((index, shape), keep) in shapes.iter().zip(keep) {
            stocks[*index].trim(shape, keep);
        }
        let unanswered = stocks.iter().map(|stock| stock.count(Stage::Unanswered)).sum();
        if let Some((index, shape)) = refill.map(|refill| shapes.swap_remove(refill))
            && let Stock { keeper, slots } = &mut stocks[index]
            && pace.is_due(keeper.profile.azure.arm.creations_left(), unanswered)
            && !vms.is_pod_waiting()
        {
            slots.push(Slot::boot(keeper, shape));
            pace.note_refill();
        }
        stocks.iter().for_each(Stock::publish);
    }

    /// Returns the ready VMs for [`Self::hand_over`] if a daemon is waiting to take over. Otherwise it
    /// gives them up: they would stay on the bill. [`Self::maintain`] must have been stopped.
    pub async fn close(&self) -> Vec<WarmVm> {
        let slots = {
            let State { stocks, node, .. } = &mut *self.state.lock();
            *node = Node::Unhealthy;
            Vec::from_iter(stocks.iter_mut().flat_map(|stock| stock.slots.drain(..)))
        };
        let has_vms = !slots.is_empty();
        let ended = join_all(slots.into_iter().map(Slot::end)).await;
        let ready = Vec::from_iter(ended.into_iter().flatten());
        if !ready.is_empty() && self.has_successor().await {
            return ready;
        }
        if has_vms {
            self.give_up(ready).await;
        }
        Vec::new()
    }

    /// For the end of the drain, by when the next daemon may have been stopped too.
    pub async fn hand_over(&self, ready: Vec<WarmVm>) {
        if ready.is_empty() {
            return;
        }
        if self.services.journal.is_awaited() {
            info!("leaving {} warm VMs to the next daemon", ready.len());
            ready.into_iter().for_each(|vm| vm.record.leave());
        } else {
            self.give_up(ready).await;
        }
    }

    /// The next daemon, or the cluster's sweep, deletes those that Azure does not take in time.
    async fn give_up(&self, vms: Vec<WarmVm>) {
        drop(vms);
        let _ = timeout(clock::limit(DELETION_LIMIT), self.services.vms.until_all_tried()).await;
    }

    async fn has_successor(&self) -> bool {
        let Services { journal, cluster, .. } = &self.services;
        let limit = cluster.as_ref().map_or(Duration::ZERO, |_| clock::scaled(SUCCESSOR_LIMIT));
        let began = Instant::now();
        while !journal.is_awaited() {
            if began.elapsed() >= limit {
                return false;
            }
            clock::sleep(SUCCESSOR_CHECK).await;
        }
        true
    }

    /// An offer by which a ready VM has the order's size. With it, a pod need not wait for Azure.
    pub fn offer_for(&self, order: &Order) -> Option<Arc<Offer>> {
        let state = self.state.lock();
        let stock = state.stocks.iter().find(|stock| stock.name() == order.profile)?;
        stock.offer_for(order).filter(|_| order.disks.is_empty())
    }

    /// `None` if the pod's profile has no pool.
    pub fn take(&self, pod: &PoolRequest<'_>, attempt: Attempt) -> Option<Result<Taken, Miss>> {
        let state = &mut *self.state.lock();
        let stock = state.stocks.iter().position(|stock| stock.name() == pod.order.profile)?;
        Some(state.take(stock, pod, attempt))
    }

    pub fn note_claim(&self, sandbox: &SandboxId) {
        if let Some((keeper, shape)) = self.state.lock().settle(sandbox) {
            keeper.policy.lock().note_claim(&shape);
        }
    }

    pub fn note_failed_claim(&self, pod: PodName, uid: Option<String>) {
        let failed_pods = &mut self.state.lock().failed_pods;
        failed_pods.push_front((pod, uid));
        failed_pods.truncate(MAX_REMEMBERED_PODS);
    }

    /// Returns why the pool of the sandbox's shape is off, if this refusal has switched it off.
    pub fn note_refusal(&self, sandbox: &SandboxId, why: &str) -> Option<Miss> {
        let (keeper, shape) = self.state.lock().settle(sandbox)?;
        let labels = [("profile", keeper.profile.name().to_owned())];
        metrics().warm_refusals.get_or_create(&labels).inc();
        keeper.policy.lock().note_refusal(&shape, why)
    }

    /// Each profile whose plain shape refusals have switched off, and why.
    pub fn switched_off(&self) -> Vec<String> {
        let describe =
            |stock: &Stock| match stock.keeper.policy.lock().target(&Shape::default()).count {
                Err(miss @ Miss::SwitchedOff(_)) => {
                    Some(format!("profile {}: {miss}", stock.name()))
                }
                _ => None,
            };
        self.state.lock().stocks.iter().filter_map(describe).collect()
    }
}

impl State {
    fn take(
        &mut self,
        stock: usize,
        pod: &PoolRequest<'_>,
        attempt: Attempt,
    ) -> Result<Taken, Miss> {
        let (stock, Order { owner, disks, .. }) = (&mut self.stocks[stock], pod.order);
        let has_failed = |(name, uid): &(PodName, Option<String>)| {
            name == owner.holder.name() && uid.as_deref() == pod.uid
        };
        let facts = plan::Pod {
            has_policy: pod.has_annotated_policy
                || pod.initdata.is_some_and(|initdata| initdata.policy().is_some()),
            is_static: pod.is_static,
            has_disks: !disks.is_empty(),
            has_unusual_network: guest::setup::network(pod.network).is_none(),
            has_failed_a_claim: self.failed_pods.iter().any(has_failed),
        };
        // First, so that only pods which could take a VM keep the pool filled.
        plan::obstacle(&facts).map_or(Ok(()), Err)?;
        let shape = pod.shape(&stock.keeper.profile);
        let aim = stock.aim(&self.node, &shape);
        let is_first = attempt == Attempt::First;
        if is_first {
            stock.keeper.policy.lock().note_sandbox(pod.uid, shape.clone())?;
        }
        let stages = if is_first { &[Stage::Ready, Stage::Booting][..] } else { &[Stage::Ready] };
        let slot = match aim {
            Aim::Empty(miss) => Err(miss),
            Aim::Fill(_) => stock.take(pod, &shape, stages),
            Aim::Hold(_, why) => stock
                .take(pod, &shape, stages)
                .map_err(|it| if it == Miss::Empty { why } else { it }),
        }?;
        self.claims.push_front((owner.sandbox.clone(), stock.keeper.clone(), slot.shape.clone()));
        self.claims.truncate(MAX_REMEMBERED_PODS);
        Ok(Taken(slot))
    }

    fn settle(&mut self, sandbox: &SandboxId) -> Option<(Arc<Keeper>, Arc<Shape>)> {
        let place = self.claims.iter().position(|(id, ..)| id == sandbox)?;
        self.claims.remove(place).map(|(_, keeper, shape)| (keeper, shape))
    }
}
