//! One profile's warm VMs, each with a task that boots it and then checks it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, error_span, info, warn};

use super::boot::{GaveWay, WarmVm, boot};
use super::miss::Miss;
use super::plan::{self, Aim, Node};
use super::policy::Policy;
use crate::clock;
use crate::pod::PodNetwork;
use crate::profile::Profile;
use crate::telemetry::metrics;
use crate::tunnel::Tunnels;
use crate::vms::{Order, Vms};

/// So that a pool follows an image whose id means its latest version.
const MAX_AGE: Duration = Duration::from_hours(24);

/// A pod that would like a warm VM.
pub struct PoolRequest<'a> {
    pub order: &'a Order,
    pub uid: Option<&'a str>,
    pub network: &'a PodNetwork,
    pub has_initdata: bool,
    pub has_annotated_policy: bool,
    pub is_static: bool,
}

pub(super) struct Stock {
    pub profile: Arc<Profile>,
    pub policy: Arc<Mutex<Policy>>,
    /// Oldest first.
    slots: Vec<Slot>,
}

/// Dropping it gives its VM up.
struct Slot {
    /// Empty while the VM boots.
    ready: Arc<Mutex<Option<WarmVm>>>,
    task: AbortOnDropHandle<()>,
}

impl Stock {
    pub fn new(profile: Arc<Profile>) -> Self {
        let policy = Policy::new(profile.options.warm_vms, profile.options.warm_idle);
        Self { profile, policy: Arc::new(Mutex::new(policy)), slots: Vec::new() }
    }

    pub fn aim(&self, node: &Node) -> Aim {
        plan::aim(node, self.profile.problem().as_ref(), &self.policy.lock())
    }

    /// Those that are ready or booting.
    pub fn len(&self) -> usize {
        self.slots.iter().filter(|slot| !slot.task.is_finished()).count()
    }

    pub fn ready(&self) -> usize {
        self.slots.iter().filter(|slot| slot.ready.lock().is_some()).count()
    }

    /// Forgets the VMs that have failed, and gives up the newest of those beyond `count`.
    pub fn trim(&mut self, count: usize) {
        self.slots.retain(|slot| !slot.task.is_finished());
        self.slots.truncate(count);
        for (state, count) in [("ready", self.ready()), ("booting", self.len() - self.ready())] {
            let labels = [("profile", self.profile.name().to_owned()), ("state", state.to_owned())];
            metrics().warm_vms.get_or_create(&labels).set(count as i64);
        }
    }

    pub fn add(&mut self, vms: Arc<Vms>, tunnels: Tunnels) {
        let ready = Arc::<Mutex<Option<WarmVm>>>::default();
        let span = error_span!(parent: None, "pool", profile = self.profile.name());
        let life = live(vms, tunnels, self.profile.clone(), self.policy.clone(), ready.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(life.instrument(span)));
        self.slots.push(Slot { ready, task });
    }

    /// The place of the oldest VM that a cold start of this pod would have asked for too.
    pub fn find(&self, pod: &PoolRequest<'_>) -> Result<usize, Miss> {
        let options = &self.profile.azure.options;
        let mut miss = Miss::Empty;
        for (index, slot) in self.slots.iter().enumerate() {
            let ready = slot.ready.lock();
            // Its tags must name the pod's cluster, or it would pass for another's once claimed.
            let has_our_uid =
                |vm: &&WarmVm| vm.record.owner.cluster_uid == pod.order.owner.cluster_uid;
            let Some(vm) = ready.as_ref().filter(has_our_uid) else { continue };
            if vm.offer.needs_other_size(options, &pod.order.demand) {
                miss = Miss::Size;
            } else if vm.guest.node_address != pod.network.node_address {
                miss = Miss::Network;
            } else {
                return Ok(index);
            }
        }
        Err(miss)
    }

    pub fn take(&mut self, place: usize) -> Result<WarmVm, Miss> {
        let slot = self.slots.remove(place);
        self.trim(usize::MAX);
        slot.ready.lock().take().ok_or(Miss::Empty)
    }
}

async fn live(
    vms: Arc<Vms>,
    tunnels: Tunnels,
    profile: Arc<Profile>,
    policy: Arc<Mutex<Policy>>,
    ready: Arc<Mutex<Option<WarmVm>>>,
) {
    let vm = match Box::pin(boot(&vms, &tunnels, &profile)).await {
        Ok(vm) => vm,
        Err(error) if error.is::<GaveWay>() => return policy.lock().note_given_way(),
        Err(error) => {
            warn!("cannot add a warm VM, and will try again later: {error:#}");
            return policy.lock().note_failure();
        }
    };
    let (id, owner, guest) = (vm.id.clone(), vm.record.owner.clone(), vm.guest.clone());
    let (gave_way, late_failure) = (vm.record.gave_way(), vm.late_failure.clone());
    *ready.lock() = Some(vm);
    policy.lock().note_ready();
    info!("the warm VM {} is ready", id.name());

    let outdated = async {
        loop {
            if tunnels.node_end().await.is_ok_and(|end| end.0 != guest.node_address) {
                break "the node has a new address";
            }
            if vms.cluster_id().await.is_ok_and(|cluster| cluster.uid != owner.cluster_uid) {
                break "it was made before the cluster's UID could be read";
            }
            clock::sleep(Duration::from_secs(300)).await;
        }
    };
    tokio::select! {
        // A pod that takes the VM ends this task first.
        () = gave_way => policy.lock().note_given_way(),
        error = late_failure => {
            metrics().azure_failures.get_or_create(&[("code", error.verdict().code)]).inc();
            warn!("replacing the warm VM {}, which Azure counts as failed: {error}", id.name());
            policy.lock().note_failure();
        }
        error = guest.lost() => {
            warn!("replacing the warm VM {}: {error}", id.name());
            policy.lock().note_failure();
        }
        why = outdated => info!("replacing the warm VM {}: {why}", id.name()),
        () = clock::sleep(clock::jittered(MAX_AGE)) => info!("replacing the warm VM {} for its age", id.name()),
    }
    ready.lock().take();
}
