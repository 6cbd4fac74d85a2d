//! The registry credentials of a pod and of its service account, as the guest's `auth.json`.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use k8s_openapi::ByteString;
use serde::Deserialize;
use tracing::warn;

use super::api::Error;
use super::docker_config::Credentials;
use super::pod::Reference;
use super::{Cluster, Event, Pod};
use crate::secret::Secret;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServiceAccount {
    #[serde(default)]
    image_pull_secrets: Vec<Reference>,
}

#[derive(Deserialize)]
struct SecretObject {
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

impl Cluster {
    /// The pod's `auth.json`, of at most `max_bytes`. Whatever is left out gets an event.
    pub async fn pull_secrets(&self, pod: &Pod, max_bytes: usize) -> Option<Secret> {
        let complain = |message: String| {
            warn!("{message}");
            self.event(pod, Event::Warning, message);
        };

        let mut names = self.account_secrets(pod).await.unwrap_or_else(|error| {
            let account = &pod.service_account;
            complain(format!(
                "left out the pull secrets of the service account {account}: {error}"
            ));
            Vec::new()
        });
        // Later entries win. Admission copies the account's list to a pod that has none.
        names.retain(|name| !pod.pull_secrets.contains(name));
        names.extend_from_slice(&pod.pull_secrets);

        let secrets = join_all(names.iter().map(|name| self.secret(pod, name))).await;
        let mut credentials = Credentials::default();
        for (name, secret) in names.iter().zip(secrets) {
            match secret {
                Ok(SecretObject { data }) => {
                    for problem in credentials.add(&data) {
                        complain(format!("the pull secret {name} {problem}"));
                    }
                }
                Err(error) => complain(format!("left out the pull secret {name}: {error}")),
            }
        }

        let (auth_json, left_out) = credentials.into_auth_json(&pod.images, max_bytes);
        if !left_out.is_empty() {
            complain(format!(
                "the pull secrets exceed the {max_bytes} bytes that a pod VM takes; name fewer. \
                 Left out: {}",
                left_out.join(", ")
            ));
        }
        auth_json
    }

    async fn account_secrets(&self, pod: &Pod) -> Result<Vec<String>, Error> {
        let accounts = pod.neighbours("serviceaccounts")?;
        let account: ServiceAccount = self.api.get(&accounts.name(&pod.service_account)?).await?;
        Ok(Reference::names(account.image_pull_secrets))
    }

    async fn secret(&self, pod: &Pod, name: &str) -> Result<SecretObject, Error> {
        self.api.get(&pod.neighbours("secrets")?.name(name)?).await
    }
}
