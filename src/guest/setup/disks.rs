//! A pod's disks. `disks.sh` mounts each for the life of the VM, and containers bind from there.
//!
//! The agent could mount them, but only while a container runs. A sub-path has to be made before.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::pod::{DiskMount, MountEdit, Setup, Spec, Step, StepName, Volume};
use crate::shell::quote;

/// With the other steps, this is within the 60 s that the shim gives a container.
const TIME_LIMIT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
pub struct Disks<'a> {
    /// In order of LUN, from 0.
    pub volumes: &'a [Volume],
    /// By the names that the pod gives its volumes.
    pub luns: &'a BTreeMap<String, u8>,
}

/// Where the guest has the disk mounted.
pub fn root(volume: &Volume) -> String {
    format!("/run/peerpod/volumes/{}", volume.name())
}

/// The step cannot run before [`set_sizes`].
pub fn add(setup: &mut Setup, Disks { volumes, luns }: Disks<'_>, spec: Option<&Spec>) {
    if volumes.is_empty() {
        return;
    }
    let security = spec.map(|it| it.security_context.clone()).unwrap_or_default();
    let group = security.fs_group.map(|id| id.to_string()).unwrap_or_default();
    let covers = spec.map(Spec::covers).unwrap_or_default();
    let mut script = include_str!("disks.sh").to_owned();
    for volume in volumes {
        let is_its = |name: &String| luns.get(name) == Some(&volume.lun);
        let mounts = spec.into_iter().flat_map(Spec::mounts).filter(|(.., it)| is_its(&it.name));
        setup.mounts.extend(mounts.map(|(container, mount, _)| MountEdit {
            target: container.target(mount),
            root: root(volume),
            sub_path: mount.sub_path(),
        }));
        setup.disks.push(DiskMount { node_path: volume.target_path.clone(), root: root(volume) });

        let sources = spec.iter().flat_map(|it| &it.volumes).filter(|it| is_its(&it.name));
        let is_read_only = sources.map(|it| it.settings().is_some_and(|it| it.read_only)).min();
        let options = volume.mount_options.iter().flat_map(|it| it.split(',')).map(str::trim);
        let options = Vec::from_iter(options.filter(|it| !it.is_empty()));
        let is_read_only =
            volume.is_read_only || is_read_only == Some(true) || options.contains(&"ro");
        let access = if is_read_only { "ro" } else { "rw" };
        let (lun, name) = (volume.lun, quote(volume.disk_name()));
        let rest: [&str; 5] =
            [&root(volume), access, &options.join(","), &group, &security.fs_group_change_policy];
        script +=
            &format!("mount_disk {lun} {name} \"$bytes_{lun}\" {}\n", rest.map(quote).join(" "));
        for cover in covers.iter().filter(|it| is_its(it.volume)) {
            script += &format!("keep_file {}\n", quote(&cover.path.to_string_lossy()));
        }
    }
    setup.steps.push(Step { time_limit: TIME_LIMIT, ..Step::new(StepName::Disks, script) });
}

/// In bytes, by LUN. A disk can grow while its pod waits for it, so they are known only late.
pub fn set_sizes(setup: &mut Setup, sizes: &[u64]) {
    for step in setup.steps.iter_mut().filter(|step| step.name == StepName::Disks) {
        let sizes = sizes.iter().enumerate().map(|(lun, size)| format!("bytes_{lun}={size}\n"));
        step.script = (String::from_iter(sizes) + step.script.expose()).into();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::pod::SubPath;

    fn volume(lun: u8, name: &str, options: &[&str]) -> Volume {
        Volume {
            lun,
            target_path: format!("/pods/u/{name}/mount"),
            disk_id: format!("/disks/disk-{name}"),
            mount_options: options.iter().map(ToString::to_string).collect(),
            ..Volume::default()
        }
    }

    fn setup_of(volumes: &[Volume], spec: &str) -> Setup {
        let luns = [("a", 0), ("alias", 0), ("b", 1)].map(|(name, lun)| (name.into(), lun)).into();
        let mut setup = Setup::default();
        let spec = serde_saphyr::from_str(spec).unwrap();
        add(&mut setup, Disks { volumes, luns: &luns }, Some(&spec));
        set_sizes(&mut setup, &[10, 20]);
        setup
    }

    /// The arguments of each call, as the shell reads them. The function itself is left out.
    fn calls(setup: &Setup) -> Vec<String> {
        let stand_in = "mount_disk() { printf '%s|' \"$@\"; echo; }\n";
        let script = setup.steps[0].script.expose();
        assert!(script.contains(include_str!("disks.sh")));
        let script = script.replace(include_str!("disks.sh"), stand_in);
        let output = Command::new("sh").args(["-euc", &script]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
    }

    #[test]
    fn each_disk_is_mounted_once_and_each_mount_of_it_is_edited() {
        let setup = setup_of(
            &[volume(0, "x", &["noatime, commit=7", "", "a'$(b)"]), volume(1, "y", &[])],
            "{securityContext: {fsGroup: 7, fsGroupChangePolicy: OnRootMismatch},
              volumes: [{name: a}, {name: b}, {name: other}],
              initContainers: [{name: init, volumeMounts: [{name: a, mountPath: /a}]}],
              containers: [{name: app, volumeMounts: [
                {name: b, mountPath: /b, subPath: part}, {name: other, mountPath: /c}]}]}",
        );
        assert_eq!(
            calls(&setup),
            [
                "0|disk-x|10|/run/peerpod/volumes/x|rw|noatime,commit=7,a'$(b)|7|OnRootMismatch|",
                "1|disk-y|20|/run/peerpod/volumes/y|rw||7|OnRootMismatch|",
            ]
        );
        let edits = setup.mounts.iter().map(|it| (&*it.target.container, &*it.root, &it.sub_path));
        assert_eq!(
            Vec::from_iter(edits),
            [
                ("init", "/run/peerpod/volumes/x", &SubPath::Whole),
                ("app", "/run/peerpod/volumes/y", &SubPath::Literal("part".into())),
            ]
        );
        assert_eq!(setup.clone().under_policy(), setup);
        assert_eq!(setup_of(&[], "{}"), Setup::default());
    }

    #[test]
    fn a_disk_is_read_only_if_its_driver_its_options_or_all_of_its_claims_say_so() {
        let read_only = "{name: a, persistentVolumeClaim: {readOnly: true}}";
        let plain = volume(0, "x", &[]);
        for (volume, volumes, access) in [
            (Volume { is_read_only: true, ..plain.clone() }, "{name: a}".to_owned(), "|ro|"),
            (volume(0, "x", &["sync,ro"]), "{name: a}".to_owned(), "|ro|"),
            (plain.clone(), read_only.to_owned(), "|ro|"),
            (plain.clone(), format!("{read_only}, {{name: alias}}"), "|rw|"),
            (plain, String::new(), "|rw|"),
        ] {
            let calls = calls(&setup_of(&[volume], &format!("volumes: [{volumes}]")));
            assert!(calls[0].contains(access), "{volumes}: {calls:?}");
        }
    }
}
