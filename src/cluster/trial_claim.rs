//! The claim of `selftest --volume`: making it, looking at it and its volume, and deleting it.

use k8s_openapi::api::core::v1;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::{Value, json};

use super::objects::{Objects, checked};
use super::{Cluster, Error};

pub struct TrialClaim {
    cluster: Cluster,
    pub namespace: String,
    pub name: String,
}

/// What Kubernetes says of the claim at one moment.
pub struct ClaimSighting {
    /// Its `spec` and `status`.
    pub claim: Value,
    /// The oldest first.
    pub events: Vec<v1::Event>,
}

impl Cluster {
    /// Nothing is sent yet. Without a `namespace` it is in the context's.
    pub fn trial_claim(&self, namespace: Option<&str>, name: &str) -> Result<TrialClaim, Error> {
        let namespace = checked(namespace.unwrap_or(self.api.default_namespace()))?.to_owned();
        Ok(TrialClaim { cluster: self.clone(), namespace, name: checked(name)?.to_owned() })
    }

    /// A PersistentVolume's `spec` and `status`, unless it is gone.
    pub async fn persistent_volume(&self, name: &str) -> Result<Option<Value>, Error> {
        let volumes = self.api.all_custom(&ApiResource::erase::<v1::PersistentVolume>(&()));
        match volumes.get(name).await {
            Err(error) if error.proves_absence() => Ok(None),
            volume => Ok(Some(volume?.data)),
        }
    }
}

impl TrialClaim {
    fn claims(&self) -> Result<Objects<DynamicObject>, Error> {
        let kind = ApiResource::erase::<v1::PersistentVolumeClaim>(&());
        self.cluster.api.custom(&self.namespace, &kind)
    }

    /// Makes the claim, or changes its size.
    pub async fn request(&self, class: &str, gib: u32) -> Result<(), Error> {
        let claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": self.name, "labels": {"app.kubernetes.io/name": "peerpod-selftest"}},
            "spec": {
                "storageClassName": class,
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": format!("{gib}Gi")}},
            },
        });
        self.claims()?.apply(&self.name, claim).await.map(drop)
    }

    pub async fn look(&self) -> Result<ClaimSighting, Error> {
        let claim = self.claims()?.get(&self.name).await?.data;
        let its = ListParams::default().fields(&format!("involvedObject.name={}", self.name));
        let mut events = self.cluster.api.within::<v1::Event>(&self.namespace)?.select(its).await?;
        events.sort_by_key(|event| event.last_timestamp.clone());
        Ok(ClaimSighting { claim, events })
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.claims()?.delete(&self.name).await
    }
}
