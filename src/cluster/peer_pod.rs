//! PeerPod objects, through which upstream's peerpod-ctrl deletes a VM that its daemon could not.
//!
//! A PeerPod has its VM's name, so that anyone who knows the VM can release it, even under
//! upstream's RBAC, which allows neither get nor list.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::json;
use tracing::debug;

use super::api::Feature;
use super::objects::checked;
use super::{Cluster, Error, Pod};

const FINALIZER: &str = "peer.pod/finalizer";

/// Whether a request may still take effect.
#[derive(PartialEq, Eq)]
pub enum Post {
    Settled,
    InDoubt,
}

fn kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "confidentialcontainers.org",
        "v1alpha1",
        "PeerPod",
    ))
}

impl Cluster {
    /// The namespace and name of each PeerPod that waits for one of our VMs to be deleted.
    pub(super) async fn held_peer_pods(&self) -> Result<Vec<(String, String)>, Error> {
        self.held_among(ListParams::default()).await
    }

    async fn held_among(&self, selected: ListParams) -> Result<Vec<(String, String)>, Error> {
        let all = match self.api.all_custom(&kind()).select(selected).await {
            Err(error) if error.is_not_found() => Vec::new(),
            all => all?,
        };
        let held = |DynamicObject { metadata, data, .. }| {
            let name = metadata.name?;
            // Upstream names a PeerPod after its pod.
            let is_ours = data["spec"]["instanceID"].as_str()?.rsplit('/').next() == Some(&name);
            let is_held = metadata.finalizers?.iter().any(|it| it == FINALIZER);
            (is_ours && is_held).then_some((metadata.namespace?, name))
        };
        Ok(all.into_iter().filter_map(held).collect())
    }

    /// Records that `pod` is about to have a VM. Failure is logged and no more.
    pub async fn create_peer_pod(&self, pod: &Pod, vm_name: &str, vm_id: &str) -> Post {
        // Its owner would be the mirror, and deleting that would have peerpod-ctrl delete a live VM.
        if pod.is_static() {
            return Post::Settled;
        }
        let create = async |blocks_owner: bool| {
            let mut peer_pod = DynamicObject::new(vm_name, &kind())
                .data(json!({"spec": {"cloudProvider": "azure", "instanceID": vm_id}}));
            peer_pod.metadata.finalizers = Some(vec![FINALIZER.into()]);
            peer_pod.metadata.owner_references = Some(vec![OwnerReference {
                api_version: "v1".into(),
                kind: "Pod".into(),
                name: pod.name.name.clone(),
                uid: pod.object_uid.clone(),
                controller: Some(true),
                block_owner_deletion: Some(blocks_owner),
            }]);
            self.api.custom(&pod.name.namespace, &kind())?.create(&peer_pod).await
        };
        let created = match create(true).await {
            // Some clusters ask a right for blocking that upstream's RBAC does not grant.
            Err(error) if error.is_forbidden() => create(false).await,
            other => other,
        };
        match created {
            Ok(_) => {}
            Err(error) if error.is_conflict() => debug!("the PeerPod exists already"),
            Err(error) if error.is_not_found() => debug!("the cluster has no PeerPod CRD"),
            Err(error) => {
                self.api.report(Feature::PeerPods, &error);
                if matches!(error, Error::NoAnswer { .. } | Error::Refused { code: 500.., .. }) {
                    return Post::InDoubt;
                }
            }
        }
        Post::Settled
    }

    /// Lets the PeerPod go with its pod. One that is absent, or out of our reach, counts as released.
    pub async fn release_peer_pod(&self, namespace: &str, vm_name: &str) -> Result<(), Error> {
        let released = (|| self.remove_finalizer(namespace, vm_name))
            .retry(ConstantBuilder::new().with_delay(Duration::ZERO))
            .when(Error::is_conflict)
            .await;
        match released {
            Err(Error::InvalidName(_)) => Ok(()),
            Err(error) if error.is_not_found() => Ok(()),
            Err(error) if error.is_forbidden() => {
                self.api.report(Feature::PeerPods, &error);
                Ok(())
            }
            other => other,
        }
    }

    /// The same for a VM that was never retagged, and so does not say in which namespace its pod was.
    pub async fn release_peer_pod_anywhere(&self, vm_name: &str) -> Result<(), Error> {
        let Ok(name) = checked(vm_name) else { return Ok(()) };
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let held = match self.held_among(named).await {
            // Upstream's RBAC, which comes with peerpod-ctrl to release it.
            Err(error) if error.is_forbidden() => Vec::new(),
            held => held?,
        };
        for (namespace, _) in held.iter().filter(|(_, name)| name == vm_name) {
            self.release_peer_pod(namespace, vm_name).await?;
        }
        Ok(())
    }

    async fn remove_finalizer(&self, namespace: &str, vm_name: &str) -> Result<(), Error> {
        let peer_pods = self.api.custom(namespace, &kind())?;
        // The answer to a patch is the object, which is how other owners' finalizers are kept.
        let metadata = peer_pods.patch(vm_name, json!({})).await?.metadata;
        let (ours, others): (Vec<_>, Vec<_>) =
            metadata.finalizers.into_iter().flatten().partition(|finalizer| finalizer == FINALIZER);
        if !ours.is_empty() {
            let patch = json!({
                "metadata": {"resourceVersion": metadata.resource_version, "finalizers": others},
            });
            peer_pods.patch(vm_name, patch).await?;
        }
        Ok(())
    }
}
