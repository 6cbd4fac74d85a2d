//! What we read of a Pod.

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::objects::view_of;
use crate::pod::{Manifest, Metadata, PodName, Spec};

/// On a mirror Pod: the UID by which kubelet knows the static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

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
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}
view_of!(PodObject, v1::Pod);

impl PodObject {
    pub fn name(&self) -> PodName {
        let ObjectMeta { namespace, name, .. } = self.metadata.clone();
        PodName { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() }
    }

    /// Set on the mirror of a static pod.
    pub fn static_uid(&self) -> Option<String> {
        self.metadata.annotations.as_ref()?.get(MIRROR).cloned()
    }

    pub fn listing(&self) -> Listing {
        if self.static_uid().is_some() {
            Listing::Mirror
        } else if self.has_ended() {
            Listing::Absent
        } else {
            Listing::Pod { uid: self.metadata.uid.clone().unwrap_or_default() }
        }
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
