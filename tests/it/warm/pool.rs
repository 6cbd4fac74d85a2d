//! When a node keeps warm VMs, and when they make way.

use serde_json::json;

use super::{assert_nothing_left_after, serve, tagged_warm, with_pool};
use crate::rig::{self, CLUSTER_UID, Kubernetes, eventually};

#[test]
fn a_cordoned_node_keeps_none() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let daemon = with_pool(&serve(&sim, 1).env("KUBECONFIG", &cluster.kubeconfig), 1).await;
        let cordon = |is_on: bool| {
            let node = json!({"metadata": {}, "spec": {"unschedulable": is_on}});
            cluster.answer("/api/v1/nodes/node-1", 200, node);
        };
        cordon(true);
        sim.assert_nothing_left().await;
        cordon(false);
        daemon.wait_for_pool(1).await;
    });
}

#[test]
fn a_warm_vm_gives_its_quota_to_a_pod() {
    rig::run(async |sim| {
        sim.scenario(json!({"quota": {"standardDCASv5Family": 4}})).await;
        let sizes = "Standard_DC2as_v5,Standard_DC4as_v5";
        let daemon = with_pool(&serve(&sim, 3).env("AZURE_INSTANCE_SIZES", sizes), 2).await;
        daemon.wait_for_log("cannot add a warm VM").await;

        let pod = sim.pod("large").await.annotate("default_vcpus", "4");
        let _agent = pod.run().await;
        assert_eq!(pod.vm().await.size, "Standard_DC4as_v5");
        assert_eq!(tagged_warm(&sim).await, [""; 0]);
    });
}

#[test]
fn a_vm_from_before_the_clusters_uid_was_known_serves_no_pod_and_is_replaced() {
    rig::run_each(&[true, false], async |sim, &has_pod| {
        let (cluster, kube_system) = (Kubernetes::start().await, "/api/v1/namespaces/kube-system");
        cluster.answer(kube_system, 403, json!({"status": "Failure", "code": 403}));
        let serve = serve(&sim, 1).env("KUBECONFIG", &cluster.kubeconfig).env("CLUSTER_NAME", "");
        let daemon = with_pool(&serve, 1).await;
        let unmarked = tagged_warm(&sim).await.remove(0);

        cluster.answer(kube_system, 200, json!({"metadata": {"uid": CLUSTER_UID}}));
        if has_pod {
            let pod = sim.pod("web").await;
            assert_ne!(pod.run_with_pause().await.1, unmarked);
            pod.stop().await.unwrap();
        }
        eventually("it goes", async || !tagged_warm(&sim).await.contains(&unmarked)).await;
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}
