//! Takes one real pod through the scheduler, kubelet, Kata and a VM. It needs only a kubeconfig.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::layers::{self, DELETION, LAYERS, Layer, State};
use super::{Failed, Progress};
use crate::cluster::{self, Cluster, TrialPod};
use crate::pod::VM_RESOURCE;
use crate::profile;

/// The chart's, which counts its pods by itself.
const RUNTIME_CLASS: &str = "peerpod";
const POLL: Duration = Duration::from_secs(1);
/// Kubelet's event about a failure can come before the daemon's, which says more.
const SETTLE: Duration = Duration::from_secs(3);
/// Should this process be killed, kubelet ends the pod and so its VM.
const LIFETIME_SECONDS: u32 = 1800;

pub struct Plan<'a> {
    pub namespace: Option<&'a str>,
    /// It needs busybox's `sh`, `httpd` and `nc`.
    pub image: &'a str,
    pub profile: Option<&'a str>,
}

/// However it ends, `interrupted` too, the pod is deleted.
pub async fn run(
    cluster: &Cluster,
    plan: &Plan<'_>,
    progress: &mut impl Progress,
    interrupted: &CancellationToken,
) -> anyhow::Result<()> {
    let name = format!("peerpod-selftest-{:.8}", uuid::Uuid::new_v4().simple().to_string());
    let pod = cluster.trial_pod(plan.namespace, &name)?;
    let class = runtime_class(cluster).await;
    let class = report(progress, "Kata", class)?;

    let created = pod.create(manifest(plan, &class)).await;
    // An answer may have been lost.
    let may_exist = created.as_ref().err().is_none_or(|error| error.is_transient());
    let life = async {
        report(progress, "Kubernetes", created.map_err(|error| error.to_string()))?;
        progress.done("Kubernetes", format_args!("{}/{name}, of the class {class}", pod.namespace));
        for layer in &LAYERS {
            let outcome = interrupted.run_until_cancelled(pass(&pod, layer)).await;
            let outcome = outcome.unwrap_or_else(|| Err("interrupted".to_owned()));
            let seen = report(progress, layer.name, outcome)?;
            progress.done(layer.name, seen);
        }
        Ok::<_, Failed>(())
    };
    let lived = life.await;
    let deleted = if may_exist { delete(&pod, progress).await } else { Ok(()) };
    Ok(lived.and(deleted)?)
}

pub(super) async fn delete(pod: &TrialPod, progress: &mut impl Progress) -> Result<(), Failed> {
    let gone = async {
        pod.delete().await.map_err(|error| error.to_string())?;
        pass(pod, &DELETION).await
    };
    let TrialPod { namespace, name, .. } = pod;
    let left =
        |why| format!("{why}; its VM may be left: `kubectl -n {namespace} delete pod {name}`");
    let seen = report(progress, DELETION.name, gone.await.map_err(left))?;
    progress.done(DELETION.name, seen);
    Ok(())
}

pub(super) fn report<T>(
    progress: &mut impl Progress,
    step: &'static str,
    outcome: Result<T, String>,
) -> Result<T, Failed> {
    outcome.map_err(|why| {
        progress.failed(step, &why);
        Failed(step, why)
    })
}

pub(super) async fn runtime_class(cluster: &Cluster) -> Result<String, String> {
    match cluster.remote_runtime_classes().await {
        Ok(names) if !names.iter().any(|name| name == RUNTIME_CLASS) => {
            let none = "no RuntimeClass has the handler kata-remote; install Kata and the chart";
            names.into_iter().next().ok_or_else(|| none.to_owned())
        }
        // Whoever may not list them may still use one, and the API server will say what is wrong.
        _ => Ok(RUNTIME_CLASS.to_owned()),
    }
}

/// Waits until the pod has passed `layer`, or cannot.
pub(super) async fn pass(pod: &TrialPod, layer: &Layer) -> Result<String, String> {
    wait(layer.limit, async || Ok(layer.judge(&pod.look().await?))).await
}

/// Looks until a step has passed, has failed, or has had its time.
pub(super) async fn wait(
    limit: Duration,
    look: impl AsyncFn() -> Result<State, cluster::Error>,
) -> Result<String, String> {
    let (began, mut failing_since) = (Instant::now(), None);
    loop {
        let state = match look().await {
            Ok(state) => state,
            Err(error) if error.is_transient() => State::Waiting(error.to_string()),
            Err(error) => return Err(error.to_string()),
        };
        match state {
            State::Passed(seen) => return Ok(seen),
            State::Failed(why) => {
                if failing_since.get_or_insert_with(Instant::now).elapsed() >= SETTLE {
                    return Err(why);
                }
            }
            State::Waiting(why) if began.elapsed() >= limit => {
                return Err(format!("after {limit:?}, {why}"));
            }
            State::Waiting(_) => failing_since = None,
        }
        sleep(POLL).await;
    }
}

/// It meets Pod Security's `restricted` level, and a quota that demands limits.
pub(super) fn manifest(plan: &Plan<'_>, class: &str) -> Value {
    let mut limits = json!({"cpu": "100m", "memory": "64Mi"});
    if class != RUNTIME_CLASS {
        limits[VM_RESOURCE] = 1.into();
    }
    let mut annotations = json!({});
    if let Some(name) = plan.profile {
        annotations[profile::ANNOTATION] = name.into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "labels": {"app.kubernetes.io/name": "peerpod-selftest"},
            "annotations": annotations,
        },
        "spec": {
            "runtimeClassName": class,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LIFETIME_SECONDS,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "containers": [{
                "name": "selftest",
                "image": plan.image,
                "command": ["sh", "-c", layers::script()],
                "resources": {"limits": limits},
                "readinessProbe": {"tcpSocket": {"port": layers::PORT}, "periodSeconds": 1},
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65534,
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        },
    })
}
