//! The node's sandboxes, by id.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::handle::{Phase, Sandbox};
use crate::pod::{PodName, SandboxId};
use crate::tunnel::Netns;

const MAX_FINISHED: usize = 256;

#[derive(Default)]
pub struct Registry {
    live: Mutex<HashMap<SandboxId, Arc<Sandbox>>>,
    /// The latest that have left nothing behind, so that a repeated StopVM costs no search.
    finished: Mutex<VecDeque<SandboxId>>,
}

impl Registry {
    pub(super) fn insert(&self, sandbox: Sandbox) -> Arc<Sandbox> {
        let sandbox = Arc::new(sandbox);
        self.live.lock().insert(sandbox.id.clone(), sandbox.clone());
        sandbox
    }

    pub(super) fn finish(&self, id: &SandboxId) {
        self.live.lock().remove(id);
        let mut finished = self.finished.lock();
        finished.push_front(id.clone());
        finished.truncate(MAX_FINISHED);
    }

    pub(super) fn get(&self, id: &SandboxId) -> Option<Arc<Sandbox>> {
        self.live.lock().get(id).cloned()
    }

    pub(super) fn has_finished(&self, id: &SandboxId) -> bool {
        self.finished.lock().contains(id)
    }

    pub(super) fn select(&self, chosen: impl Fn(&Sandbox) -> bool) -> Vec<Arc<Sandbox>> {
        self.live.lock().values().filter(|sandbox| chosen(sandbox)).cloned().collect()
    }

    /// How many other pods have been admitted, and not stopped.
    pub(super) fn pods_besides(&self, pod: &PodName) -> usize {
        self.select(|it| it.pod != *pod && (Phase::Created..=Phase::Running).contains(&it.phase()))
            .len()
    }

    pub(super) fn user_of(&self, netns: &Netns) -> Option<Arc<Sandbox>> {
        self.select(|it| it.holdings.lock().netns.as_ref().is_some_and(|its| its.is_same(netns)))
            .pop()
    }

    /// The other started sandboxes whose Pod has this one's UID.
    pub(super) fn others_of_the_pod(&self, sandbox: &Sandbox) -> Vec<Arc<Sandbox>> {
        let Some(uid) = sandbox.holdings.lock().pod_uid.clone() else { return Vec::new() };
        self.select(|other| {
            other.id != sandbox.id
                && other.pod == sandbox.pod
                && matches!(other.phase(), Phase::Starting | Phase::Running)
                && other.holdings.lock().pod_uid.as_ref() == Some(&uid)
        })
    }

    /// Waits until no sandbox is in such a phase.
    pub(super) async fn until_none(&self, is_busy: impl Fn(Phase) -> bool) {
        while let Some(sandbox) = self.select(|sandbox| is_busy(sandbox.phase())).pop() {
            sandbox.until_phase(|phase| !is_busy(phase)).await;
        }
    }
}
