//! What the Node says of its peer pods: how many it takes, and whether it could start one.
//!
//! The daemon never withdraws the capacity, nor lowers it below what the node's pods hold: kubelet
//! would refuse the ones on their way, and after its restart the running ones too.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

use super::api::Feature;
use super::node::{Condition, Node};
use super::pod_object::PodObject;
use super::view::Snapshot;
use super::{Cluster, Error, Standing};
use crate::clock;
use crate::pod::VM_RESOURCE;
use crate::printable::{one_line, shorten};
use crate::problem::Problem;

pub(super) const OWNER: &str = "kata.peerpods.io/caa-owner";
/// For a pod's affinity. It is there while a warm VM is ready.
pub(super) const WARM_LABEL: &str = "peerpod-azure/warm";
pub(super) const CONDITION: &str = "PeerPodsReady";
/// Without a watch. It is also the least time before the daemon undoes what another has written over
/// its own write, so that two daemons that overlap do not race.
const CHECK_EVERY: Duration = Duration::from_secs(20);
const MAX_MESSAGE: usize = 2048;

/// A capacity, and how the API server spells it: 1000 is `1k`.
type Advertised = Option<(u32, String)>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Written {
    Nothing,
    Something,
}

impl Cluster {
    /// Keeps the Node and its Lease up to date, and puts the capacity back whenever something else
    /// (kubelet registering again, upstream's daemon on its way out) changes it.
    pub async fn advertise(&self, standing: &watch::Sender<Standing>) -> Infallible {
        tokio::select! {
            never = self.keep_node(standing.subscribe()) => never,
            never = self.keep_report(standing.subscribe()) => never,
        }
    }

    async fn keep_node(&self, mut standing: watch::Receiver<Standing>) -> Infallible {
        let (mut advertised, mut is_failing) = (None, false);
        let mut view = self.view.0.subscribe();
        loop {
            let told = standing.borrow().clone();
            view.mark_unchanged();
            let outcome = self.update_node(&told, &mut advertised).await;
            match &outcome {
                Err(error) if error.is_forbidden() => self.api.report(Feature::Condition, error),
                Err(error) if !is_failing => {
                    warn!("cannot advertise {VM_RESOURCE}, and will keep trying: {error}");
                }
                _ => {}
            }
            is_failing = outcome.is_err();
            // On an unhealthy node, a pod that leaves must not leave room for another.
            let has_changed = |now: &Standing| {
                let (warm, was_warm) = (now.usable_warm_vms(), told.usable_warm_vms());
                now.problem != told.problem
                    || (warm > 0) != (was_warm > 0)
                    || now.problem.is_some()
                        && (now.report.pods, warm) != (told.report.pods, was_warm)
            };
            let next_check = async {
                let is_settled = matches!(outcome, Ok(Written::Nothing));
                if is_settled && view.borrow().is_node_watched {
                    let _ = view.changed().await;
                } else {
                    clock::sleep(clock::jittered(CHECK_EVERY)).await;
                }
            };
            tokio::select! {
                () = next_check => {}
                Ok(_) = standing.wait_for(has_changed) => {}
            }
        }
    }

    async fn update_node(
        &self,
        told: &Standing,
        advertised: &mut Advertised,
    ) -> Result<Written, Error> {
        let node = self.own_node().await?;
        let mut written = self.set_warm_label(&node, told.usable_warm_vms() > 0).await;
        if let Some(limit) = self.options.limit {
            let found = node.status.capacity.get(VM_RESOURCE).cloned();
            let offered = match told.usable_warm_vms() {
                _ if told.problem.is_none() => limit,
                0 => 0,
                warm => limit.min((told.report.pods + warm) as u32),
            };
            // Where that takes a list, it is not worth one to keep things as they are.
            let is_usual = offered > 0
                && offered == limit
                && *advertised == found.clone().map(|text| (limit, text));
            let held = if is_usual { Some(0) } else { self.in_use().await.ok() };
            let wanted = capacity(offered, held, node.capacity().max(told.report.pods as u32));
            if found.is_none() || *advertised != found.map(|text| (wanted, text)) {
                *advertised = self.set_capacity(wanted).await?;
                written = Written::Something;
            }
        }
        Ok(written
            .max(self.set_condition(&self.options.node_name, &node, told.problem.as_ref()).await?))
    }

