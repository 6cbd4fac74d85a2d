//! The Pod object behind a sandbox.

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::api::{Error, Metadata, Path};
use crate::pod::PodName;

/// One pod, told from its namesakes by its UID. It holds nothing secret, so it can be journalled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub(super) name: PodName,
    pub(super) uid: String,
    pub(super) service_account: String,
    pub(super) pull_secrets: Vec<String>,
    pub(super) images: Vec<String>,
}

impl Pod {
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The core objects of one kind in the pod's namespace.
    pub(super) fn neighbours(&self, resource: &str) -> Result<Path, Error> {
        Path::namespaced("api/v1", &self.name.namespace, resource)
    }
}

#[derive(Deserialize)]
struct PodObject {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    service_account_name: Option<String>,
    image_pull_secrets: Vec<Reference>,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    image: Option<String>,
}

#[derive(Deserialize)]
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
    pub async fn pod(&self, name: &PodName) -> Result<Pod, Error> {
        let path = Path::namespaced("api/v1", &name.namespace, "pods")?.name(&name.name)?;
        let PodObject { metadata, spec } = self.api.get(&path).await?;
        if spec.node_name != self.options.node_name {
            return Err(Error::OtherNode {
                pod: name.to_string(),
                bound: spec.node_name,
                ours: self.options.node_name.clone(),
            });
        }
        let containers = spec.init_containers.into_iter().chain(spec.containers);
        Ok(Pod {
            name: name.clone(),
            uid: metadata.uid,
            service_account: spec.service_account_name.unwrap_or_else(|| "default".to_owned()),
            pull_secrets: Reference::names(spec.image_pull_secrets),
            images: containers.filter_map(|container| container.image).collect(),
        })
    }
}
