//! The VMs of a node that is gone, whose tags may not say which of them a pod has claimed.

use http::Method;
use serde_json::{Value, json};

use super::{is_warm, misses, serve, tagged_warm};
use crate::rig::{self, CLUSTER_UID, Condition, Kubernetes, Sim, eventually};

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
        sweep(&sim, &cluster, json!({"runtimeClassName": "kata-remote"})).await;
        assert_eq!(tagged_warm(&sim).await, [WARM]);
        sweep(&sim, &cluster, json!({})).await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn only_a_vm_on_its_own_node_shows_that_a_pod_has_claimed_none() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        seed(&sim, WARM, "gone", ["-", "warm"]).await;
        for (node, left) in [("node-1", 1), ("gone", 0)] {
            seed(&sim, &format!("podvm-web-{node}"), node, ["default", "web"]).await;
            sweep(&sim, &cluster, json!({"runtimeClassName": "kata-remote"})).await;
            assert_eq!(tagged_warm(&sim).await.len(), left, "{node}");
        }
    });
}

#[test]
fn a_pod_claims_none_while_an_earlier_vm_that_has_its_name_stays() {
    rig::run(async |sim| {
        sim.set_condition("web", Condition::PortClosed).await;
        let serve = serve(&sim, 1).envs(&[("KEEP_FAILED_VMS", "1h"), ("PROXY_TIMEOUT", "6s")]);
        let daemon = serve.start().await;
        let initdata = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = ''";
        let cold = sim.pod("web").await.annotate("cc_init_data", initdata);
        assert!(cold.try_run().await.is_err());
        sim.set_condition("web", Condition::Healthy).await;
        daemon.wait_for_pool(1).await;

        assert!(!is_warm(&sim.pod("web").await.run_with_pause().await.1));
        assert_eq!(misses(&daemon, "earlier_vm").await, 1.0);
        assert!(is_warm(&sim.pod("other").await.run_with_pause().await.1));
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