    /// The label is only a hint, so its failure must not hold up the capacity.
    async fn set_warm_label(&self, node: &Node, is_warm: bool) -> Written {
        let labels = node.metadata.labels.as_ref();
        if labels.is_some_and(|labels| labels.contains_key(WARM_LABEL)) == is_warm {
            return Written::Nothing;
        }
        let patch = json!({"metadata": {"labels": {WARM_LABEL: is_warm.then_some("true")}}});
        if let Err(error) = self.api.all::<Node>().patch(&self.options.node_name, patch).await {
            self.api.report(Feature::WarmLabel, &error);
        }
        Written::Something
    }

    /// For start-up, when nothing keeps the view yet. A Node that cannot be read is reported later.
    pub async fn read_own_node(&self) {
        let _ = self.own_node().await;
    }

    async fn own_node(&self) -> Result<Node, Error> {
        let watched = |view: &Snapshot| view.node.clone().filter(|_| view.is_node_watched);
        if let Some(node) = watched(&self.view.0.borrow()) {
            return Ok(node);
        }
        let node = self.api.all::<Node>().get(&self.options.node_name).await;
        self.view.note_node(node.as_ref().ok().cloned());
        node
    }

    /// What the pods that are bound to this node have requested, started or not.
    async fn in_use(&self) -> Result<u32, Error> {
        let held = |view: &Snapshot| view.pods.values().map(|pod| pod.vms_held).collect();
        let watched =
            Some(self.view.0.borrow()).filter(|it| it.are_pods_watched).map(|it| held(&it));
        let ours = format!("spec.nodeName={}", self.options.node_name);
        let counts: Vec<u32> = match watched {
            Some(counts) => counts,
            None => self.api.all().list(&ours, |pod: PodObject| pod.vms_held()).await?,
        };
        Ok(counts.into_iter().fold(0, u32::saturating_add))
    }

    async fn set_capacity(&self, capacity: u32) -> Result<Advertised, Error> {
        let (nodes, name) = (self.api.all::<Node>(), &self.options.node_name);
        // An upstream daemon that finds another owner here leaves the capacity and the socket alone.
        if let Some(uid) = &self.options.pod_uid {
            let patch = json!({"metadata": {"annotations": {OWNER: uid}}});
            match nodes.patch(name, patch).await {
                Ok(_) => {}
                Err(error) if error.is_forbidden() => {
                    self.api.report(Feature::OwnerAnnotation, &error);
                }
                Err(error) => return Err(error),
            }
        }

        let patch = json!({"status": {"capacity": {VM_RESOURCE: capacity.to_string()}}});
        let mut node = nodes.patch_status(name, patch).await?;
        info!(limit = capacity, "advertised {VM_RESOURCE}");
        Ok(node.status.capacity.remove(VM_RESOURCE).map(|text| (capacity, text)))
    }

    pub(super) async fn set_condition(
        &self,
        name: &str,
        node: &Node,
        problem: Option<&Problem>,
    ) -> Result<Written, Error> {
        let (status, reason, message) = match problem {
            Some(problem) => ("False", problem.reason.name(), &*problem.message),
            None => ("True", "Ready", "peerpod-azure can start peer pods"),
        };
        let message = shorten(&one_line(message), MAX_MESSAGE);
        let same_status = node.condition(CONDITION).filter(|it| it.status == status);
        if same_status.is_some_and(|it| it.reason == reason && it.message == message) {
            return Ok(Written::Nothing);
        }
        let since = same_status.and_then(|it| it.last_transition_time);
        let condition = Condition {
            r#type: CONDITION.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            last_transition_time: Some(since.unwrap_or_else(Timestamp::now)),
        };
        let patch = json!({"status": {"conditions": [condition]}});
        self.api.all::<Node>().patch_status(name, patch).await?;
        Ok(Written::Something)
    }

    /// For a daemon that is about to exit: an earlier one may have left the node open to pods.
    pub async fn report_failed_start(&self, problem: &Problem) {
        let report = async {
            let node = self.own_node().await?;
            // Any other capacity may be that of upstream's daemon, which is still serving.
            let was_ready = node.condition(CONDITION).is_some_and(|it| it.status == "True");
            if self.options.limit.is_some() && was_ready {
                self.set_capacity(self.in_use().await?).await?;
            }
            self.set_condition(&self.options.node_name, &node, Some(problem)).await
        };
        if let Err(error) = report.await {
            self.api.report(Feature::Condition, &error);
        }
    }
}

/// `held` is what the node's pods hold, if that can be read. If not, it may be as much as `before`.
fn capacity(offered: u32, held: Option<u32>, before: u32) -> u32 {
    offered.max(held.unwrap_or(before))
}
