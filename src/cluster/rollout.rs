//! Why pods of our own DaemonSets are missing from their nodes.

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, ObjectMeta};
use serde::Deserialize;

use super::objects::view_of;
use super::{Cluster, Error};

#[derive(Clone, Debug, Deserialize)]
struct DaemonSet {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Counts,
}
view_of!(DaemonSet, apps::DaemonSet);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    observed_generation: i64,
    desired_number_scheduled: u32,
    current_number_scheduled: u32,
}

impl Cluster {
    /// For each DaemonSet that lacks pods, the API server's last refusal of one, as by Pod Security
    /// or a quota.
    pub(super) async fn refused_own_pods(&self) -> Result<Vec<String>, Error> {
        let mut refusals = Vec::new();
        for DaemonSet { metadata, status } in self.ours::<DaemonSet>().await? {
            let is_counted = status.observed_generation > 0;
            if is_counted && status.current_number_scheduled >= status.desired_number_scheduled {
                continue;
            }
            let [namespace, name, uid] =
                [metadata.namespace, metadata.name, metadata.uid].map(Option::unwrap_or_default);
            let fields = format!("involvedObject.uid={uid},reason=FailedCreate");
            let events = self.api.within::<Event>(&namespace)?;
            let events = events.select(ListParams::default().fields(&fields)).await?;
            let last = events.into_iter().max_by_key(|event| event.last_timestamp.clone());
            if let Some(message) = last.and_then(|event| event.message) {
                refusals.push(describe(&namespace, &name, &message));
            }
        }
        Ok(refusals)
    }
}

fn describe(namespace: &str, name: &str, message: &str) -> String {
    let refusal = format!("the DaemonSet {namespace}/{name} cannot make its pods: {message}");
    match message.contains("violates PodSecurity") {
        true => format!(
            "{refusal}; run `kubectl label namespace {namespace} --overwrite \
             pod-security.kubernetes.io/enforce=privileged`"
        ),
        false => refusal,
    }
}
