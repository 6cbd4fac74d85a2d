//! The Pod object behind a sandbox.

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::objects::view_of;
use super::{Cluster, Error};
use crate::pod::{Manifest, Metadata, PodName, Reference, Spec};

/// On a mirror Pod: the UID by which kubelet knows the static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// One pod, told from its namesakes by its UID. It holds nothing secret, so it can be journalled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: PodName,
    /// The UID of the Pod object.
    pub object_uid: String,
    /// Set for a static pod, whose object is only a mirror that can be deleted and made again.
    pub static_uid: Option<String>,
    pub service_account: String,
    pub pull_secrets: Vec<String>,
    pub images: Vec<String>,
}

impl Pod {
    /// The UID by which kubelet and the container runtime know the pod.
    pub fn uid(&self) -> &str {
        self.static_uid.as_ref().unwrap_or(&self.object_uid)
    }

    pub fn is_static(&self) -> bool {
        self.static_uid.is_some()
    }
}

/// What the API server holds under a pod's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    /// Nothing, or a Pod that has ended and will not run again.
    Absent,
    Pod {
        uid: String,
    },
    /// The mirror of a static pod.
    Mirror,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct PodObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}
view_of!(PodObject, v1::Pod);

impl PodObject {
    pub fn name(&self) -> PodName {
        let ObjectMeta { namespace, name, .. } = self.metadata.clone();
        PodName { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() }
    }

    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// How much of the node's capacity it holds, as the scheduler counts.
    pub fn vms_held(&self) -> u32 {
        if self.has_ended() { 0 } else { self.spec.vms_counted() }
    }

    /// A RuntimeClass can have any name, so any counts.
    pub fn may_be_peer_pod(&self) -> bool {
        !self.has_ended() && (self.spec.runtime_class_name.is_some() || self.vms_held() > 0)
    }

    pub fn into_manifest(self) -> Manifest {
        let labels = self.metadata.labels.unwrap_or_default();
        let annotations = self.metadata.annotations.unwrap_or_default();
        Manifest { metadata: Metadata { labels, annotations }, spec: self.spec }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Cluster {
    /// The pod of that name, provided that it is bound to this node.
    pub async fn pod(&self, name: &PodName) -> Result<(Pod, Manifest), Error> {
        let pods = self.api.within::<PodObject>(&name.namespace)?;
        let object = pods.get(&name.name).await?;
        let PodObject { metadata, spec, .. } = &object;
        if spec.node_name != self.options.node_name {
            return Err(Error::OtherNode {
                pod: name.to_string(),
                bound: spec.node_name.clone(),
                ours: self.options.node_name.clone(),
            });
        }
        let account = spec.service_account_name.as_deref().unwrap_or("default");
        let pod = Pod {
            name: name.clone(),
            static_uid: static_uid(metadata),
            object_uid: metadata.uid.clone().unwrap_or_default(),
            images: spec.all_containers().filter_map(|container| container.image.clone()).collect(),
            service_account: account.to_owned(),
            pull_secrets: Reference::names(&spec.image_pull_secrets),
        };
        Ok((pod, object.into_manifest()))
    }

    /// The pods of one namespace, or of all, that have not ended and that `is_wanted` picks.
    pub async fn live_pods(
        &self,
        namespace: Option<&str>,
        is_wanted: impl Fn(&Spec) -> bool,
    ) -> Result<Vec<(PodName, Manifest)>, Error> {
        let keep = |pod: PodObject| {
            (!pod.has_ended() && is_wanted(&pod.spec))
                .then(|| Box::new((pod.name(), pod.into_manifest())))
        };
        let pods = self.api.anywhere_in(namespace)?.list("", keep).await?;
        Ok(pods.into_iter().flatten().map(|pod| *pod).collect())
    }

    /// An error proves nothing about the pod.
    pub async fn look_up(&self, name: &PodName) -> Result<Listing, Error> {
        match self.api.within::<PodObject>(&name.namespace)?.identify(&name.name).await {
            Ok((_, pod)) if static_uid(&pod.metadata).is_some() => Ok(Listing::Mirror),
            Ok((_, pod)) if pod.has_ended() => Ok(Listing::Absent),
            Ok((uid, _)) => Ok(Listing::Pod { uid }),
            Err(error) if error.proves_absence() => Ok(Listing::Absent),
            Err(error) => Err(error),
        }
    }
}

fn static_uid(metadata: &ObjectMeta) -> Option<String> {
    metadata.annotations.as_ref()?.get(MIRROR).cloned()
}
