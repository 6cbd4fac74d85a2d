//! Rules about a pod's volumes. A VM shares no file system with its node, so the shim copies into
//! the VM's memory every volume that is not a disk of the VM.

use super::facts::Facts;
use super::finding::{Objection, named, objection};

/// The kinds whose content is the pod's own, or that no container can write to.
const WORKING_KINDS: [&str; 6] =
    ["emptyDir", "configMap", "secret", "projected", "downwardAPI", "image"];

pub fn copied(pod: &Facts) -> Option<Objection> {
    let storage = &pod.storage;
    let writable = pod.spec()?.mounts().filter(|(_, mount, volume)| {
        !mount.read_only && !volume.source.values().any(|source| source.read_only)
    });
    let copied = writable.map(|(.., volume)| volume).filter(|volume| {
        !WORKING_KINDS.contains(&volume.kind()) && !storage.direct.contains(&volume.name)
    });
    let volumes = named(copied.map(|volume| match storage.undecided.get(&volume.name) {
        Some(claim) => format!("{} (the claim {claim}, unless it is a direct volume)", volume.name),
        None => format!("{} ({})", volume.name, volume.kind()),
    }))?;
    objection(
        format!(
            "the VM would get a copy of the volume {volumes} in its memory, and every write to \
             that would be lost"
        ),
        "mount it with `readOnly: true`, or use an emptyDir for scratch data and a direct volume \
         for data that must last",
    )
}

pub fn encrypted(pod: &Facts) -> Option<Objection> {
    let volumes = named(&pod.storage.encrypted)?;
    objection(
        format!(
            "the direct volume {volumes} has encrypt-type, and the pod VM image formats such a \
             disk again in each new VM"
        ),
        "use a volume without encrypt-type",
    )
}
