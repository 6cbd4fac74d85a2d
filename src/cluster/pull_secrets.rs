//! The registry credentials for a pod's images, as the guest's `auth.json`.
//!
//! Like kubelet, it reads only the Secrets that the Pod names. The API server copies a service
//! account's list into a new pod that has none.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;

use super::docker_config::{Credentials, Resolved};
use super::{Cluster, Error, Pod};
use crate::printable::one_line;
use crate::secret::Secret;

/// A pod's author can name any number of Secrets, of a megabyte each.
const MOST_SECRETS: usize = 32;
const AT_ONCE: usize = 4;

pub struct PullSecrets {
    pub auth_json: Option<Secret>,
    /// What was left out, and why.
    pub problems: Vec<String>,
}

impl Cluster {
    /// The pod's `auth.json`, of at most `max_bytes`. It fails only if a later try may find more.
    pub async fn pull_secrets(&self, pod: &Pod, max_bytes: usize) -> Result<PullSecrets, Error> {
        let mut problems = Vec::new();
        let mut complain = |message: String| problems.push(format!("{:.1000}", one_line(&message)));

        // Later entries win.
        let mut names = last_of_each(pod.pull_secrets.clone());
        let surplus = Vec::from_iter(names.drain(..names.len().saturating_sub(MOST_SECRETS)));
        if !surplus.is_empty() {
            complain(format!(
                "a pod may have {MOST_SECRETS} pull secrets; name fewer. Left out: {}",
                surplus.join(", ")
            ));
        }

        let read = |name: String| async move { (self.secret(pod, &name).await, name) };
        let mut secrets = stream::iter(names).map(read).buffered(AT_ONCE);
        let mut credentials = Credentials::default();
        let (mut absent, mut refused) = (Vec::new(), Vec::new());
        while let Some((secret, name)) = secrets.next().await {
            match secret.map(|secret| credentials.add(&name, &secret)) {
                Ok(Ok(())) => {}
                Ok(Err(problem)) => complain(format!("the pull secret {name} {problem}")),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) if error.is_not_found() => absent.push((name, error)),
                Err(error) => refused.push((name, error)),
            }
        }
        [absent, refused].iter().filter_map(|alike| unread(alike)).for_each(&mut complain);

        // At the limits this is work enough for other pods to notice.
        let images = pod.images.clone();
        let resolve = tokio::task::spawn_blocking(move || credentials.resolve(&images, max_bytes));
        let Resolved { auth_json, left_out, conflicts } = resolve.await.map_err(|error| {
            Error::NoAnswer { request: "the pull secrets".to_owned(), cause: error.to_string() }
        })?;
        for conflict in conflicts.iter().take(MOST_SECRETS) {
            complain(conflict.to_string());
        }
        if !left_out.is_empty() {
            complain(format!(
                "the pull secrets exceed the {max_bytes} bytes that a pod VM takes; name fewer. \
                 Left out: {}",
                left_out.join(", ")
            ));
        }
        Ok(PullSecrets { auth_json, problems })
    }

    async fn secret(&self, pod: &Pod, name: &str) -> Result<BTreeMap<String, ByteString>, Error> {
        let secret = self.api.within::<v1::Secret>(&pod.name.namespace)?.get(name).await?;
        Ok(secret.data.unwrap_or_default())
    }
}

/// One sentence for all that failed alike, since a pod's problems must fit in one event.
fn unread(alike: &[(String, Error)]) -> Option<String> {
    let ((first, error), rest) = alike.split_first()?;
    let rest = Vec::from_iter(rest.iter().map(|(name, _)| name.as_str())).join(", ");
    let likewise = if rest.is_empty() { rest } else { format!("; likewise {rest}") };
    Some(format!("left out the pull secret {first}: {error}{likewise}"))
}

/// Drops all but the last mention of each name.
fn last_of_each(mut names: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.reverse();
    names.retain(|name| seen.insert(name.clone()));
    names.reverse();
    names
}
