//! Rules about a pod's volumes. A VM shares no file system with its node, so the shim copies into
//! the VM's memory every volume that is not a disk of the VM.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use crate::admission::facts::Facts;
use crate::admission::finding::{Objection, named, objection};
use crate::guest::setup::has_ambiguous_items;

/// The kinds whose content is the pod's own, or that no container can write to.
const WORKING_KINDS: [&str; 6] =
    ["emptyDir", "configMap", "secret", "projected", "downwardAPI", "image"];

pub fn broken(pod: &Facts) -> Option<Objection> {
    let error = pod.storage.broken.as_ref()?;
    objection(error.to_string(), error.fix())
}

pub fn copied(pod: &Facts) -> Option<Objection> {
    let storage = &pod.storage;
    let writable = pod.spec()?.mounts().filter(|(_, mount, volume)| {
        !mount.read_only && !volume.settings().is_some_and(|it| it.read_only)
    });
    let copied = writable.map(|(.., volume)| volume).filter(|volume| {
        !WORKING_KINDS.contains(&volume.kind()) && !storage.direct.contains(&volume.name)
    });
    let volumes = named(copied.map(|volume| match storage.undecided.get(&volume.name) {
        Some(claim) => {
            format!("{} (the claim {claim}, unless it is a peer pod's disk)", volume.name)
        }
        None => format!("{} ({})", volume.name, volume.kind()),
    }))?;
    objection(
        format!(
            "the VM would get a copy of the volume {volumes} in its memory, and every write to \
             that would be lost"
        ),
        "mount it with `readOnly: true`, or use an emptyDir for scratch data and a claim of the \
         class peerpod-disk for data that must last",
    )
}

pub fn encrypted(pod: &Facts) -> Option<Objection> {
    let volumes = named(&pod.storage.encrypted)?;
    objection(
        format!(
            "the direct volume {volumes} has encrypt-type, and no pod VM image can encrypt a disk \
             so that the next VM can read it"
        ),
        "use a volume without encrypt-type",
    )
}

pub fn block(pod: &Facts) -> Option<Objection> {
    let devices = pod.spec()?.all_containers().flat_map(|it| &it.volume_devices);
    let volumes = named(devices.map(|it| &it.name))?;
    objection(
        format!("the volume {volumes} is under volumeDevices, and a VM gets no device of its node"),
        "mount a claim of the class peerpod-disk with `volumeMode: Filesystem`",
    )
}

/// A whole disk is known by its path on the node. A part of one is known only by its claim.
pub fn sub_path(pod: &Facts) -> Option<Objection> {
    let partial = pod.spec()?.mounts().filter(|(_, mount, _)| mount.has_sub_path());
    let claims = named(partial.filter_map(|(_, mount, _)| pod.storage.unmatched.get(&mount.name)))?;
    objection(
        format!(
            "the claim {claims} is mounted with a subPath, and the daemon cannot read it to tell \
             which of the pod's disks it is"
        ),
        "let the daemon get PersistentVolumeClaims",
    )
}

pub fn propagation(pod: &Facts) -> Option<Objection> {
    let propagating = pod.spec()?.mounts().filter(|(_, mount, volume)| {
        mount.mount_propagation.as_ref().is_some_and(|mode| mode != "None")
            && volume.kind() != "emptyDir"
    });
    let volumes = named(propagating.map(|(_, mount, _)| &mount.name))?;
    objection(
        format!(
            "the volume {volumes} has mountPropagation, and no mount passes between node and VM"
        ),
        "remove that, or run this pod on the node",
    )
}

pub fn nested_items(pod: &Facts) -> Option<Objection> {
    // Kubernetes never updates a sub-path.
    let whole = pod.spec()?.mounts().filter(|(_, mount, _)| !mount.has_sub_path());
    let volumes = BTreeMap::from_iter(whole.map(|(.., volume)| (&volume.name, volume)));
    let ambiguous = volumes.into_values().filter(|it| has_ambiguous_items(it));
    let volumes = named(ambiguous.map(|it| &it.name))?;
    objection(
        format!(
            "the volume {volumes} has a file in a subdirectory that its last name alone does not tell \
             from the others, so it would vanish at the volume's first update"
        ),
        "list every file under `items`, each with a last name of its own, or split the volume",
    )
}

/// What such a file holds when the VM starts, the guest's set-up looks after.
pub fn covered_file(pod: &Facts) -> Option<Objection> {
    let (spec, disks) = (pod.spec()?, &pod.storage.direct);
    let mut writers = HashMap::<_, HashSet<_>>::new();
    let mut files = HashSet::new();
    for (container, mount, volume) in spec.mounts() {
        if disks.contains(&volume.name) {
            let part = writers.entry((&volume.name, Path::new(&mount.sub_path))).or_default();
            part.extend((!mount.read_only).then_some(&container.name));
        } else if mount.has_sub_path() || volume.kind() == "hostPath" {
            files.insert((&container.name, &mount.mount_path));
        }
    }
    let covers = spec.covers();
    let hidden =
        HashSet::<_>::from_iter(covers.iter().map(|it| (&it.container.name, it.volume, &it.path)));
    let lost = covers.iter().filter(|cover| {
        let parts = cover.path.ancestors().filter_map(|part| writers.get(&(cover.volume, part)));
        files.contains(&(&cover.container.name, &cover.mount.mount_path))
            && parts.flatten().any(|writer| !hidden.contains(&(*writer, cover.volume, &cover.path)))
    });
    let paths = named(lost.map(|it| &it.mount.mount_path))?;
    objection(
        format!(
            "{paths} is mounted over a file on a disk that another container can write to, and the \
             VM's agent would empty that file"
        ),
        "mount it outside the disk's path, or at that place in the other containers too",
    )
}
