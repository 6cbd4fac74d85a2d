//! The pod of `selftest --pod`: making it, looking at it, and deleting it.

use k8s_openapi::api::core::v1;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::Value;

use super::objects::{Objects, checked};
use super::{Cluster, Error};

pub struct TrialPod {
    cluster: Cluster,
    pub namespace: String,
    pub name: String,
}

/// What Kubernetes says of the pod at one moment.
#[derive(Default)]
pub struct Sighting {
    /// Its `spec` and `status`, or null once it is gone.
    pub pod: Value,
    /// The oldest first.
    pub events: Vec<v1::Event>,
    /// Empty until its container runs.
    pub log: String,
}

impl Cluster {
    /// Nothing is sent yet. Without a `namespace` it is in the context's.
    pub fn trial_pod(&self, namespace: Option<&str>, name: &str) -> Result<TrialPod, Error> {
        let namespace = checked(namespace.unwrap_or(self.api.default_namespace()))?.to_owned();
        Ok(TrialPod { cluster: self.clone(), namespace, name: checked(name)?.to_owned() })
    }
}

impl TrialPod {
    fn pods(&self) -> Result<Objects<DynamicObject>, Error> {
        self.cluster.api.custom(&self.namespace, &ApiResource::erase::<v1::Pod>(&()))
    }

    /// `manifest` is a Pod without its name.
    pub async fn create(&self, mut manifest: Value) -> Result<(), Error> {
        manifest["metadata"]["name"] = self.name.as_str().into();
        self.pods()?.apply(&self.name, manifest).await.map(drop)
    }

    pub async fn look(&self) -> Result<Sighting, Error> {
        let (api, pods) = (&self.cluster.api, self.pods()?);
        let pod = match pods.get(&self.name).await {
            Err(error) if error.proves_absence() => return Ok(Sighting::default()),
            pod => pod?.data,
        };
        let its = ListParams::default().fields(&format!("involvedObject.name={}", self.name));
        let mut events = api.within::<v1::Event>(&self.namespace)?.select(its).await?;
        events.sort_by_key(|event| event.last_timestamp.clone());
        let mut log = String::new();
        if pod["status"]["phase"] == "Running" {
            let tail = format!("{}/log", self.name);
            let path = format!("{}/{tail}?limitBytes=4096", pods.0.resource_url());
            // A kubelet that cannot be reached must not hide what else is known.
            log = pods.answer("GET", &tail, api.text(&path)).await.unwrap_or_default();
        }
        Ok(Sighting { pod, events, log })
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.pods()?.delete(&self.name).await
    }
}
