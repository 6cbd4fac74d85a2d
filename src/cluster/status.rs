//! Every node's health, put together from its condition, its Lease and its daemon's pod.

use std::collections::HashMap;

use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use super::capacity::CONDITION;
use super::failures::{self, Failure};
use super::node::Node;
use super::node_report::Filed;
use super::relay_report::RelayReport;
use super::{Cluster, Error, OwnPod};
use crate::pod::VM_RESOURCE;

#[derive(Serialize)]
pub struct Status {
    /// There is a node, all are healthy, and no other is kept from getting our pods.
    pub healthy: bool,
    /// Why Kubernetes does not make or place some of our own pods.
    pub obstacles: Vec<String>,
    pub nodes: Vec<NodeStatus>,
    pub failures: Vec<Failure>,
    /// What could not be read.
    #[serde(skip)]
    pub gaps: Vec<Error>,
}

/// What a daemon has not reported is `None`.
#[derive(Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub healthy: bool,
    pub reason: String,
    pub message: String,
    pub daemon_version: Option<String>,
    /// Of the relay that gets new pods.
    pub relay_version: Option<String>,
    pub relays: Vec<RelayReport>,
    pub pods: Option<usize>,
    pub limit: Option<u32>,
    pub warm_vms: Option<usize>,
    pub stuck_deletions: Option<usize>,
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Six lists at once, however many nodes there are. Only that of the nodes is essential.
    pub async fn status(&self) -> Result<Status, Error> {
        let nodes = self.api.all::<Node>();
        let (nodes, classes, leases, pods, events, refusals) = tokio::join!(
            nodes.select(Default::default()),
            self.remote_runtime_classes(),
            self.ours::<Lease>(),
            self.own_pods(),
            self.own_warnings(),
            self.refused_own_pods(),
        );
        let mut gaps = Vec::new();
        let leases = leases.map_err(|error| gaps.push(error)).unwrap_or_default();
        let pods = pods.map_err(|error| gaps.push(error)).unwrap_or_default();
        let events = events.map_err(|error| gaps.push(error)).unwrap_or_default();
        // A daemon's own account may not list them.
        let mut optional = |error: Error| gaps.extend((!error.is_forbidden()).then_some(error));
        let lacks_class = classes.map_err(&mut optional).is_ok_and(|names| names.is_empty());
        let mut obstacles = refusals.map_err(optional).unwrap_or_default();
        // One will do: those of a DaemonSet are alike.
        obstacles
            .extend(pods.iter().filter(|pod| pod.node().is_empty()).find_map(OwnPod::obstacle));

        let filed = leases.iter().filter_map(Filed::read);
        let mut filed: HashMap<_, _> = filed.map(|it| (it.node.clone(), it)).collect();
        // During a rollout a node has two, and the ready one serves.
        let mut daemons = Vec::from_iter(pods.iter().filter(|pod| pod.is_daemon()));
        daemons.sort_by_key(|pod| pod.is_ready());
        let daemons: HashMap<_, _> = daemons.into_iter().map(|pod| (pod.node(), pod)).collect();
        let describe = |node: Node| {
            let name = node.metadata.name.as_deref()?;
            describe(&node, filed.remove(name), daemons.get(name).copied(), lacks_class)
        };
        let nodes = Vec::from_iter(nodes?.into_iter().filter_map(describe));
        let healthy =
            obstacles.is_empty() && !nodes.is_empty() && nodes.iter().all(|node| node.healthy);
        Ok(Status { healthy, obstacles, nodes, failures: failures::group(events), gaps })
    }
}

/// `None` for a node that has nothing of ours.
fn describe(
    node: &Node,
    filed: Option<Filed>,
    daemon: Option<&OwnPod>,
    lacks_class: bool,
) -> Option<NodeStatus> {
    let condition = node.condition(CONDITION);
    let is_silent = filed.as_ref().is_some_and(|filed| !filed.is_current);
    let (reason, message) = match (condition, daemon) {
        (None, None) if filed.is_none() => return None,
        (Some(it), _) if it.status != "True" => (&*it.reason, it.message.clone()),
        // A daemon that is down cannot take back what it last said.
        (_, Some(pod)) if !pod.is_ready() => {
            let (namespace, name) = (pod.namespace(), pod.name());
            let see_log = || format!("see `kubectl -n {namespace} logs {name}`");
            ("DaemonNotReady", pod.obstacle().unwrap_or_else(see_log))
        }
        (_, None) if is_silent => {
            let fix = "check the DaemonSet's nodeSelector and tolerations";
            ("DaemonGone", format!("no daemon has reported from this node lately; {fix}"))
        }
        _ if lacks_class => {
            let fix = "run `helm upgrade`, or install Kata with its remote shim";
            ("RuntimeClassMissing", format!("no RuntimeClass has the handler kata-remote; {fix}"))
        }
        _ => ("Ready", String::new()),
    };
    let report = filed.filter(|filed| filed.is_current).map(|filed| filed.report);
    let (report, capacity) = (report.as_ref(), node.status.capacity.get(VM_RESOURCE));
    let relays = report.map(|it| it.relays.clone()).unwrap_or_default();
    Some(NodeStatus {
        name: node.metadata.name.clone()?,
        healthy: reason == "Ready",
        reason: reason.to_owned(),
        message,
        daemon_version: report.and_then(|it| it.daemon_version.clone()),
        relay_version: relays.iter().find(|it| it.current).and_then(|it| it.version.clone()),
        relays,
        pods: report.map(|it| it.pods),
        limit: report.map_or_else(|| capacity?.parse().ok(), |it| it.limit),
        warm_vms: report.map(|it| it.warm_vms),
        stuck_deletions: report.map(|it| it.stuck_deletions),
        warnings: report.map(|it| it.warnings.clone()).unwrap_or_default(),
    })
}
