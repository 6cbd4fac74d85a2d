//! The layers that a peer pod passes, and what shows that it has passed or failed each. No I/O.

use std::time::Duration;

use serde_json::Value;

use crate::cluster::Sighting;

pub const PORT: u16 = 8080;
const REACHED: &str = "reached the Service";
const TRYING: &str = "cannot reach the Service";

/// The container's command. The Service `kubernetes` is in every cluster, and needs no DNS.
pub fn script() -> String {
    format!(
        "httpd -p {PORT} -h /tmp || exit; \
         until nc -w 5 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null; \
         do echo {TRYING}; sleep 1; done; echo {REACHED}; exec sleep 86400"
    )
}

#[derive(Debug)]
pub enum State {
    Passed(String),
    Failed(String),
    /// With the cause, should it never pass.
    Waiting(String),
}

pub struct Layer {
    pub name: &'static str,
    pub limit: Duration,
    rule: fn(&Sighting) -> State,
}

pub const fn layer(name: &'static str, seconds: u64, rule: fn(&Sighting) -> State) -> Layer {
    Layer { name, limit: Duration::from_secs(seconds), rule }
}

pub const LAYERS: [Layer; 7] = [
    layer("Scheduler", 600, scheduler),
    layer("Kata", 120, kata),
    layer("VM", 360, vm),
    layer("Agent", 120, agent),
    layer("Image", 300, image),
    layer("Tunnel", 60, tunnel),
    layer("Service", 60, service),
];
pub const DELETION: Layer = layer("Delete", 120, deletion);

impl Layer {
    pub fn judge(&self, seen: &Sighting) -> State {
        match (self.rule)(seen) {
            State::Waiting(_) if seen.pod.is_null() => State::Failed("the pod was deleted".into()),
            State::Waiting(_)
                if self.name != DELETION.name && status(seen)["phase"] == "Failed" =>
            {
                let ended = &status(seen)["containerStatuses"][0]["state"]["terminated"];
                let cause = event(seen, "PeerPodVMLost").map(String::from);
                let cause = cause.or(explained(status(seen))).or(explained(ended));
                State::Failed(format!("the pod has ended: {}", cause.unwrap_or_default()))
            }
            state => state,
        }
    }
}

fn status(seen: &Sighting) -> &Value {
    &seen.pod["status"]
}

fn condition<'a>(seen: &'a Sighting, kind: &str) -> Option<&'a Value> {
    status(seen)["conditions"].as_array()?.iter().find(|it| it["type"] == kind)
}

fn holds(seen: &Sighting, kind: &str) -> bool {
    condition(seen, kind).is_some_and(|it| it["status"] == "True")
}

fn messages<'a>(seen: &'a Sighting, reason: &str) -> impl DoubleEndedIterator<Item = &'a str> {
    let events = seen.events.iter().filter(move |it| it.reason.as_deref() == Some(reason));
    events.filter_map(|it| it.message.as_deref())
}

/// The latest message with this reason.
fn event<'a>(seen: &'a Sighting, reason: &str) -> Option<&'a str> {
    messages(seen, reason).next_back()
}

/// A state's reason, with its message if it has one.
fn explained(state: &Value) -> Option<String> {
    let reason = state["reason"].as_str()?;
    Some(state["message"].as_str().map_or(reason.into(), |message| format!("{reason}: {message}")))
}

fn has_sandbox(seen: &Sighting) -> bool {
    holds(seen, "PodReadyToStartContainers") || status(seen)["podIP"].is_string()
}

fn scheduler(seen: &Sighting) -> State {
    if let Some(node) = seen.pod["spec"]["nodeName"].as_str() {
        return State::Passed(format!("on {node}"));
    }
    let Some(why) = condition(seen, "PodScheduled").and_then(explained) else {
        return State::Waiting("no scheduler has looked at the pod".into());
    };
    let why = format!("{why}; `peerpod-azure status` says which nodes take peer pods");
    // The cluster autoscaler looks every 10 s, and then says whether a node is coming.
    let since = condition(seen, "PodScheduled").and_then(|it| it["lastTransitionTime"].as_str());
    let since = since.and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let is_recent =
        since.is_some_and(|it| jiff::Timestamp::now().duration_since(it).as_secs() < 30);
    match is_recent || event(seen, "TriggeredScaleUp").is_some() {
        true => State::Waiting(why),
        false => State::Failed(why),
    }
}

fn kata(seen: &Sighting) -> State {
    let is_ours = |reason: &str| reason.starts_with("PeerPod");
    if has_sandbox(seen) || seen.events.iter().any(|it| it.reason.as_deref().is_some_and(is_ours)) {
        return State::Passed("kubelet, containerd and the shim have called the daemon".into());
    }
    match event(seen, "FailedCreatePodSandBox") {
        Some(why) => State::Failed(format!(
            "{why}; the daemon has not heard of the pod, so check Kata's remote shim, the nydus \
             snapshotter and the CNI on that node"
        )),
        None => State::Waiting("kubelet has not asked for a sandbox".into()),
    }
}

