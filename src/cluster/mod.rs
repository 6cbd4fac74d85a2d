//! Everything the daemon asks of Kubernetes.
//!
//! Only the node's capacity is essential. The rest is a service to the operator, and a cluster
//! that refuses it, as upstream's narrower RBAC does, costs one warning per feature.

mod api;
mod capacity;
mod census;
mod claims;
mod context;
mod docker_config;
mod error;
mod event_queue;
mod events;
mod failures;
mod installed;
mod lease;
mod legacy_relay;
mod node;
mod node_report;
mod objects;
mod peer_pod;
mod pod;
mod pull_secrets;
mod quota;
mod registry_key;
mod relay_report;
mod runtime_class;
mod status;
#[cfg(test)]
mod tests;
mod withdraw;

use std::sync::Arc;

pub use capacity::Standing;
pub use census::Census;
pub use claims::Backing;
pub use context::has_context;
pub use error::Error;
pub use events::{Event, Reporter};
pub use failures::Failure;
pub use installed::{OwnPod, Settings};
pub use node_report::NodeReport;
pub use pod::{Listing, Pod};
pub use relay_report::RelayReport;
pub use status::Status;

use api::{Api, Feature};
use k8s_openapi::api::core::v1::Namespace;
use kube::config::KubeConfigOptions;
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
    /// `LEGACY_RELAY_LABEL`: the value of the node's label that ends the relay of release 0.2.0.
    pub legacy_relay_label: Option<String>,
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
    events: event_queue::Queue,
    /// Whether the node is cordoned. Unset until the Node has been asked for once.
    is_cordoned: Arc<Mutex<Option<bool>>>,
    node_uid: Arc<Mutex<Option<String>>>,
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
    pub async fn of_context(context: Option<&str>) -> Result<Self, Error> {
        let config = match context {
            Some(context) => {
                let chosen =
                    KubeConfigOptions { context: Some(context.into()), ..Default::default() };
                kube::Config::from_kubeconfig(&chosen).await.map_err(Error::config)?
            }
            None => kube::Config::infer().await.map_err(Error::config)?,
        };
        // In a pod, whose rights may end with its namespace.
        let namespace = std::env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty());
        Ok(Self::new(Api::connect(config)?, Options { namespace, ..Options::default() }))
    }

    fn new(api: Api, options: Options) -> Self {
        Self {
            events: event_queue::Queue::start(api.clone()),
            options: Arc::new(options),
            api,
            is_cordoned: Arc::default(),
            node_uid: Arc::default(),
        }
    }

    /// How many peer pods the node takes, if the daemon says so.
    pub fn limit(&self) -> Option<u32> {
        self.options.limit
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
