//! The Pod object behind a sandbox.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::capacity::RESOURCE;
use super::objects::view_of;
use super::{Cluster, Error};
use crate::pod::PodName;

/// On a mirror Pod: the UID by which kubelet knows the static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// Picks among the profiles of the pod's namespace.
pub const ANNOTATION: &str = "peerpod-azure/profile";

/// What a Pod says that bears on its profile. It is read once, and not journalled.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub profile: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Whether a ResourceQuota counts its VM.
    pub requests_vm: bool,
}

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
    /// The name of a persistent volume that a container mounts with a `subPath`.
    pub partly_mounted_volume: Option<String>,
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
        let count = |list: &BTreeMap<String, String>| list.get(RESOURCE)?.parse::<u32>().ok();
        let of = |it: &Container| count(&it.resources.requests).or(count(&it.resources.limits));
        let running = self.spec.containers.iter().filter_map(of).fold(0, u32::saturating_add);
        let most = self.spec.init_containers.iter().filter_map(of).fold(running, u32::max);
        let overhead = count(&self.spec.overhead).unwrap_or(0);
        if self.has_ended() { 0 } else { most.saturating_add(overhead) }
    }

    /// A RuntimeClass can have any name, so any counts.
    pub fn may_be_peer_pod(&self) -> bool {
        !self.has_ended() && (self.spec.runtime_class_name.is_some() || self.spec.requests_vm())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    runtime_class_name: Option<String>,
    service_account_name: Option<String>,
    image_pull_secrets: Vec<Reference>,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    volumes: Vec<Volume>,
    overhead: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: Option<String>,
    volume_mounts: Vec<Mount>,
    resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    sub_path: String,
    sub_path_expr: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

impl Spec {
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    fn requests_vm(&self) -> bool {
        let lists =
            self.all_containers().flat_map(|it| [&it.resources.requests, &it.resources.limits]);
        // The API server writes every zero as "0".
        lists
            .chain([&self.overhead])
            .any(|list| list.get(RESOURCE).is_some_and(|count| count != "0"))
    }

    fn partly_mounted_volume(&self) -> Option<String> {
        let is_claimed = |volume: &&Volume| {
            volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
        };
        let claimed: HashSet<_> =
            self.volumes.iter().filter(is_claimed).map(|volume| &volume.name).collect();
        (self.all_containers().flat_map(|container| &container.volume_mounts))
            .filter(|mount| !mount.sub_path.is_empty() || !mount.sub_path_expr.is_empty())
            .find_map(|mount| claimed.contains(&mount.name).then(|| mount.name.clone()))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Reference {
    name: Option<String>,
}

impl Reference {
    /// Kubernetes accepts a reference with no name, and charts often render one.
    pub(super) fn names(references: Vec<Self>) -> Vec<String> {
        references
            .into_iter()
            .filter_map(|reference| reference.name)
            .filter(|name| !name.is_empty())
            .collect()
    }
}

impl Cluster {
    /// The pod of that name, provided that it is bound to this node.
    pub async fn pod(&self, name: &PodName) -> Result<(Pod, Wishes), Error> {
        let pods = self.api.within::<PodObject>(&name.namespace)?;
        let PodObject { metadata, spec, .. } = pods.get(&name.name).await?;
        if spec.node_name != self.options.node_name {
            return Err(Error::OtherNode {
                pod: name.to_string(),
                bound: spec.node_name,
                ours: self.options.node_name.clone(),
            });
        }
        let profile = metadata.annotations.as_ref().and_then(|all| all.get(ANNOTATION));
        let wishes = Wishes {
            profile: profile.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()),
            labels: metadata.labels.clone().unwrap_or_default(),
            requests_vm: spec.requests_vm(),
        };
        let pod = Pod {
            name: name.clone(),
            static_uid: static_uid(&metadata),
            object_uid: metadata.uid.unwrap_or_default(),
            images: spec.all_containers().filter_map(|container| container.image.clone()).collect(),
            partly_mounted_volume: spec.partly_mounted_volume(),
            service_account: spec.service_account_name.unwrap_or_else(|| "default".to_owned()),
            pull_secrets: Reference::names(spec.image_pull_secrets),
        };
        Ok((pod, wishes))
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
