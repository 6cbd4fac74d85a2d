//! What shows that `selftest --volume` has passed or failed each of its own steps. No I/O.

use k8s_openapi::api::core::v1::Event;
use serde_json::Value;

use super::layers::{Layer, State, layer};
use crate::cluster::{ClaimSighting, Sighting};

pub const FIRST_GIB: u32 = 1;
pub const GROWN_GIB: u32 = 2;
pub const MOUNT_PATH: &str = "/data";

/// A script's last line is one of these. After the first come the file system's KiB.
const DONE: &str = "done:";
const FAILED: &str = "failed";

pub const MOUNT: Layer = layer("Mount", 120, mount);
pub const WRITE: Layer = layer("Write", 60, write);
pub const READ: Layer = layer("Read", 60, read);

pub fn write_script() -> String {
    script("head -c 8388608 /dev/urandom >random && sha256sum random >sum && sync")
}

pub fn read_script() -> String {
    script("sha256sum -c sum")
}

/// The container stays, since only a running pod's log is read.
fn script(work: &str) -> String {
    format!(
        "if cd {MOUNT_PATH} && {work}; then echo {DONE} $(($(stat -f -c '%b * %S' .) / 1024)); \
         else echo {FAILED}; fi; exec sleep 86400"
    )
}

/// The latest message with this reason.
fn event<'a>(events: &'a [Event], reason: &str) -> Option<&'a str> {
    events.iter().rfind(|it| it.reason.as_deref() == Some(reason))?.message.as_deref()
}

pub fn bound(ClaimSighting { claim, events }: &ClaimSighting) -> State {
    if let Some(volume) = claim["spec"]["volumeName"].as_str() {
        return State::Passed(format!("it has the disk {volume}, of {FIRST_GIB} GiB"));
    }
    match (event(events, "ProvisioningFailed"), event(events, "WaitForFirstConsumer")) {
        (Some(why), _) => State::Failed(format!("{why}; check the chart's `volumes`")),
        (None, Some(_)) => State::Passed("its class makes the disk once a pod has a node".into()),
        (None, None) => State::Waiting(
            "the claim has no disk; check the pod of the Deployment peerpod-azure-volumes".into(),
        ),
    }
}

pub fn grown(ClaimSighting { claim, events }: &ClaimSighting) -> State {
    let status = &claim["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    // Kubelet may have taken it up already.
    let stage = status["allocatedResourceStatuses"]["storage"].as_str().unwrap_or_default();
    if conditions.any(|it| it["type"] == "FileSystemResizePending") || stage.starts_with("Node") {
        return State::Passed(format!("Azure has grown the attached disk to {GROWN_GIB} GiB"));
    }
    match event(events, "VolumeResizeFailed") {
        Some(why) => State::Failed(why.into()),
        None => State::Waiting("the disk has not grown; check the controller's resizer".into()),
    }
}

/// `volume` is the PersistentVolume of the deleted claim, unless that is gone.
pub fn released(name: &str, volume: Option<&Value>) -> State {
    match volume {
        None => State::Passed("the claim, its volume and its disk are gone".into()),
        Some(volume) if volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain" => {
            State::Passed(format!(
                "but for the volume and the disk {name}, which its class retains"
            ))
        }
        Some(_) => State::Waiting(format!("the disk is still there: `kubectl describe pv {name}`")),
    }
}

/// Kubelet asks for no sandbox until the daemon has published the volume.
fn mount(seen: &Sighting) -> State {
    let mut reasons = seen.events.iter().filter_map(|it| it.reason.as_deref());
    if reasons.any(|it| it.starts_with("PeerPod") || it == "FailedCreatePodSandBox")
        || seen.pod["status"]["podIP"].is_string()
    {
        return State::Passed(String::new());
    }
    // A try fails for a moment while the daemon restarts.
    State::Waiting(match event(&seen.events, "FailedMount") {
        Some(why) => format!("{why}; check the chart's volumes.kubeletDir"),
        None => "kubelet has not asked for a sandbox".into(),
    })
}

fn write(seen: &Sighting) -> State {
    file_system(seen, FIRST_GIB, "the VM has found and formatted the disk, and a user wrote 8 MiB")
}

fn read(seen: &Sighting) -> State {
    file_system(seen, GROWN_GIB, "another VM has read the same, and has grown the file system")
}

/// A file system of another size is not the disk's, or has not grown with it.
fn file_system(seen: &Sighting, gib: u32, passed: &str) -> State {
    let last = seen.log.lines().last().unwrap_or_default();
    let whole = u64::from(gib) << 20;
    match last.strip_prefix(DONE).map(|kib| kib.trim().parse::<u64>().unwrap_or(0)) {
        Some(kib) if (whole * 3 / 4..=whole).contains(&kib) => State::Passed(passed.into()),
        Some(kib) => State::Failed(format!("{MOUNT_PATH} has {} MiB, not {gib} GiB", kib >> 10)),
        None if last == FAILED => State::Failed(format!("the pod says: {}", seen.log.trim())),
        None => State::Waiting("the pod has not finished, or you may not read its log".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each event's message is its reason.
    fn events(reasons: &[&str]) -> Vec<Event> {
        let event = |it| json!({"metadata": {}, "involvedObject": {}, "reason": it, "message": it});
        serde_json::from_value(reasons.iter().map(event).collect()).unwrap()
    }

    #[track_caller]
    fn assert_state(state: State, expected: &str) {
        assert!(format!("{state:?}").starts_with(expected), "{state:?}, and not {expected}");
    }

    #[test]
    fn a_pod_passes_only_with_its_work_done_on_a_file_system_of_the_disks_size() {
        for (log, expected) in [
            ("", "Waiting"),
            ("random: OK\n", "Waiting"),
            ("random: OK\ndone: 2031440\n", "Passed"),
            ("random: OK\ndone: 996780\n", "Failed(\"/data has 973 MiB"),
            ("random: OK\ndone: 4000000\n", "Failed"),
            ("random: FAILED\nfailed\n", "Failed(\"the pod says: random: FAILED"),
        ] {
            assert_state(read(&Sighting { log: log.into(), ..Sighting::default() }), expected);
        }
    }

    #[test]
    fn a_failure_that_has_passed_does_not_count() {
        let claim = |claim, reasons| ClaimSighting { claim, events: events(reasons) };
        let (has_volume, failed) = (json!({"spec": {"volumeName": "v"}}), &["ProvisioningFailed"]);
        assert_state(bound(&claim(json!({}), &[])), "Waiting");
        assert_state(bound(&claim(json!({}), failed)), "Failed(\"ProvisioningFailed");
        assert_state(bound(&claim(has_volume, failed)), "Passed");

        let pending = json!({"status": {"conditions": [{"type": "FileSystemResizePending"}]}});
        assert_state(grown(&claim(json!({}), &["VolumeResizeFailed"])), "Failed");
        assert_state(grown(&claim(pending, &["VolumeResizeFailed"])), "Passed");

        let pod = |reasons| Sighting { events: events(reasons), ..Sighting::default() };
        assert_state(mount(&pod(&["FailedMount"])), "Waiting(\"FailedMount");
        assert_state(mount(&pod(&["FailedMount", "PeerPodVMRequested"])), "Passed");
    }
}
