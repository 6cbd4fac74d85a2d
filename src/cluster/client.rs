//! The client that every other file here adds its requests to.

use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::config::KubeConfigOptions;

use super::api::{Api, Feature};
use super::error::Error;
use super::view::View;
use super::{event_queue, proxy};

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
    pub(super) api: Api,
    pub(super) options: Arc<Options>,
    pub(super) events: event_queue::Queue,
    pub(super) view: View,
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
        let api = match proxy::find(&config, context)? {
            Some(proxy) => Api::new(proxy::client(&config, &proxy).map_err(Error::config)?),
            None => Api::connect(config)?,
        };
        Ok(Self::new(api, Options { namespace, ..Options::default() }))
    }

    pub(super) fn new(api: Api, options: Options) -> Self {
        Self {
            events: event_queue::Queue::start(api.clone()),
            options: Arc::new(options),
            api,
            view: View::default(),
        }
    }

    /// How many peer pods the node takes, if the daemon says so.
    pub fn limit(&self) -> Option<u32> {
        self.options.limit
    }

    /// `None` at first. A Node that cannot be read counts as it last did, or as open.
    pub fn is_cordoned(&self) -> Option<bool> {
        let view = self.view.0.borrow();
        view.was_node_asked_for.then(|| view.node.as_ref().is_some_and(|it| it.is_cordoned()))
    }

    /// Whether the node's container runtime is known to lack Kata's remote handler.
    pub fn lacks_runtime_handler(&self) -> bool {
        self.view.0.borrow().node.as_ref().is_some_and(|node| node.lacks_handler())
    }

    pub(super) fn node_uid(&self) -> Option<String> {
        self.view.0.borrow().node.as_ref()?.metadata.uid.clone()
    }

    /// Follows this Node and its Pods, so that no other task has to ask for them again and again.
    pub async fn keep_view(&self) -> Infallible {
        self.view.keep(&self.api, &self.options.node_name).await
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
