//! One profile's warm VMs.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::info;

use super::miss::Miss;
use super::plan::{self, Aim, Node};
use super::policy::{Limits, Policy};
use super::request::PoolRequest;
use super::shape::Shape;
use super::slot::{Keeper, Slot, Stage};
use super::stored;
use super::vm::WarmVm;
use crate::azure::Offer;
use crate::journal::v1;
use crate::profile::Profile;
use crate::telemetry::metrics;
use crate::tunnel::Tunnels;
use crate::vms::{Order, Vms, WarmRecord};

pub(super) struct Stock {
    pub keeper: Arc<Keeper>,
    /// Oldest first.
    pub slots: Vec<Slot>,
}

impl Stock {
    pub fn new(vms: Arc<Vms>, tunnels: Tunnels, profile: Arc<Profile>) -> Self {
        let options = &profile.options;
        let limits =
            Limits { least: options.warm_vms, most: options.warm_vms_max, idle: options.warm_idle };
        // A series that first appears at 1 shows no increase.
        let labels = [("profile", profile.name().to_owned())];
        drop(metrics().warm_hits.get_or_create(&labels));
        drop(metrics().warm_refusals.get_or_create(&labels));
        let policy = Mutex::new(Policy::new(limits));
        Self { keeper: Arc::new(Keeper { vms, tunnels, profile, policy }), slots: Vec::new() }
    }

    pub fn name(&self) -> &str {
        self.keeper.profile.name()
    }

    /// Fails, and so gives the VM up, if today's settings would not ask for it.
    pub fn adopt(&mut self, record: WarmRecord, warm: v1::Warm) -> Result<()> {
        let shape = stored::shape(&warm, &self.keeper.profile)?;
        let shape = self.keeper.policy.lock().note_left_vm(shape);
        let shape = shape.map_err(|_| anyhow::anyhow!("WARM_VMS_MAX leaves its shape no room"))?;
        self.slots.push(Slot::adopt(&self.keeper, shape, (record, warm)));
        Ok(())
    }

    pub fn aim(&self, node: &Node, shape: &Shape) -> Aim {
        let Keeper { profile, policy, .. } = &*self.keeper;
        plan::aim(node, profile.problem().as_ref(), policy.lock().target(shape))
    }

    /// Each shape's aim. Drops the VMs that have failed, and those whose shape is forgotten.
    pub fn aims(&mut self, node: &Node) -> Vec<(Arc<Shape>, Aim)> {
        let (targets, problem) =
            (self.keeper.policy.lock().targets(), self.keeper.profile.problem());
        self.slots.retain(|slot| {
            slot.stage() != Stage::Ended && targets.iter().any(|(shape, _)| *shape == slot.shape)
        });
        let aim = |(shape, target)| (shape, plan::aim(node, problem.as_ref(), target));
        targets.into_iter().map(aim).collect()
    }

    /// The places of a shape's VMs: the most advanced first, and among those the oldest.
    pub fn places(&self, shape: &Shape) -> Vec<usize> {
        let mut places = Vec::from_iter(0..self.slots.len());
        places.retain(|&place| *self.slots[place].shape == *shape);
        places.sort_by_key(|&place| self.slots[place].stage());
        places
    }

    pub fn count(&self, stage: Stage) -> usize {
        self.slots.iter().filter(|slot| slot.stage() == stage).count()
    }

    /// Gives up the least advanced of a shape's VMs beyond `count`.
    pub fn trim(&mut self, shape: &Shape, count: usize) {
        while let Some(&place) = self.places(shape).get(count..).and_then(<[_]>::last) {
            self.slots.remove(place);
        }
    }

    /// Gives up one VM for its age, unless another of its shape is being replaced.
    pub fn retire_oldest(&mut self, shape: &Shape) {
        let is_due = |vm: &WarmVm| (vm.replace_at <= Timestamp::now()).then(|| vm.id.clone());
        let look = |place: usize| Some((place, self.slots[place].inspect(is_due)?));
        let all_ready: Option<Vec<_>> = self.places(shape).into_iter().map(look).collect();
        let mut due = all_ready.into_iter().flatten().filter_map(|(place, id)| Some((place, id?)));
        if let Some((place, id)) = due.next() {
            info!("replacing the warm VM {} for its age", id.name());
            self.slots.remove(place);
        }
    }

    pub fn publish(&self) {
        let ready = self.count(Stage::Ready);
        let booting = self.slots.len() - ready - self.count(Stage::Ended);
        for (state, count) in [("ready", ready), ("booting", booting)] {
            let labels = [("profile", self.name().to_owned()), ("state", state.to_owned())];
            metrics().warm_vms.get_or_create(&labels).set(count as i64);
        }
    }

    /// What Azure said when a ready VM was made, if by that the order asks for that VM's size.
    pub fn offer_for(&self, order: &Order) -> Option<Arc<Offer>> {
        let fits = |vm: &WarmVm| {
            let size = vm.offer.first_size(&order.azure.options, &order.demand)?;
            size.eq_ignore_ascii_case(&vm.size).then(|| vm.offer.clone())
        };
        let has_image = |slot: &&Slot| {
            *slot.shape.image.as_ref().unwrap_or(&order.azure.options.image) == order.image
        };
        self.slots.iter().filter(has_image).find_map(|slot| slot.inspect(fits)?)
    }

    /// Takes out the best VM of the pod's shape that is in one of `stages`.
    pub fn take(
        &mut self,
        pod: &PoolRequest<'_>,
        shape: &Shape,
        stages: &[Stage],
    ) -> Result<Slot, Miss> {
        let mut miss = Miss::Empty;
        for place in self.places(shape) {
            match self.slots[place].inspect(|vm| vm.misfit(pod)).flatten() {
                Some(misfit) => miss = misfit,
                None if stages.contains(&self.slots[place].stage()) => {
                    let slot = self.slots.remove(place);
                    self.publish();
                    return Ok(slot);
                }
                None => {}
            }
        }
        Err(miss)
    }
}
