//! The volume driver's node service, called as kubelet calls it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use prost::Message;
use serde_json::{Value, json};

use crate::rig::messages::Text;
use crate::rig::volumes::disk;
use crate::rig::{self, Code, Kubernetes, Launch, Shim, Sim, Status, assert_contains};

const SOCKET: &str = "/run/kubelet/plugins_registry/disk.csi.peerpod-azure.sock";
const TARGET: &str = "/run/kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount";
/// A `VolumeCapability`: a mount, for one writer.
const ONE_WRITER: [u8; 6] = [0x12, 0, 0x1a, 2, 0x08, 1];

#[derive(Clone, Message)]
struct Publish {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "4")]
    target: String,
    #[prost(bytes, tag = "5")]
    capability: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "8")]
    context: BTreeMap<String, String>,
}

/// The request to unpublish, and that to expand.
#[derive(Clone, Message)]
struct VolumeAt {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "2")]
    path: String,
}

async fn publish(volume: &str, target: &str) -> Result<(), Status> {
    let context = [("name", "web"), ("namespace", "default")]
        .map(|(key, value)| (format!("csi.storage.k8s.io/pod.{key}"), value.to_owned()));
    let (volume, target, capability) = (volume.into(), target.into(), ONE_WRITER.into());
    let request = Publish { volume, target, capability, context: context.into() };
    Shim::grpc(SOCKET).await.call("csi.v1.Node/NodePublishVolume", request).await
}

async fn call(method: &str, path: &str) -> Result<(), Status> {
    let request = VolumeAt { volume: "any".into(), path: path.into() };
    Shim::grpc(SOCKET).await.call(&format!("csi.v1.Node/{method}"), request).await
}

fn serve(sim: &Sim, cluster: &Kubernetes) -> Launch {
    fs::create_dir_all("/run/kubelet/plugins_registry").unwrap();
    for (class, handler) in [("peerpod", "kata-remote"), ("sandboxed", "kata")] {
        let path = format!("/apis/node.k8s.io/v1/runtimeclasses/{class}");
        cluster.answer(&path, 200, json!({"metadata": {}, "handler": handler}));
    }
    sim.serve().env("KUBECONFIG", &cluster.kubeconfig).env("KUBELET_DIR", "/run/kubelet")
}

fn describe(cluster: &Kubernetes, uid: &str, class: Value) {
    let spec = json!({
        "nodeName": "node-1",
        "runtimeClassName": class,
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "a"}]}],
    });
    cluster.answer_for_pod("web", 200, json!({"metadata": {"uid": uid}, "spec": spec}));
}

#[test]
fn what_one_daemon_publishes_the_next_attaches_and_unpublishes() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let (serve, id) = (serve(&sim, &cluster), disk(&sim, json!({"name": "db"})).await);
        let mut daemon = serve.start().await;
        let kubelet = Shim::grpc(SOCKET).await;
        let info: Text = kubelet.call("pluginregistration.Registration/GetInfo", ()).await.unwrap();
        assert_eq!(info.text, "CSIPlugin");
        describe(&cluster, "u", json!("peerpod"));
        publish(&id, TARGET).await.unwrap();
        call("NodeExpandVolume", TARGET).await.unwrap();

        daemon.kill().await;
        let _daemon = serve.start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        assert_eq!(pod.vm().await.data_disks, [json!({"lun": 0, "name": "db"})]);
        let in_use = call("NodeExpandVolume", TARGET).await.unwrap_err();
        assert_eq!(in_use.code(), Code::FailedPrecondition);
        cluster.answer_for_pod("web", 500, json!({}));
        publish(&id, TARGET).await.unwrap();
        let other = publish(&format!("{id}2"), TARGET).await.unwrap_err();
        assert_eq!(other.code(), Code::AlreadyExists);

        pod.stop().await.unwrap();
        call("NodeUnpublishVolume", TARGET).await.unwrap();
        assert!(!Path::new(TARGET).exists());
        assert_eq!(call("NodeExpandVolume", TARGET).await.unwrap_err().code(), Code::NotFound);
    });
}

#[test]
fn only_a_peer_pod_gets_a_volume_and_only_kubelets_directories_are_touched() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = serve(&sim, &cluster).start().await;
        let id = disk(&sim, json!({"name": "db"})).await;
        for (uid, class, words) in [
            ("u", Value::Null, "is not a peer pod"),
            ("u", json!("sandboxed"), "is not a peer pod"),
            ("u", json!("unreadable"), "cannot tell whether"),
            ("its successor", json!("peerpod"), "has been replaced"),
        ] {
            describe(&cluster, uid, class);
            assert_contains(publish(&id, TARGET).await.unwrap_err().message(), words);
        }
        describe(&cluster, "u", json!("peerpod"));
        assert_contains(publish("/dev/sdb", TARGET).await.unwrap_err().message(), "volumeHandle");
        assert!(!Path::new("/run/kubelet/pods").exists());

        let elsewhere = TARGET.replace("kubelet", "other");
        assert_contains(publish(&id, &elsewhere).await.unwrap_err().message(), "KUBELET_DIR");
        fs::create_dir_all(&elsewhere).unwrap();
        call("NodeUnpublishVolume", &elsewhere).await.unwrap();
        assert!(Path::new(&elsewhere).exists());
    });
}
