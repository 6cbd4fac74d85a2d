//! Finds a pod's CSI direct volumes among all those that are published on the node.
//!
//! A CSI driver publishes a volume as a directory that holds `mountInfo.json`. The directory's name
//! is the path at which kubelet would mount the volume, in base64, and that path has the pod's UID.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use serde::Deserialize;

use crate::pod::Volume;

/// Azure numbers a VM's data disks from 0 to 63.
const LUNS: u8 = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list the node's direct volumes in {}: {cause}", dir.display())]
    List { dir: PathBuf, cause: io::Error },
    #[error(
        "this node has direct volumes, and without the pod's UID there is no telling which are \
         its own"
    )]
    UnknownPod,
    #[error("the pod's direct volume {} is damaged: {cause}", file.display())]
    Damaged { file: PathBuf, cause: io::Error },
    #[error(
        "the volume at {target_path} names {id:?}, which is not the id of an Azure managed disk"
    )]
    NoDisk { target_path: String, id: String },
    #[error("the pod has {0} direct volumes, and an Azure VM takes at most {LUNS} data disks")]
    TooMany(usize),
}

impl Error {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::List { .. } => "check DIRECT_VOLUMES_DIR, and that the daemon's pod mounts it",
            Self::UnknownPod => "the daemon needs to read the Pod from Kubernetes",
            Self::Damaged { .. } => "check the CSI driver that wrote it",
            Self::NoDisk { .. } => "check its PersistentVolume",
            Self::TooMany(_) => "use fewer",
        }
    }
}

#[derive(Deserialize)]
struct MountInfo {
    device: Option<String>,
    fstype: Option<String>,
    metadata: Option<BTreeMap<String, String>>,
}

struct Published {
    dir: PathBuf,
    target_path: String,
    pod_uid: String,
}

/// The volumes of the pod with this UID, in order of LUN. Other pods' files are never opened.
pub fn find(dir: &Path, pod_uid: Option<&str>) -> Result<Vec<Volume>, Error> {
    let mut published = list(dir).map_err(|cause| Error::List { dir: dir.to_owned(), cause })?;
    if pod_uid.is_none() && !published.is_empty() {
        return Err(Error::UnknownPod);
    }
    published.retain(|volume| Some(volume.pod_uid.as_str()) == pod_uid);
    if published.len() > LUNS.into() {
        return Err(Error::TooMany(published.len()));
    }
    published.sort_by(|a, b| a.dir.cmp(&b.dir));
    (published.into_iter().zip(0..))
        .map(|(volume, lun)| {
            let file = volume.dir.join("mountInfo.json");
            read(&file, volume.target_path, lun).map_err(|cause| Error::Damaged { file, cause })
        })
        .collect()
}

fn list(dir: &Path) -> io::Result<Vec<Published>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    entries.filter_map(|entry| entry.map(|entry| decode(entry.path())).transpose()).collect()
}

/// `None` unless the name stands for `…/pods/<UID>/volumes/kubernetes.io~csi/…`.
fn decode(dir: PathBuf) -> Option<Published> {
    let name = dir.file_name()?.as_encoded_bytes();
    let target_path = String::from_utf8(BASE64_URL_SAFE.decode(name).ok()?).ok()?;
    let (pod_dir, _) = target_path.split_once("/volumes/kubernetes.io~csi/")?;
    let pod_uid = pod_dir.rsplit_once("/pods/")?.1.to_owned();
    Some(Published { dir, target_path, pod_uid })
}

