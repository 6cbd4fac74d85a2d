//! Takes out of the cluster what the daemons have put there, which Helm knows nothing of.

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use super::capacity::{CONDITION, OWNER, WARM_LABEL};
use super::node::Node;
use super::node_report::Filed;
use super::objects::view_of;
use super::{Cluster, Error, lease, legacy_relay};
use crate::pod::VM_RESOURCE;

const DAEMON_SET: &str = "peerpod-azure";
const AT_ONCE: usize = 20;

#[derive(Clone, Debug, Deserialize)]
struct DaemonSet {
    metadata: ObjectMeta,
}
view_of!(DaemonSet, v1::DaemonSet);

impl Cluster {
    /// A phrase for each sign that VMs still exist.
    pub async fn signs_of_vms(&self) -> Result<Vec<String>, Error> {
        let (leases, peer_pods) = tokio::try_join!(self.ours::<Lease>(), self.held_peer_pods())?;
        let busy = leases.iter().filter_map(Filed::read).filter(|it| it.report.vms > 0);
        let nodes = busy.map(|Filed { node, report, is_current }| {
            let (vms, warm) = (report.vms, report.warm_vms);
            match is_current {
                true => format!("the node {node} has {vms} ({warm} warm)"),
                false => format!("the node {node} had {vms} ({warm} warm) when it last reported"),
            }
        });
        let peer_pods = peer_pods.iter().map(|(ns, vm)| format!("{vm} runs a pod of {ns}"));
        Ok(nodes.chain(peer_pods).collect())
    }

    /// Returns the namespaces in which it found one.
    pub async fn delete_daemon_set(&self) -> Result<Vec<String>, Error> {
        let all = self.ours::<DaemonSet>().await?.into_iter().map(|it| it.metadata);
        let daemons = all.filter(|it| it.name.as_deref() == Some(DAEMON_SET));
        let namespaces = Vec::from_iter(daemons.filter_map(|it| it.namespace));
        for namespace in &namespaces {
            self.api.within::<DaemonSet>(namespace)?.delete(DAEMON_SET).await?;
        }
        Ok(namespaces)
    }

    pub async fn release_all_peer_pods(&self) -> Result<(), Error> {
        for (namespace, vm) in self.held_peer_pods().await? {
            self.release_peer_pod(&namespace, &vm).await?;
        }
        Ok(())
    }

    /// Removes the capacity, the condition, the annotation and the labels. Returns how many nodes had them.
    pub async fn clear_nodes(&self) -> Result<usize, Error> {
        let nodes = self.api.all::<Node>();
        let mut ours = nodes.select(Default::default()).await?;
        // A capacity without the condition is that of upstream's daemon.
        ours.retain(|node| node.condition(CONDITION).is_some());
        let names = ours.iter().filter_map(|node| node.metadata.name.as_deref());
        let cleared = stream::iter(names).map(|name| self.clear_node(name));
        cleared.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(ours.len())
    }

    pub(super) async fn clear_node(&self, name: &str) -> Result<(), Error> {
        let nodes = self.api.all::<Node>();
        let metadata = json!({"annotations": {OWNER: null}, "labels": {legacy_relay::LABEL: null, WARM_LABEL: null}});
        nodes.patch(name, json!({"metadata": metadata})).await?;
        let status = json!({
            "capacity": {VM_RESOURCE: null},
            "allocatable": {VM_RESOURCE: null},
            "conditions": [{"type": CONDITION, "$patch": "delete"}],
        });
        nodes.patch_status(name, json!({"status": status})).await.map(drop)
    }

    /// The nodes' Leases, and the sweep's beside them and in `namespaces`.
    pub async fn delete_leases(&self, mut namespaces: Vec<String>) -> Result<(), Error> {
        let found = self.ours::<Lease>().await?.into_iter();
        let mut all =
            Vec::from_iter(found.filter_map(|it| it.metadata.namespace.zip(it.metadata.name)));
        namespaces.extend(all.iter().map(|(namespace, _)| namespace.clone()));
        namespaces.sort();
        namespaces.dedup();
        all.extend(namespaces.into_iter().map(|namespace| (namespace, lease::NAME.to_owned())));
        let delete = async |(namespace, name): (String, String)| {
            self.api.within::<Lease>(&namespace)?.delete(&name).await
        };
        stream::iter(all).map(delete).buffer_unordered(AT_ONCE).try_collect().await
    }
}
