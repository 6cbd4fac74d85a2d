//! Whether a namespace's ResourceQuotas limit its peer pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Cluster;
use super::api::Feature;
use super::error::Error;
use super::objects::view_of;
use crate::pod::VM_RESOURCE;

#[derive(Clone, Debug, Deserialize)]
struct Quota {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
}
view_of!(Quota, v1::ResourceQuota);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    hard: BTreeMap<String, IgnoredAny>,
}

impl Cluster {
    /// The name of such a quota. Upstream's chart does not let us look, and then there is none.
    pub async fn quota_on_vms(&self, namespace: &str) -> Result<Option<String>, Error> {
        let is_ours = |key: &String| key.trim_start_matches("requests.") == VM_RESOURCE;
        let name = |it: Quota| it.metadata.name.filter(|_| it.spec.hard.keys().any(is_ours));
        match async { self.api.within(namespace)?.list("", name).await }.await {
            Ok(names) => Ok(names.into_iter().flatten().next()),
            Err(error) if error.is_transient() => Err(error),
            Err(error) => {
                self.api.report(Feature::Quotas, &error);
                Ok(None)
            }
        }
    }
}
