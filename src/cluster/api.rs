//! The connection to the API server, and the features that RBAC may deny.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Limited;
use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::client::{Body, ClientBuilder};
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;
use tower::util::MapResponseLayer;
use tracing::{debug, warn};

use super::Error;
use super::objects::{Objects, checked};

/// An object has at most 1.5 MiB, and a page of a list a few.
pub const MAX_ANSWER: usize = 32 << 20;

/// Something that the daemon can do without.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Feature {
    AbandonedNodes,
    ClusterUid,
    Condition,
    Events,
    GiveWay,
    Lease,
    NodeReport,
    OwnerAnnotation,
    PeerPods,
    Quotas,
    WarmLabel,
}

impl Feature {
    fn loss(self) -> &'static str {
        match self {
            Self::AbandonedNodes => "a node that loses its daemon keeps its capacity",
            Self::ClusterUid => "VMs are not tagged with the cluster's UID",
            Self::Condition => "the node's capacity and its condition PeerPodsReady are not kept",
            Self::NodeReport => "`peerpod-azure status` shows no versions or counts for this node",
            Self::Events => "events are not recorded on pods",
            Self::GiveWay => {
                "the warm VMs of other nodes do not give their quota to this one's pods"
            }
            Self::WarmLabel => "the node is not labelled while it has a warm VM ready",
            Self::Lease => "this daemon does not sweep the VMs of deleted nodes",
            Self::OwnerAnnotation => "the node is not annotated with its daemon",
            Self::PeerPods => "PeerPod objects are not kept",
            Self::Quotas => "pods that nothing counts can run past a ResourceQuota",
        }
    }
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    denied: Arc<Mutex<HashSet<Feature>>>,
}

impl Api {
    pub fn connect(mut config: kube::Config) -> Result<Self, Error> {
        // In a daemon, HTTPS_PROXY is the way to Azure. `proxy.rs` has a person's way.
        config.proxy_url = None;
        let bounded = MapResponseLayer::new(|answer: http::Response<_>| {
            answer.map(|body| Limited::new(body, MAX_ANSWER))
        });
        let builder = ClientBuilder::try_from(config).map_err(Error::config)?;
        Ok(Self::new(builder.with_layer(&bounded).build()))
    }

    pub fn new(client: kube::Client) -> Self {
        Self { client, denied: Arc::default() }
    }

    /// The same, but it begins at most one watch in each `gap`. The library starts a watch again at
    /// once, however soon a proxy cuts it.
    pub fn with_paced_watches(&self, gap: Duration) -> Self {
        let mut pace = tokio::time::interval(gap);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let shared = Arc::new((self.client.clone(), tokio::sync::Mutex::new(pace)));
        let paced = tower::service_fn(move |request: http::Request<Body>| {
            let shared = shared.clone();
            async move {
                let (client, pace) = &*shared;
                if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                    pace.lock().await.tick().await;
                }
                client.send(request).await
            }
        });
        Self { client: kube::Client::new(paced, self.default_namespace()), ..self.clone() }
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The objects of one kind in the whole cluster.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Objects<K> {
        Objects(kube::Api::all(self.client.clone()))
    }

    pub fn within<K>(&self, namespace: &str) -> Result<Objects<K>, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Ok(Objects(kube::Api::namespaced(self.client.clone(), checked(namespace)?)))
    }

    /// Those of one namespace, or of all.
    pub fn anywhere_in<K>(&self, namespace: Option<&str>) -> Result<Objects<K>, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        namespace.map_or_else(|| Ok(self.all()), |namespace| self.within(namespace))
    }

    pub fn all_custom(&self, kind: &ApiResource) -> Objects<DynamicObject> {
        Objects(kube::Api::all_with(self.client.clone(), kind))
    }

    /// The body of a GET that is not of an object.
    pub async fn text(&self, path: &str) -> kube::Result<String> {
        let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
        self.client.request_text(request).await
    }

    /// The objects of a custom resource.
    pub fn custom(
        &self,
        namespace: &str,
        kind: &ApiResource,
    ) -> Result<Objects<DynamicObject>, Error> {
        Ok(Objects(kube::Api::namespaced_with(self.client.clone(), checked(namespace)?, kind)))
    }

    /// Logs a feature's failure; a denial only the first time. Callers go on asking, so that mended
    /// RBAC takes effect without a restart.
    pub fn report(&self, feature: Feature, error: &Error) {
        if !error.is_forbidden() {
            warn!("{error}");
        } else if self.denied.lock().insert(feature) {
            warn!("{} until RBAC allows it: {error}", feature.loss());
        } else {
            debug!("{error}");
        }
    }
}
