use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use tempfile::{TempDir, tempdir};

use super::*;

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn find(&self, uid: Option<&str>) -> Result<Vec<Volume>, Error> {
        let root = self.0.path();
        Directories { direct_volumes: root.join("direct"), kubelet: Some(root.into()) }.find(uid)
    }

    fn path(&self, uid: &str, volume: &str) -> String {
        format!("{}/pods/{uid}/volumes/kubernetes.io~csi/{volume}/mount", self.0.path().display())
    }

    /// As another driver does.
    fn publish_direct(&self, path: &str, info: &str) -> PathBuf {
        let dir = self.0.path().join("direct").join(BASE64_URL_SAFE.encode(path));
        fs::create_dir_all(&dir).unwrap();
        let file = dir.join("mountInfo.json");
        fs::write(&file, info).unwrap();
        file
    }

    fn publish(&self, uid: &str, volume: &str) -> Target {
        let target = Target::parse(&self.path(uid, volume)).unwrap();
        let record = Record {
            target_path: target.path.clone(),
            disk_id: format!("disk-{volume}"),
            mount_options: vec!["noatime".into()],
            read_only: true,
        };
        Records::under(self.0.path()).publish(&target, &record).unwrap();
        target
    }

    fn record(&self, name: &str) -> PathBuf {
        self.0.path().join("plugins/disk.csi.peerpod-azure/pods").join(name)
    }
}

#[test]
fn a_pod_gets_its_own_volumes_of_every_driver_numbered_from_zero() {
    let node = Node::new();
    let encrypted = r#"{"device": "/dev/x", "options": ["sync"], "metadata":
        {"cloud-volume-path": "disk-c", "encrypt-type": "luks2"}}"#;
    node.publish_direct(&node.path("u1", "c"), encrypted);
    let plain = r#"{"device": "disk-a", "fstype": "", "metadata": null}"#;
    node.publish_direct(&node.path("u1", "a"), plain);
    node.publish("u1", "b");
    node.publish("u0", "b");
    fs::write(node.record("u0/b"), "another pod's, and damaged").unwrap();
    node.publish_direct(&node.path("u11", "a"), "another pod's, and damaged");
    node.publish_direct(&node.path("u2", "pods/u1"), r#"{"device": "named like the pod"}"#);

    let volume = |lun, name| Volume {
        lun,
        target_path: node.path("u1", name),
        disk_id: format!("disk-{name}"),
        ..Volume::default()
    };
    let ours =
        Volume { mount_options: vec!["noatime".into()], is_read_only: true, ..volume(1, "b") };
    let encrypted =
        Volume { mount_options: vec!["sync".into()], is_encrypted: true, ..volume(2, "c") };
    assert_eq!(node.find(Some("u1")).unwrap(), [volume(0, "a"), ours, encrypted]);
    assert_eq!(node.find(Some("../pods/u1")).unwrap(), []);
}

#[test]
fn a_record_of_the_first_format_is_read_and_a_draft_is_not() {
    let node = Node::new();
    node.publish("u", "a");
    let stored =
        r#"{"target_path": "/t", "disk_id": "d", "mount_options": [], "read_only": false}"#;
    fs::write(node.record("u/a"), stored).unwrap();
    fs::write(node.record("u/.draft"), "{").unwrap();
    let expected = Volume { target_path: "/t".into(), disk_id: "d".into(), ..Volume::default() };
    assert_eq!(node.find(Some("u")).unwrap(), [expected]);
}

#[test]
fn unpublishing_leaves_nothing_and_may_be_repeated() {
    let node = Node::new();
    let (first, second) = (node.publish("u", "a"), node.publish("u", "b"));
    fs::create_dir_all(Path::new(&first.path).join("sub/path")).unwrap();
    for (target, left) in [(&first, 1), (&first, 1), (&second, 0), (&second, 0)] {
        Records::under(node.0.path()).unpublish(target).unwrap();
        assert!(!Path::new(&target.path).exists());
        assert_eq!(node.find(Some("u")).unwrap().len(), left);
    }
    assert!(!node.record("u").exists());
}

#[test]
fn only_a_path_of_kubelets_shape_is_a_target() {
    let with =
        |uid, rest| Target::parse(&format!("/k/pods/{uid}/volumes/kubernetes.io~csi/{rest}"));
    assert_eq!(with("u", "v/mount").unwrap().volume, "v");
    for (uid, rest) in [("..", "v/m"), ("a/b", "v/m"), ("u", "../m"), ("u", "v/.."), ("u", "v/")] {
        assert_eq!(with(uid, rest), None, "{uid} {rest}");
    }
}

#[test]
fn an_unknown_pod_fails_only_on_a_node_with_disks() {
    let node = Node::new();
    assert_eq!(node.find(None).unwrap(), []);
    node.publish_direct("/mnt/not-csi", "{}");
    fs::create_dir(node.0.path().join("direct/not base64")).unwrap();
    assert_eq!(node.find(None).unwrap(), []);

    node.publish_direct(&node.path("u1", "a"), r#"{"device": "disk"}"#);
    assert!(matches!(node.find(None), Err(Error::UnknownPod)));
    let node = Node::new();
    node.publish("u", "a");
    assert!(matches!(node.find(None), Err(Error::UnknownPod)));
}

#[test]
fn a_damaged_volume_of_the_pod_is_an_error_that_names_the_file() {
    for info in [Some("{"), Some("{}"), Some(r#"{"device": 1}"#), None] {
        let node = Node::new();
        let file = node.publish_direct(&node.path("u1", "a"), info.unwrap_or_default());
        if info.is_none() {
            fs::remove_file(&file).unwrap();
        }
        let error = node.find(Some("u1")).unwrap_err().to_string();
        assert!(error.contains(file.to_str().unwrap()), "{error}");
    }
}

#[test]
fn a_direct_volume_of_another_file_system_is_refused() {
    let node = Node::new();
    node.publish_direct(&node.path("u", "a"), r#"{"device": "d", "fstype": "xfs"}"#);
    assert!(matches!(node.find(Some("u")), Err(Error::FileSystem { .. })));
}

#[test]
fn a_pod_may_have_as_many_volumes_as_there_are_luns() {
    let node = Node::new();
    for volume in 0..LUNS {
        node.publish_direct(&node.path("u", &volume.to_string()), r#"{"device": "d"}"#);
    }
    assert_eq!(node.find(Some("u")).unwrap()[63].lun, 63);
    node.publish("u", "extra");
    assert!(matches!(node.find(Some("u")), Err(Error::TooMany(65))));
}

#[test]
fn a_disk_counts_as_published_elsewhere_only_while_that_path_exists() {
    let node = Node::new();
    let records = Records::under(node.0.path());
    let own = records.get(&node.publish("u1", "a")).unwrap();
    node.publish("u2", "b");
    assert_eq!(records.other_path(&own), None);
    let other = node.publish("u2", "a");
    assert_eq!(records.other_path(&own).as_ref(), Some(&other.path));
    fs::remove_dir_all(&other.path).unwrap();
    assert_eq!(records.other_path(&own), None);
}
