//! Admission's wiring: from the Pod, the node and Azure to a status, an event and a metric. The rules
//! have their cases beside them.

use serde_json::{Value, json};

use crate::rig::volumes::pod_with_disk;
use crate::rig::{self, Code, Kubernetes, Pod, assert_contains};

/// Gives the pod a Pod object on this node.
fn describe(cluster: &Kubernetes, pod: &Pod, mut spec: Value) {
    let (name, uid) = match pod.name.split('_').collect::<Vec<_>>()[..] {
        ["k8s", name, _, uid, _] => (name, uid),
        _ => (&*pod.name, "u"),
    };
    spec["nodeName"] = "node-1".into();
    let metadata = json!({"name": name, "namespace": "default", "uid": uid});
    cluster.answer_for_pod(name, 200, json!({"metadata": metadata, "spec": spec}));
}

#[test]
fn of_two_claims_only_the_one_that_is_no_direct_volume_must_be_read_only() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let (pod, ..) = pod_with_disk(&sim, "db").await;
        let spec = |is_read_only: bool| {
            let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
            let mounts = json!([{"name": "disk"}, {"name": "share", "readOnly": is_read_only}]);
            json!({"volumes": [volume("disk"), volume("share")], "containers": [{"volumeMounts": mounts}]})
        };
        let bind = |claim: &str, status, volume: &str| {
            let path = format!("/api/v1/namespaces/default/persistentvolumeclaims/{claim}");
            cluster.answer(&path, status, json!({"metadata": {}, "spec": {"volumeName": volume}}));
        };
        describe(&cluster, &pod, spec(false));
        bind("disk", 200, "data");
        bind("share", 500, "");
        assert_eq!(pod.create().await.unwrap_err().code(), Code::Unavailable);

        bind("share", 200, "other");
        let refusal = pod.create().await.unwrap_err();
        assert_contains(
            refusal.message(),
            "CopiedVolume: the VM would get a copy of the volume share",
        );
        assert_eq!(sim.requests("vm.put").await.len(), 0);

        describe(&cluster, &pod, spec(true));
        pod.run().await;
    });
}

#[test]
fn a_disk_that_each_vm_would_format_again_is_refused() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (pod, _, disk) = pod_with_disk(&sim, "db").await;
        let (_, file) = rig::volumes::publish(&pod, "data", &disk);
        let info = json!({"device": disk, "metadata": {"encrypt-type": "luks2"}});
        std::fs::write(file, info.to_string()).unwrap();
        let refusal = pod.create().await.unwrap_err();
        assert_contains(refusal.message(), "EncryptedVolume: the direct volume data");
        sim.assert_nothing_left().await;
    });
}
