//! Everything the daemon asks of Kubernetes.
//!
//! Only the node's capacity is essential. The rest is a service to the operator, and a cluster
//! that refuses it, as upstream's narrower RBAC does, costs one warning per feature.

mod api;
mod capacity;
mod census;
mod docker_config;
mod error;
mod events;
mod lease;
mod node;
mod objects;
mod peer_pod;
mod pod;
mod pull_secrets;
mod registry_key;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use error::Error;
pub use events::{Event, Reporter};
pub use pod::{ANNOTATION, Listing, Pod, Wishes};

use api::{Api, Feature};
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;

/// Who this daemon is in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `NODE_NAME`.
    pub node_name: String,
    /// `POD_UID`: tells this daemon from the one it overlaps with during a rollout.
    pub pod_uid: Option<String>,
    /// `POD_NAMESPACE`: where the Lease lives. Without it, the credentials' own namespace.
    pub namespace: Option<String>,
    /// `PEERPODS_LIMIT_PER_NODE`. `None` (a negative setting) leaves the node's capacity alone.
    pub limit: Option<u32>,
}

/// Whether the process has been given a cluster: it runs in a pod, or `KUBECONFIG` is set.
///
/// `~/.kube/config` alone does not count, so that a daemon tried on a laptop never patches the
/// nodes of whichever cluster its owner last used.
pub fn is_configured() -> bool {
    is_set("KUBECONFIG") || is_set("KUBERNETES_SERVICE_HOST")
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// A client of the API server. Every call has a time limit.
#[derive(Clone)]
pub struct Cluster {
    api: Api,
    options: Arc<Options>,
    events: events::Queue,
    /// Whether the node is cordoned. Unset until the Node has been asked for once.
    is_cordoned: Arc<Mutex<Option<bool>>>,
}

impl Cluster {
    /// The daemon's cluster, or `None` unless [`is_configured`]. Nothing is sent yet.
    pub async fn connect(options: Options) -> Result<Option<Self>, Error> {
        // No falling back from one to the other: a broken KUBECONFIG must not select another cluster.
        let config = if is_set("KUBECONFIG") {
            kube::Config::from_kubeconfig(&Default::default()).await.map_err(Error::config)?
        } else if is_configured() {
            kube::Config::incluster().map_err(Error::config)?
        } else {
            return Ok(None);
        };
        Ok(Some(Self::new(Api::connect(config)?, options)))
    }

    /// The cluster that `kubectl` would use, for commands that a person runs.
    pub async fn current_context() -> Result<Self, Error> {
        let config = kube::Config::infer().await.map_err(Error::config)?;
        Ok(Self::new(Api::connect(config)?, Options::default()))
    }

    fn new(api: Api, options: Options) -> Self {
        Self {
            events: events::Queue::start(api.clone()),
            options: Arc::new(options),
            api,
            is_cordoned: Arc::default(),
        }
    }

    /// `None` at first. A Node that cannot be read counts as it last did, or as open.
    pub fn is_cordoned(&self) -> Option<bool> {
        *self.is_cordoned.lock()
    }

    /// The UID of `kube-system`, which identifies the cluster; `None` if we may not read it.
    pub async fn uid(&self) -> Result<Option<String>, Error> {
        match self.api.all::<Namespace>().identify("kube-system").await {
            Ok((uid, _)) => Ok(Some(uid)),
            Err(error) if error.is_forbidden() => {
                self.api.report(Feature::ClusterUid, &error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
