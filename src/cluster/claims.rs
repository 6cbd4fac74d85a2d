//! What is behind a pod's PersistentVolumeClaims.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::Cluster;
use super::error::Error;
use super::objects::view_of;
use crate::pod::DISK_DRIVER;

/// What a PersistentVolume tells of how a pod gets it. Only the node knows for certain.
#[derive(Debug, PartialEq, Eq)]
pub enum Backing {
    MountedOnNode,
    Direct { is_encrypted: bool },
    Unknown,
}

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

#[derive(Clone, Debug, Deserialize)]
struct Volume {
    metadata: ObjectMeta,
    spec: VolumeSpec,
}
view_of!(Volume, v1::PersistentVolume);

#[derive(Clone, Debug, Deserialize)]
struct VolumeSpec {
    csi: Option<Csi>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_attributes: BTreeMap<String, String>,
}

impl Cluster {
    /// The name of the claim's PersistentVolume, which is empty until it is bound.
    pub async fn bound_volume(&self, namespace: &str, claim: &str) -> Result<String, Error> {
        Ok(self.api.within::<Claim>(namespace)?.get(claim).await?.spec.volume_name)
    }

    /// It fails only if a later try may tell more.
    pub async fn backing(&self, namespace: &str, claim: &str) -> Result<Backing, Error> {
        let read = async {
            self.api.all::<Volume>().get(&self.bound_volume(namespace, claim).await?).await
        };
        match read.await {
            Ok(volume) => Ok(volume.spec.csi.map_or(Backing::MountedOnNode, |csi| csi.backing())),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(Backing::Unknown),
        }
    }
}

impl Csi {
    fn backing(&self) -> Backing {
        let has = |key| self.volume_attributes.get(key).is_some_and(|value| !value.is_empty());
        if self.driver == DISK_DRIVER {
            Backing::Direct { is_encrypted: false }
        } else if has("encrypt-type")
            || has("cloud-volume-path")
            || self.driver.contains("caa-csi-block")
        {
            Backing::Direct { is_encrypted: has("encrypt-type") }
        } else if self.driver.ends_with(".csi.azure.com") {
            Backing::MountedOnNode
        } else {
            Backing::Unknown
        }
    }
}
