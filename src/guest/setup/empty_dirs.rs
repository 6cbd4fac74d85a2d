//! An emptyDir's sub-paths, which kubelet resolves in the node's own empty copy, and the size limit
//! of one in memory, which the shim drops.
//!
//! The volumes are made where the Go shim would make them, so that it finds them there for a
//! container that is added later.

use std::collections::BTreeMap;

use crate::pod::{
    MountEdit, PodVolume, Quantity, SandboxId, Setup, Source, Spec, Step, StepName, SubPath,
};
use crate::shell::quote;

pub fn add(setup: &mut Setup, sandbox: &SandboxId, spec: &Spec) {
    let mut volumes = BTreeMap::<_, (&PodVolume, Vec<_>)>::new();
    for (container, mount, volume) in spec.mounts().filter(|(.., it)| it.kind() == "emptyDir") {
        volumes.entry(&volume.name).or_insert((volume, Vec::new())).1.push(MountEdit {
            target: container.target(mount),
            root: root(sandbox, volume),
            sub_path: mount.sub_path(),
        });
    }

    let (mut limited, mut partial) = (String::new(), String::new());
    for (volume, edits) in volumes.into_values() {
        let script = make(&root(sandbox, volume), volume, spec.security_context.fs_group);
        if edits.iter().any(|edit| edit.sub_path != SubPath::Whole) {
            partial += &script;
            setup.mounts.extend(edits);
        } else if in_memory(volume).and_then(size_limit).is_some() {
            limited += &script;
        }
    }
    let scripts = [(StepName::SizeLimits, limited), (StepName::SubPaths, partial)];
    let needed = scripts.into_iter().filter(|(_, script)| !script.is_empty());
    setup.steps.extend(needed.map(|(name, script)| Step::new(name, script)));
}

fn in_memory(volume: &PodVolume) -> Option<&Source> {
    volume.settings().filter(|it| it.medium == "Memory")
}

fn size_limit(volume: &Source) -> Option<Quantity> {
    volume.size_limit.filter(|limit| !limit.is_zero())
}

fn root(sandbox: &SandboxId, volume: &PodVolume) -> String {
    let name = &volume.name;
    match in_memory(volume) {
        Some(_) => format!("/run/kata-containers/sandbox/ephemeral/{name}"),
        None => format!("/run/kata-containers/shared/containers/{sandbox}/rootfs/local/{name}"),
    }
}

/// With the modes that kubelet gives.
fn make(root: &str, volume: &PodVolume, fs_group: Option<u32>) -> String {
    let root = quote(root);
    let mount = match in_memory(volume).map(size_limit) {
        Some(Some(limit)) => format!("mount -t tmpfs -o size={} tmpfs {root}", limit.bytes()),
        Some(None) => format!("mount -t tmpfs tmpfs {root}"),
        None => format!("chmod 777 {root}\nmount --bind {root} {root}"),
    };
    let group = fs_group.map(|id| format!("chgrp {id} {root}\nchmod g+s {root}\n"));
    format!("mkdir -p {root}\n{mount}\n{}", group.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup_of(yaml: &str) -> Setup {
        let mut setup = Setup::default();
        add(&mut setup, &"box".parse().unwrap(), &serde_saphyr::from_str(yaml).unwrap());
        setup
    }

    #[test]
    fn every_mount_of_a_volume_with_a_sub_path_has_one_root() {
        let setup = setup_of(
            "{volumes: [{name: a}, {name: b, emptyDir: {}}],
              initContainers: [{name: init, volumeMounts: [{name: a, mountPath: /a}]}],
              containers: [{name: app, volumeMounts: [
                {name: a, mountPath: /x, subPathExpr: $(X)}, {name: b, mountPath: /b}]}]}",
        );
        let root = "/run/kata-containers/shared/containers/box/rootfs/local/a";
        let edits = setup.mounts.iter().map(|it| (&*it.target.container, &*it.root, &it.sub_path));
        let expression = SubPath::Expression("$(X)".into());
        assert_eq!(
            Vec::from_iter(edits),
            [("init", root, &SubPath::Whole), ("app", root, &expression)]
        );
        assert_eq!(setup.clone().under_policy(), setup);
    }

    #[test]
    fn whole_volumes_need_a_step_only_for_a_limit_on_memory() {
        let with = |settings: &str| {
            setup_of(&format!(
                "{{volumes: [{{name: a, emptyDir: {settings}}}],
                  containers: [{{volumeMounts: [{{name: a}}]}}]}}"
            ))
        };
        for plain in
            ["{}", "{sizeLimit: 1Gi}", "{medium: Memory}", "{medium: Memory, sizeLimit: 0}"]
        {
            assert_eq!(with(plain), Setup::default(), "{plain}");
        }
        let limited = with("{medium: Memory, sizeLimit: 64Ki}");
        assert!(limited.steps[0].script.expose().contains("size=65536 "));
        assert_eq!(limited.under_policy(), Setup::default());
    }
}
