//! Rules about Kata's annotations: whether they make sense, and whether they reach the VM.

use crate::admission::annotations::{
    AMOUNTS, GPU_MODEL, GPUS, HYPERVISOR, IMAGE, INITDATA, MOVED_CPU, MOVED_MEMORY, TEXTS, amount,
};
use crate::admission::facts::Facts;
use crate::admission::finding::{Objection, named, objection};
use crate::azure::Image;
use crate::pod::Quantity;
use crate::printable::shorten;

const AGENT: &str = "io.katacontainers.config.agent.";
/// The shim sends these to the agent in calls. The others go on a kernel's command line.
const WORKING_AGENT_SETTINGS: [&str; 2] = ["policy", "kernel_modules"];
/// With the values of Kata's remote configuration, which leave the pod's namespace to the tunnel.
const NETWORK_SETTINGS: [(&str, &str); 2] = [
    ("io.katacontainers.config.runtime.internetworking_model", "none"),
    ("io.katacontainers.config.runtime.disable_new_netns", "true"),
];

pub fn invalid(pod: &Facts) -> Option<Objection> {
    let amounts = AMOUNTS.into_iter().filter_map(|key| {
        let text = pod.passed.text(key).filter(|text| amount(text).is_none())?;
        Some(format!("{key} is {:?}, and must be a number of 0 or more", shorten(text, 40)))
    });
    let moved = [MOVED_CPU, MOVED_MEMORY].into_iter().filter_map(|key| {
        Some(format!("{key}: {}", pod.annotation(key)?.parse::<Quantity>().err()?))
    });
    let image = pod.passed.text(IMAGE).and_then(|id| id.parse::<Image>().err());
    let has_gpus = pod.passed.amount(GPUS) > 0 || pod.annotation(GPUS).is_some_and(|n| n != "0");
    let model = pod.annotation(GPU_MODEL).filter(|_| !has_gpus);
    let network = NETWORK_SETTINGS
        .into_iter()
        .filter(|(key, needed)| pod.annotation(key).is_some_and(|own| own != *needed));
    let faults = (amounts.chain(moved))
        .chain(image.map(|error| format!("{IMAGE}: {error}")))
        .chain(
            network.map(|(key, _)| format!("{key} would have the shim change the pod's network")),
        )
        .chain(model.map(|_| format!("{GPU_MODEL} gives the pod no GPU without {GPUS}")));
    let faults = Some(Vec::from_iter(faults)).filter(|all| !all.is_empty())?;
    objection(format!("the annotation {}", faults.join(", and ")), "correct it, or remove it")
}

/// The daemon does not take these from the Pod itself: the shim's `enable_annotations` is a guard.
pub fn dropped(pod: &Facts) -> Option<Objection> {
    let is_dropped = |key: &&String| match pod.annotation(key) {
        None => false,
        Some(own) if TEXTS.contains(&key.as_str()) => pod.passed.text(key) != Some(own),
        Some(own) if AMOUNTS.contains(&key.as_str()) => {
            amount(own).is_some_and(|own| pod.passed.amount(key) < own)
        }
        Some(_) => key.starts_with(HYPERVISOR) && !INITDATA.contains(&key.as_str()),
    };
    let keys = named(pod.manifest.as_ref()?.metadata.annotations.keys().filter(is_dropped))?;
    objection(
        format!("the annotation {keys} does not reach the pod's VM"),
        "a VM takes only machine_type, image, cc_init_data, default_vcpus, default_memory, \
         default_gpus and default_gpu_model, and those only if containerd's pod_annotations and the \
         shim's enable_annotations pass them on",
    )
}

pub fn ignored(pod: &Facts) -> Option<Objection> {
    let is_ignored = |key: &&String| {
        key.strip_prefix(AGENT).is_some_and(|name| !WORKING_AGENT_SETTINGS.contains(&name))
    };
    let keys = named(pod.manifest.as_ref()?.metadata.annotations.keys().filter(is_ignored))?;
    objection(
        format!("the annotation {keys} has no effect: the pod VM image configures its own agent"),
        "remove it",
    )
}
