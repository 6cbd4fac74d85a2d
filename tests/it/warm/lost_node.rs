//! The VMs of a node that is gone, whose tags may not say which of them a pod has claimed.

use http::Method;
use serde_json::{Value, json};

use super::{is_warm, tagged_warm};
use crate::rig::{self, CLUSTER_UID, Kubernetes, Sim, eventually};

const WARM: &str = "podvm-warm-1";

async fn seed(sim: &Sim, name: &str, node: &str, [namespace, pod]: [&str; 2]) {
    let mut tags = json!({
        "peerpod-cluster": CLUSTER_UID, "peerpod-cluster-uid": CLUSTER_UID, "peerpod-node": node,
        "peerpod-sandbox": name, "peerpod-namespace": namespace, "peerpod-pod": pod,
    });
    if is_warm(name) {
        tags["peerpod-warm"] = "true".into();
    }
    sim.post("/vms", json!({"name": name, "tags": tags, "foreign": false})).await;
}

/// Sweeps the cluster while the pod `default/web` has this `spec`.
async fn sweep(sim: &Sim, cluster: &Kubernetes, spec: Value) {
    let pod = json!({"metadata": {"namespace": "default", "name": "web"}, "spec": spec});
    cluster.answer("/api/v1/pods", 200, json!({"metadata": {}, "items": [pod]}));
    let sweep = sim.command(&["vm", "sweep", "--delete"]).env("KUBECONFIG", &cluster.kubeconfig);
    assert_eq!(sweep.output().await.code, 0);
}

#[test]
fn its_warm_vms_go_once_no_pod_can_have_claimed_them() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        seed(&sim, WARM, "gone", ["-", "warm"]).await;
        // The pod's earlier VM, whose DELETE hangs, does not show that the pod claimed none.
        seed(&sim, "podvm-web-earlier", "gone", ["default", "web"]).await;
        sweep(&sim, &cluster, json!({"runtimeClassName": "kata-remote"})).await;
        assert_eq!(tagged_warm(&sim).await, [WARM]);
        sim.evict("podvm-web-earlier").await;
        sweep(&sim, &cluster, json!({})).await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn the_peer_pod_of_a_vm_that_was_never_retagged_is_released() {
    rig::run_each(&["vm delete", "the sweep"], async |sim, &deleter| {
        let cluster = Kubernetes::start().await;
        cluster.put_peer_pod("shop", WARM);
        seed(&sim, WARM, "node-1", ["-", "warm"]).await;
        let settings = [("KUBECONFIG", &*cluster.kubeconfig), ("CLUSTER_NAME", "")];
        let _daemon;
        if deleter == "the sweep" {
            _daemon = sim.serve().envs(&settings).env("SWEEP_GRACE", "0").start().await;
        } else {
            let delete = sim.command(&["vm", "delete", WARM, "--yes"]).envs(&settings);
            assert_eq!(delete.output().await.code, 0);
        }
        eventually("it is released", async || cluster.has_released(WARM)).await;
        assert!(!cluster.bodies(&Method::PATCH, &format!("/shop/peerpods/{WARM}")).is_empty());
    });
}
