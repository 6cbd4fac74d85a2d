//! What we read of a Node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::objects::view_of;
use crate::pod::{Quantity, VM_RESOURCE};

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Node {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
view_of!(Node, v1::Node);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub capacity: BTreeMap<String, String>,
    conditions: Vec<Condition>,
    #[serde(rename = "runtimeHandlers")]
    runtime_handlers: Vec<Handler>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Handler {
    name: String,
}

/// kata-deploy gives containerd the remote shim as `kata-remote`, and may add a suffix.
pub(super) fn is_remote_handler(name: &str) -> bool {
    name.contains("remote")
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

impl Node {
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// The cluster autoscaler only taints a node that it is about to remove.
    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
            || self.spec.taints.iter().any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler")
    }

    /// How many peer pods it offers.
    pub fn capacity(&self) -> u32 {
        let quantity = self.status.capacity.get(VM_RESOURCE).and_then(|it| it.parse().ok());
        quantity.map_or(0, Quantity::count)
    }

    /// Whether its container runtime reports handlers, and Kata's remote one is not among them.
    pub fn lacks_handler(&self) -> bool {
        let handlers = &self.status.runtime_handlers;
        !handlers.is_empty() && !handlers.iter().any(|it| is_remote_handler(&it.name))
    }

    /// Whether Kubernetes says that it is not ready, and has for at least `time`.
    pub fn has_been_down_for(&self, time: Duration) -> bool {
        self.condition("Ready").is_some_and(|ready| {
            let since = ready.last_transition_time.unwrap_or_default();
            let down = Duration::try_from(Timestamp::now().duration_since(since));
            ready.status != "True" && down.is_ok_and(|down| down >= time)
        })
    }
}