fn vm(seen: &Sighting) -> State {
    match (event(seen, "PeerPodVMReady"), event(seen, "PeerPodVMFailed")) {
        (Some(ready), _) => State::Passed(ready.into()),
        (None, Some(why)) => State::Failed(why.into()),
        // The daemon may lack the right to make events.
        _ if has_sandbox(seen) => State::Passed("the pod has a sandbox".into()),
        _ => State::Waiting(event(seen, "PeerPodVMWaiting").unwrap_or("it has no VM").into()),
    }
}

fn agent(seen: &Sighting) -> State {
    if has_sandbox(seen) || event(seen, "Created").is_some() {
        return State::Passed("it has made the sandbox in the VM".into());
    }
    match event(seen, "PeerPodVMFailed").or(event(seen, "FailedCreatePodSandBox")) {
        Some(why) => State::Failed(format!(
            "{why}; check that Kata's version and values suit the pod VM image and its policy"
        )),
        None => State::Waiting("the VM answers, and kubelet has no sandbox".into()),
    }
}

fn image(seen: &Sighting) -> State {
    let state = &status(seen)["containerStatuses"][0]["state"];
    if state["running"].is_object() {
        return State::Passed("the VM has pulled it, and its container runs".into());
    }
    // Kubelet follows the event that has the cause with terse ones, such as "Error: ErrImagePull".
    match messages(seen, "Failed").max_by_key(|message| message.len()) {
        Some(why) => State::Failed(format!(
            "{why}; both the node and the VM must reach the image's registry, or give --image"
        )),
        None => {
            State::Waiting("the container has not started; can the VM reach the registry?".into())
        }
    }
}

fn tunnel(seen: &Sighting) -> State {
    if holds(seen, "Ready") {
        return State::Passed("kubelet's probe has reached the pod".into());
    }
    let why = event(seen, "Unhealthy").unwrap_or("the pod is not ready");
    State::Waiting(format!("{why}; VXLAN_PORT must be open between the node and the VM, both ways"))
}

fn service(seen: &Sighting) -> State {
    if seen.log.contains(REACHED) {
        return State::Passed("the pod has reached the Service kubernetes".into());
    }
    State::Waiting(match seen.log.contains(TRYING) {
        true => "the pod cannot reach the Service kubernetes; check the namespace's \
                 NetworkPolicies, and that Cilium has socketLB.hostNamespaceOnly"
            .into(),
        false => "the pod's log is empty, or you may not read it".into(),
    })
}

fn deletion(seen: &Sighting) -> State {
    match seen.pod.is_null() {
        true => State::Passed("the pod is gone, and the daemon deletes its VM".into()),
        false => State::Waiting("the pod is still there".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The first layer that the pod has not passed, and its state. Each event's message is its reason.
    fn stops_at(status: Value, reasons: &[&str], log: &str) -> String {
        let event = |it| json!({"metadata": {}, "involvedObject": {}, "reason": it, "message": it});
        let events = serde_json::from_value(reasons.iter().map(event).collect()).unwrap();
        let node = status["conditions"][0]["type"].ne("PodScheduled").then_some("node-1");
        let pod = json!({"spec": {"nodeName": node}, "status": status});
        let seen = Sighting { pod, events, log: log.into() };
        let mut states = LAYERS.iter().map(|layer| (layer.name, layer.judge(&seen)));
        let stop = states.find(|(_, state)| !matches!(state, State::Passed(_)));
        stop.map_or("none".into(), |(name, state)| format!("{name} {state:?}"))
    }

    #[test]
    fn a_failure_is_laid_at_the_layer_where_it_arose() {
        const SANDBOX: &str = "FailedCreatePodSandBox";
        let unscheduled = json!({"conditions": [{"type": "PodScheduled", "reason": "Full"}]});
        let rejected = json!({"phase": "Failed", "reason": "OutOfcpu"});
        let running = json!({"podIP": "a", "containerStatuses": [{"state": {"running": {}}}]});
        let mut ready = running.clone();
        ready["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        let none = json!({});
        for (status, reasons, log, expected) in [
            (&unscheduled, &[][..], "", "Scheduler Failed(\"Full"),
            (&unscheduled, &["TriggeredScaleUp"], "", "Scheduler Waiting"),
            (&none, &[], "", "Kata Waiting"),
            (&rejected, &[], "", "Kata Failed(\"the pod has ended: OutOfcpu"),
            (&none, &[SANDBOX], "", "Kata Failed"),
            (&none, &["PeerPodVMRequested"], "", "VM Waiting"),
            (&none, &[SANDBOX, "PeerPodVMFailed"], "", "VM Failed(\"PeerPodVMFailed"),
            (&none, &["PeerPodVMReady", SANDBOX], "", "Agent Failed"),
            (&json!({"podIP": "a"}), &["PeerPodVMReady", "Failed"], "", "Image Failed"),
            (&running, &["Unhealthy"], "", "Tunnel Waiting(\"Unhealthy"),
            (&ready, &[], TRYING, "Service Waiting(\"the pod cannot reach"),
            (&ready, &[SANDBOX], REACHED, "none"),
        ] {
            let found = stops_at(status.clone(), reasons, log);
            assert!(found.starts_with(expected), "{found}, and not {expected}");
        }
    }
}
