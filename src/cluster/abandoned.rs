//! Nodes whose daemon has left for good, as when a node stops matching the `nodeSelector`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tracing::info;

use super::capacity::{CONDITION, OWNER};
use super::node::Node;
use super::objects::checked;
use super::pod_object::PodObject;
use super::{Cluster, Error};
use crate::pod::VM_RESOURCE;
use crate::problem::Reason;

/// Whether one of the node's `pods` is the daemon that last spoke for it: ours, or upstream's.
pub(super) fn has_daemon(node: &Node, pods: &[PodObject]) -> bool {
    let owner = node.metadata.annotations.as_ref().and_then(|all| all.get(OWNER));
    owner.is_some() && pods.iter().any(|pod| pod.metadata.uid.as_ref() == owner)
}

impl Cluster {
    /// The nodes whose report ran out at least `grace` ago, each with the name of its Lease.
    pub(super) async fn silent_nodes(
        &self,
        grace: Duration,
    ) -> Result<BTreeMap<String, String>, Error> {
        let leases = self.ours::<Lease>().await?;
        let silent = |Lease { metadata, spec }| {
            let spec = spec?;
            let term = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
            let overdue = Timestamp::now().duration_since(spec.renew_time?.0) - term;
            let is_silent = Duration::try_from(overdue).is_ok_and(|overdue| overdue >= grace);
            is_silent.then_some((spec.holder_identity?, metadata.name?))
        };
        Ok(leases.into_iter().filter_map(silent).collect())
    }

    pub(super) async fn pods_of(&self, node: &str) -> Result<Vec<PodObject>, Error> {
        self.api.all().list(&format!("spec.nodeName={}", checked(node)?), |pod| pod).await
    }

    /// Closes each node that has lost its daemon to new pods. Once it has neither VMs nor peer
    /// pods, takes all that is ours off it. `with_vms` is from a whole list of the cluster's VMs.
    pub async fn close_abandoned_nodes(
        &self,
        with_vms: &HashSet<String>,
        grace: Duration,
    ) -> Result<(), Error> {
        for (name, lease) in self.silent_nodes(grace).await? {
            let Ok(name) = checked(&name) else { continue };
            let has_vms = with_vms.contains(name);
            let is_done = match self.api.all::<Node>().get(name).await {
                Ok(node) => self.close(name, &node, has_vms).await?,
                Err(error) if error.proves_absence() => !has_vms,
                Err(error) => return Err(error),
            };
            if is_done {
                self.own_leases()?.delete(&lease).await?;
            }
        }
        Ok(())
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
