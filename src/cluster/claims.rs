//! What is behind a pod's PersistentVolumeClaims.

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::Cluster;
use super::error::Error;
use super::objects::view_of;

#[derive(Clone, Debug, Deserialize)]
struct Claim {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: ClaimSpec,
}
view_of!(Claim, v1::PersistentVolumeClaim);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
}

impl Cluster {
    /// The name of the claim's PersistentVolume, which is empty until it is bound.
    pub async fn bound_volume(&self, namespace: &str, claim: &str) -> Result<String, Error> {
        Ok(self.api.within::<Claim>(namespace)?.get(claim).await?.spec.volume_name)
    }
}
