//! Nodes whose daemon has left for good, as when a node stops matching the `nodeSelector`.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tracing::info;

use super::api::Feature;
use super::capacity::{CONDITION, OWNER};
use super::node::Node;
use super::objects::checked;
use super::pod_object::PodObject;
use super::{Cluster, Error};
use crate::clock;
use crate::pod::VM_RESOURCE;
use crate::problem::Reason;

/// How long a new VM may be missing from Azure's lists.
const LIST_LAG: Duration = Duration::from_secs(60);

/// The Lease in which a node's daemon reports.
struct Report {
    node: String,
    lease: String,
    age: Duration,
    term: Duration,
    /// It does unless it counts VMs.
    goes_with_node: bool,
}

impl Report {
    fn is_silent(&self, grace: Duration) -> bool {
        self.age >= self.term.saturating_add(grace)
    }
}

/// Whether one of the node's `pods` is a daemon of ours, or the one that last spoke for the node,
/// which may be upstream's.
pub(super) fn has_daemon(node: &Node, pods: &[PodObject]) -> bool {
    let owner = node.metadata.annotations.as_ref().and_then(|all| all.get(OWNER));
    pods.iter().filter(|pod| !pod.has_ended()).any(|PodObject { metadata, .. }| {
        let label = |name| Some(metadata.labels.as_ref()?.get(name)?.as_str());
        let is_ours = label("app.kubernetes.io/name") == Some("peerpod-azure")
            && label("app.kubernetes.io/component") == Some("daemon");
        is_ours || owner.is_some() && metadata.uid.as_ref() == owner
    })
}

impl Cluster {
    /// The nodes whose report ran out at least `grace` ago.
    pub(super) async fn silent_nodes(&self, grace: Duration) -> Result<HashSet<String>, Error> {
        let reports = self.reports().await?.into_iter();
        Ok(reports.filter(|it| it.is_silent(grace)).map(|it| it.node).collect())
    }

    async fn reports(&self) -> Result<Vec<Report>, Error> {
        let read = |Lease { metadata, spec }| {
            let spec = spec?;
            Some(Report {
                node: spec.holder_identity.filter(|name| checked(name).is_ok())?,
                lease: metadata.name?,
                // A time far in the future is a wrong clock's, and must not put the sweep off.
                age: Timestamp::now().duration_since(spec.renew_time?.0).unsigned_abs(),
                term: Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?),
                goes_with_node: metadata.owner_references.is_some_and(|all| !all.is_empty()),
            })
        };
        Ok(self.ours::<Lease>().await?.into_iter().filter_map(read).collect())
    }

    pub(super) async fn pods_of(&self, node: &str) -> Result<Vec<PodObject>, Error> {
        self.api.all().list(&format!("spec.nodeName={}", checked(node)?), |pod| pod).await
    }

    /// Closes each node that has lost its daemon to new pods. Once such a node, or a deleted one,
    /// has neither VMs nor peer pods, removes all that is ours of it. `with_vms` is from a whole
    /// list of the cluster's VMs. A failure is logged and no more.
    pub async fn close_abandoned_nodes(&self, with_vms: &HashSet<String>, grace: Duration) {
        let report = |error| self.api.report(Feature::AbandonedNodes, &error);
        for filed in self.reports().await.map_err(report).unwrap_or_default() {
            let has_vms = with_vms.contains(&filed.node);
            self.look_after(&filed, has_vms, grace).await.unwrap_or_else(report);
        }
    }

    async fn look_after(
        &self,
        report: &Report,
        has_vms: bool,
        grace: Duration,
    ) -> Result<(), Error> {
        let is_silent = report.is_silent(grace);
        let counts_gone_vms =
            !report.goes_with_node && !has_vms && report.age >= clock::scaled(LIST_LAG);
        if !is_silent && !counts_gone_vms {
            return Ok(());
        }
        let is_done = match self.api.all::<Node>().get(&report.node).await {
            Ok(node) => is_silent && self.close(&report.node, &node, has_vms).await?,
            Err(error) if error.proves_absence() => !has_vms,
            Err(error) => return Err(error),
        };
        if is_done { self.own_leases()?.delete(&report.lease).await } else { Ok(()) }
    }

    /// Returns whether nothing of ours is left on the node.
    async fn close(&self, name: &str, node: &Node, has_vms: bool) -> Result<bool, Error> {
        let pods = self.pods_of(name).await?;
        if has_daemon(node, &pods) {
            return Ok(false);
        }
        // A capacity without the condition is not ours.
        if node.condition(CONDITION).is_none() {
            return Ok(!has_vms);
        }
        let held = pods.iter().map(PodObject::vms_held).fold(0, u32::saturating_add);
        if held == 0 && !has_vms {
            info!("the node {name} has lost its daemon, and offers no peer pods any more");
            return self.clear_node(name).await.map(|()| true);
        }
        if node.capacity() > held {
            let patch = json!({"status": {"capacity": {VM_RESOURCE: held.to_string()}}});
            self.api.all::<Node>().patch_status(name, patch).await?;
        }
        let problem = Reason::DaemonGone.because(
            "the node has lost its daemon; check the DaemonSet's nodeSelector and tolerations, or \
             delete the node's peer pods",
        );
        self.set_condition(name, node, Some(&problem)).await.map(|_| false)
    }
}
