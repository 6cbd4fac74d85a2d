//! Rules about what a pod asks of its node. None of the node is in the VM.

use std::path::Path;

use crate::admission::annotations::{GPU_RESOURCE, GPUS};
use crate::admission::facts::Facts;
use crate::admission::finding::{Objection, named, objection};
use crate::pod::{PodVolume, Source, VM_RESOURCE};

const WORKING_RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", VM_RESOURCE];
/// CSI drivers whose volume is a directory with a socket in it.
const SOCKET_DRIVERS: [&str; 2] = ["csi.spiffe.io", "k8s.csi.datadoghq.com"];
const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

pub fn host_namespace(pod: &Facts) -> Option<Objection> {
    let spec = pod.spec()?;
    let fields = [
        ("hostNetwork", spec.host_network),
        ("hostPID", spec.host_pid),
        ("hostIPC", spec.host_ipc),
    ];
    let fields = named(fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)))?;
    objection(
        format!("the pod has {fields}, and a VM shares no namespace with its node"),
        "remove that, or run this pod on the node",
    )
}

pub fn node_device(pod: &Facts) -> Option<Objection> {
    let spec = pod.spec()?;
    // Only the annotation gives a container the VM's GPUs.
    let has_vm_gpus = pod.passed.amount(GPUS) > 0;
    let lists = spec.all_containers().map(|it| &it.resources).chain([&spec.resources]);
    let resources = lists.flat_map(|it| it.requests.iter().chain(&it.limits));
    let resources = resources.filter(|(name, amount)| {
        let works =
            WORKING_RESOURCES.contains(&name.as_str()) || *name == GPU_RESOURCE && has_vm_gpus;
        !works && !amount.is_zero()
    });
    let special_files = spec.mounts().map(|(.., volume)| volume).filter(|it| is_special_file(it));
    let special_files = special_files.map(|it| format!("the socket or device {}", it.name));
    let devices = named(
        (resources.map(|(name, _)| name.clone()))
            .chain(spec.resource_claims.iter().map(|it| format!("the resource claim {}", it.name)))
            .chain(special_files),
    )?;
    objection(
        format!("the pod asks its node for {devices}, which its VM would not get"),
        format!(
            "remove that, or run this pod on the node. For a VM with GPUs, set the annotation {GPUS}"
        ),
    )
}

/// The shim leaves those out of its copy. A `hostPath` seldom has a type, so its path counts too.
fn is_special_file(volume: &PodVolume) -> bool {
    volume.settings().is_some_and(|Source { r#type, path, driver, .. }| match volume.kind() {
        "hostPath" => {
            ["Socket", "CharDevice", "BlockDevice"].contains(&r#type.as_str())
                || Path::new(path).starts_with("/dev")
                || Path::new(path).extension().is_some_and(|it| it == "sock" || it == "socket")
        }
        _ => SOCKET_DRIVERS.contains(&driver.as_str()),
    })
}

/// `RuntimeDefault` shields the node's kernel, as the VM does. A pod's own profile may do more. No
/// guest has AppArmor, and seccomp depends on a setting of the shim's that the daemon cannot see.
pub fn security_profile(pod: &Facts) -> Option<Objection> {
    let manifest = pod.manifest.as_ref()?;
    let contexts = manifest.spec.all_containers().map(|it| &it.security_context);
    let profiles = (contexts.chain([&manifest.spec.security_context]))
        .flat_map(|it| [("seccomp", &it.seccomp_profile), ("AppArmor", &it.app_armor_profile)])
        .filter_map(|(kind, profile)| (profile.r#type == "Localhost").then_some(kind));
    let annotated = manifest.metadata.annotations.iter().filter_map(|(key, value)| {
        (key.starts_with(APP_ARMOR_ANNOTATION) && value.starts_with("localhost/"))
            .then_some("AppArmor")
    });
    let kinds = named(profiles.chain(annotated))?;
    objection(
        format!("the pod has a Localhost profile for {kinds}, which its VM may not enforce"),
        "use RuntimeDefault, or run this pod on the node",
    )
}
