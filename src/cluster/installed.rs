//! What the chart has installed, for the commands that a person runs: settings, pods and their logs.

use std::collections::BTreeMap;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1;
use kube::Resource;
use kube::api::{ListParams, LogParams, ObjectMeta};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::objects::{checked, view_of};
use super::{Cluster, Error};

const LABEL: &str = "app.kubernetes.io/name=peerpod-azure";
/// Kubernetes cuts what is over the bytes from the newest lines, so the lines must run out first.
const MAX_LOG_LINES: i64 = 2000;
const MAX_LOG_BYTES: i64 = 2 << 20;

/// The daemons' environment, and the text of their profiles file.
#[derive(Clone, Default)]
pub struct Settings {
    pub variables: BTreeMap<String, String>,
    pub profiles: Option<String>,
}

/// A daemon's or a relay's pod.
#[derive(Clone, Debug, Deserialize)]
pub struct OwnPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Value,
}
view_of!(OwnPod, v1::Pod);
impl kube::api::Log for OwnPod {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    env: Vec<Value>,
}

impl OwnPod {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn image(&self) -> &str {
        self.spec.containers.first().map_or("", |container| &container.image)
    }

    pub fn is_daemon(&self) -> bool {
        let mut labels = self.metadata.labels.iter().flatten();
        labels.any(|(name, value)| name == "app.kubernetes.io/component" && value == "daemon")
    }

    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    /// Why its container has never run, so that it has no log to look at.
    pub(super) fn obstacle(&self) -> Option<String> {
        let waiting = &self.status["containerStatuses"][0]["state"]["waiting"];
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        let unscheduled =
            conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let state = unscheduled.unwrap_or(waiting);
        let (reason, message) = (state["reason"].as_str()?, state["message"].as_str()?);
        let (namespace, name) = (self.namespace(), self.name());
        (reason != "CrashLoopBackOff")
            .then(|| format!("the pod {namespace}/{name} cannot start: {reason}: {message}"))
    }

    pub fn has_restarted(&self) -> bool {
        self.status["containerStatuses"][0]["restartCount"].as_u64().is_some_and(|it| it > 0)
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn metrics_port(&self) -> u16 {
        let mut variables = self.spec.containers.iter().flat_map(|container| &container.env);
        let address = variables.find(|it| it["name"] == "METRICS_ADDR");
        address
            .and_then(|it| it["value"].as_str()?.rsplit(':').next()?.parse().ok())
            .unwrap_or(8001)
    }
}

impl Cluster {
    /// Our objects of one kind, by their label.
    pub(super) async fn ours<K>(&self) -> Result<Vec<K>, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + std::fmt::Debug + DeserializeOwned,
    {
        let objects = self.api.anywhere_in::<K>(self.options.namespace.as_deref())?;
        objects.select(ListParams::default().labels(LABEL)).await
    }

    pub async fn own_pods(&self) -> Result<Vec<OwnPod>, Error> {
        self.ours().await
    }

    pub async fn installed_settings(&self) -> Result<Settings, Error> {
        let named = ListParams::default().fields("metadata.name=peer-pods-cm");
        let find = async |namespace| {
            self.api.anywhere_in::<v1::ConfigMap>(namespace)?.select(named.clone()).await
        };
        let mut found = match find(self.options.namespace.as_deref()).await {
            Err(error) if error.is_forbidden() => {
                find(Some(self.api.default_namespace())).await.map_err(|_| error)?
            }
            found => found?,
        };
        // Upstream's has the same name, and may still be there.
        let is_labelled = |it: &v1::ConfigMap| {
            it.metadata
                .labels
                .iter()
                .flatten()
                .any(|(name, value)| format!("{name}={value}") == LABEL)
        };
        if found.iter().any(is_labelled) {
            found.retain(is_labelled);
        }
        let [settings] =
            <[_; 1]>::try_from(found).map_err(|all| Error::NotOneInstall(all.len()))?;
        let beside =
            self.api.within::<v1::ConfigMap>(&settings.metadata.namespace.unwrap_or_default())?;
        let profiles = match beside.get("peerpod-azure-profiles").await {
            Err(error) if error.proves_absence() => None,
            profiles => profiles?.data.and_then(|mut files| files.remove("profiles.yaml")),
        };
        Ok(Settings { variables: settings.data.unwrap_or_default(), profiles })
    }

    /// The end of the pod's log or, with `previous`, of that from before its last restart.
    pub async fn log_of(&self, pod: &OwnPod, previous: bool) -> Result<String, Error> {
        let params = LogParams {
            container: pod.spec.containers.first().map(|it| it.name.clone()),
            previous,
            tail_lines: Some(MAX_LOG_LINES),
            limit_bytes: Some(MAX_LOG_BYTES),
            ..LogParams::default()
        };
        let (pods, name) = (self.api.within::<OwnPod>(pod.namespace())?, checked(pod.name())?);
        pods.answer("GET", &format!("{name}/log"), pods.0.logs(name, &params)).await
    }

    /// A scrape, through the API server.
    pub async fn metrics_of(&self, pod: &OwnPod) -> Result<String, Error> {
        let pods = self.api.within::<OwnPod>(pod.namespace())?;
        let tail = format!("{}:{}/proxy/metrics", checked(pod.name())?, pod.metrics_port());
        pods.answer("GET", &tail, self.api.text(&format!("{}/{tail}", pods.0.resource_url()))).await
    }
}
