//! Writes to a new disk in one pod's VM, grows it, and reads it in the next. It needs only a kubeconfig.
//!
//! So it asks what only Azure can answer: whether the guest finds the disk by its controller, whether
//! a new disk reads as zeros, and whether the size takes this kind of disk and lets it grow attached.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::layers::{LAYERS, Layer, State};
use super::pod::{self, Plan, pass, report, wait};
use super::volume_rules::{self as rules, FIRST_GIB, GROWN_GIB, MOUNT, MOUNT_PATH, READ, WRITE};
use super::{Failed, Progress};
use crate::cluster::{Cluster, TrialClaim};

/// For each thing that the controller does to the disk.
const DISK_LIMIT: Duration = Duration::from_secs(300);

struct Test<'a, P> {
    cluster: &'a Cluster,
    plan: &'a Plan<'a>,
    runtime_class: String,
    storage_class: &'a str,
    claim: TrialClaim,
    progress: &'a mut P,
    interrupted: &'a CancellationToken,
}

/// However it ends, `interrupted` too, the pods and the claim are deleted.
pub async fn run(
    cluster: &Cluster,
    plan: &Plan<'_>,
    storage_class: &str,
    progress: &mut impl Progress,
    interrupted: &CancellationToken,
) -> anyhow::Result<()> {
    let name = format!("peerpod-selftest-{:.8}", uuid::Uuid::new_v4().simple().to_string());
    let claim = cluster.trial_claim(plan.namespace, &name)?;
    let runtime_class = report(progress, "Kata", pod::runtime_class(cluster).await)?;

    let made = claim.request(storage_class, FIRST_GIB).await;
    // An answer may have been lost.
    let may_exist = made.as_ref().err().is_none_or(|error| error.is_transient());
    let mut test =
        Test { cluster, plan, runtime_class, storage_class, claim, progress, interrupted };
    let used = match made {
        Ok(()) => test.use_claim().await,
        Err(error) => report(test.progress, "Kubernetes", Err(error.to_string())),
    };
    let deleted = if may_exist { test.delete_claim().await } else { Ok(()) };
    Ok(used.and(deleted)?)
}

impl<P: Progress> Test<'_, P> {
    async fn use_claim(&mut self) -> Result<(), Failed> {
        let TrialClaim { namespace, name, .. } = &self.claim;
        let class = self.storage_class;
        self.progress.done("Kubernetes", format_args!("the claim {namespace}/{name}, of {class}"));
        let bound = wait(DISK_LIMIT, async || Ok(rules::bound(&self.claim.look().await?)));
        let bound = self.unless_interrupted(bound).await;
        self.end("Claim", bound)?;

        self.with_pod("writer", rules::write_script(), &WRITE, Self::grow).await?;
        self.with_pod("reader", rules::read_script(), &READ, async |_| Ok(())).await
    }

    /// Runs a pod until it has passed `last`, does `meanwhile`, and deletes the pod.
    async fn with_pod(
        &mut self,
        role: &str,
        script: String,
        last: &Layer,
        meanwhile: impl AsyncFnOnce(&mut Self) -> Result<(), Failed>,
    ) -> Result<(), Failed> {
        let pod =
            self.cluster.trial_pod(self.plan.namespace, &format!("{}-{role}", self.claim.name));
        let pod = report(self.progress, "Kubernetes", pod.map_err(|error| error.to_string()))?;
        let created = pod.create(self.manifest(script)).await;
        let may_exist = created.as_ref().err().is_none_or(|error| error.is_transient());
        let life = async {
            report(self.progress, "Kubernetes", created.map_err(|error| error.to_string()))?;
            let [scheduler, kata, vm, agent, image, ..] = &LAYERS;
            for layer in [scheduler, &MOUNT, kata, vm, agent, image, last] {
                let outcome = self.unless_interrupted(pass(&pod, layer)).await;
                match [vm.name, last.name].contains(&layer.name) {
                    true => self.end(layer.name, outcome)?,
                    false => drop(report(self.progress, layer.name, outcome)?),
                }
            }
            meanwhile(self).await
        };
        let lived = life.await;
        let deleted = if may_exist { pod::delete(&pod, self.progress).await } else { Ok(()) };
        lived.and(deleted)
    }

    async fn grow(&mut self) -> Result<(), Failed> {
        let grown = async {
            let asked = self.claim.request(self.storage_class, GROWN_GIB).await;
            asked.map_err(|error| error.to_string())?;
            wait(DISK_LIMIT, async || Ok(rules::grown(&self.claim.look().await?))).await
        };
        let grown = self.unless_interrupted(grown).await;
        self.end("Grow", grown)
    }

    async fn delete_claim(&mut self) -> Result<(), Failed> {
        let TrialClaim { namespace, name, .. } = &self.claim;
        let seen = self.claim.look().await.map(|seen| seen.claim).unwrap_or_default();
        let deleted = async {
            self.claim.delete().await.map_err(|error| {
                format!("{error}; its disk may be left: `kubectl -n {namespace} delete pvc {name}`")
            })?;
            let Some(volume) = seen["spec"]["volumeName"].as_str() else {
                return Ok("the claim is deleted".to_owned());
            };
            let released = async || match self.cluster.persistent_volume(volume).await {
                Err(error) if error.is_forbidden() => Ok(State::Passed(format!(
                    "the claim is deleted; you may not see if {volume} is"
                ))),
                found => Ok(rules::released(volume, found?.as_ref())),
            };
            wait(DISK_LIMIT, released).await
        };
        let deleted = deleted.await;
        self.end("Nothing left", deleted)
    }

    async fn unless_interrupted(
        &self,
        step: impl Future<Output = Result<String, String>>,
    ) -> Result<String, String> {
        let outcome = self.interrupted.run_until_cancelled(step).await;
        outcome.unwrap_or_else(|| Err("interrupted".to_owned()))
    }

    fn end(&mut self, step: &'static str, outcome: Result<String, String>) -> Result<(), Failed> {
        let seen = report(self.progress, step, outcome)?;
        self.progress.done(step, seen);
        Ok(())
    }

    fn manifest(&self, script: String) -> Value {
        let mut pod = pod::manifest(self.plan, &self.runtime_class);
        let spec = &mut pod["spec"];
        spec["securityContext"] = json!({"fsGroup": 65534});
        spec["volumes"] =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": self.claim.name}}]);
        let container = &mut spec["containers"][0];
        container["command"] = json!(["sh", "-c", script]);
        container["volumeMounts"] = json!([{"name": "data", "mountPath": MOUNT_PATH}]);
        container["readinessProbe"] = Value::Null;
        crate::json::strip_nulls(&mut pod);
        pod
    }
}
