//! A CSI driver's part in a pod's disks, and what the guest is told of them.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use prost::Message;
use serde_json::{Value, json};

use super::messages::{CreateContainer, Mount, Spec};
use super::{Agent, Pod, Sim};

pub const DIRECT_VOLUMES: &str = "/run/kata-containers/shared/direct-volumes";

/// A pod whose sandbox is named as CRI-O does it, which tells its UID without Kubernetes.
pub async fn pod_with_uid(sim: &Sim, name: &str) -> Pod {
    let mut pod = sim.pod(name).await;
    pod.name = format!("k8s_{name}_default_{}_0", uuid::Uuid::new_v4());
    pod
}

pub async fn disk(sim: &Sim, disk: Value) -> String {
    sim.post("/disks", disk).await["id"].as_str().unwrap().into()
}

/// Does what a CSI driver does. Returns the mount's source and the file.
pub fn publish(pod: &Pod, volume: &str, disk_id: &str) -> (String, PathBuf) {
    let uid = pod.name.split('_').nth(3).unwrap();
    let target = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/{volume}/mount");
    let directory = Path::new(DIRECT_VOLUMES).join(BASE64_URL_SAFE.encode(&target));
    fs::create_dir_all(&directory).unwrap();
    let file = directory.join("mountInfo.json");
    fs::write(&file, json!({"volume-type": "block", "device": disk_id}).to_string()).unwrap();
    (target, file)
}

/// A pod with a disk of the same name, the mount's source, and the disk's id.
pub async fn pod_with_disk(sim: &Sim, name: &str) -> (Pod, String, String) {
    let (pod, id) =
        (pod_with_uid(sim, name).await, disk(sim, json!({"name": name, "gib": 1})).await);
    let (source, _) = publish(&pod, "data", &id);
    (pod, source, id)
}

/// Creates a container with a mount from each of these sources, and returns what the guest gets.
pub async fn arriving_spec(pod: &Pod, agent: &Agent, sources: &[&str]) -> Spec {
    let mount = |source: &&str| Mount { destination: "/data".into(), source: source.to_string() };
    let spec = Spec { mounts: sources.iter().map(mount).collect(), ..Spec::default() };
    let request = CreateContainer { spec, ..Default::default() };
    agent.create_container(request.encode_to_vec()).await.unwrap();
    let arrived = pod.guest().await.containers().pop().unwrap();
    CreateContainer::decode(&arrived[..]).unwrap().spec
}