fn read(file: &Path, target_path: String, lun: u8) -> io::Result<Volume> {
    let info: MountInfo = serde_json::from_slice(&fs::read(file)?)?;
    let given = |value: Option<String>| value.filter(|value| !value.is_empty());
    let mut metadata = info.metadata.unwrap_or_default();
    let disk_id = given(metadata.remove("cloud-volume-path"))
        .or(given(info.device))
        .ok_or_else(|| io::Error::other("neither `cloud-volume-path` nor `device` names a disk"))?;
    Ok(Volume {
        lun,
        target_path,
        disk_id,
        fs_type: given(info.fstype).unwrap_or_else(|| "ext4".to_owned()),
        encrypt_type: given(metadata.remove("encrypt-type")),
        key_id: given(metadata.remove("kbs-key-id")),
    })
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::*;

    fn target(uid: &str, volume: &str) -> String {
        format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/{volume}/mount")
    }

    fn publish(node: &TempDir, target: &str, info: &str) -> PathBuf {
        let dir = node.path().join(BASE64_URL_SAFE.encode(target));
        fs::create_dir(&dir).unwrap();
        let file = dir.join("mountInfo.json");
        fs::write(&file, info).unwrap();
        file
    }

    #[test]
    fn a_pod_gets_its_own_volumes_numbered_from_zero() {
        let node = tempdir().unwrap();
        let encrypted = r#"{"device": "/dev/x", "fstype": "xfs", "metadata":
            {"cloud-volume-path": "disk-b", "encrypt-type": "luks2", "kbs-key-id": "a/b/c"}}"#;
        publish(&node, &target("u1", "b"), encrypted);
        publish(
            &node,
            &target("u1", "a"),
            r#"{"device": "disk-a", "fstype": "", "metadata": null}"#,
        );
        publish(&node, &target("u0", "a"), r#"{"device": "another pod's"}"#);
        publish(&node, &target("u11", "a"), "another pod's, and damaged");
        publish(&node, &target("u2", "pods/u1"), r#"{"device": "named like the pod"}"#);

        let plain = Volume {
            lun: 0,
            target_path: target("u1", "a"),
            disk_id: "disk-a".into(),
            fs_type: "ext4".into(),
            encrypt_type: None,
            key_id: None,
        };
        let encrypted = Volume {
            lun: 1,
            target_path: target("u1", "b"),
            disk_id: "disk-b".into(),
            fs_type: "xfs".into(),
            encrypt_type: Some("luks2".into()),
            key_id: Some("a/b/c".into()),
        };
        assert_eq!(find(node.path(), Some("u1")).unwrap(), [plain, encrypted]);
    }

    #[test]
    fn an_unknown_pod_fails_only_on_a_node_with_direct_volumes() {
        let node = tempdir().unwrap();
        assert_eq!(find(&node.path().join("absent"), None).unwrap(), []);
        fs::create_dir(node.path().join("not base64")).unwrap();
        publish(&node, "/mnt/not-csi", "{}");
        assert_eq!(find(node.path(), None).unwrap(), []);

        publish(&node, &target("u1", "a"), r#"{"device": "disk"}"#);
        assert!(matches!(find(node.path(), None), Err(Error::UnknownPod)));
    }

    #[test]
    fn a_damaged_volume_of_the_pod_is_an_error_that_names_the_file() {
        for info in [Some("{"), Some("{}"), Some(r#"{"device": 1}"#), None] {
            let node = tempdir().unwrap();
            let file = publish(&node, &target("u1", "a"), info.unwrap_or_default());
            if info.is_none() {
                fs::remove_file(&file).unwrap();
            }
            let error = find(node.path(), Some("u1")).unwrap_err().to_string();
            assert!(error.contains(file.to_str().unwrap()), "{error}");
        }
    }

    #[test]
    fn a_pod_may_have_as_many_volumes_as_there_are_luns() {
        let node = tempdir().unwrap();
        for volume in 0..LUNS {
            publish(&node, &target("u", &volume.to_string()), r#"{"device": "d"}"#);
        }
        assert_eq!(find(node.path(), Some("u")).unwrap()[63].lun, 63);
        publish(&node, &target("u", "extra"), r#"{"device": "d"}"#);
        assert!(matches!(find(node.path(), Some("u")), Err(Error::TooMany(65))));
    }
}
