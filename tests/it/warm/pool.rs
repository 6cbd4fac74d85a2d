//! When a node keeps warm VMs, and when they make way.

use http::Method;
use serde_json::json;

use super::{SIZES, assert_nothing_left_after, serve, tagged_warm, with_pool};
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
        let taints = json!([{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]);
        cluster.answer(
            "/api/v1/nodes/node-1",
            200,
            json!({"metadata": {}, "spec": {"taints": taints}}),
        );
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_warm_vm_gives_its_quota_to_a_pod() {
    rig::run(async |sim| {
        sim.scenario(json!({"quota": {"standardDCASv5Family": 4}})).await;
        let sizes = format!("{},Standard_DC8as_v5", SIZES.1);
        let daemon = with_pool(&serve(&sim, 3).env(SIZES.0, sizes), 2).await;
        daemon.wait_for_log("cannot add a warm VM").await;

        let larger_than_the_quota = sim.pod("huge").await.annotate("default_vcpus", "8");
        larger_than_the_quota.try_run().await.err().unwrap();
        assert!(!daemon.log().contains("gives way") && daemon.warm_vms().await == 2);

        let pod = sim.pod("large").await.annotate("default_vcpus", "4");
        let _agent = pod.run().await;
        assert_eq!(pod.vm().await.size, "Standard_DC4as_v5");
        assert_eq!(tagged_warm(&sim).await, [""; 0]);
    });
}

#[test]
fn a_warm_vm_gives_its_quota_to_a_pod_of_another_node() {
    const LEASES: &str = "/apis/coordination.k8s.io/v1";
    rig::run(async |sim| {
        sim.scenario(json!({"quota": {"standardDCASv5Family": 2}})).await;
        let cluster = Kubernetes::start().await;
        cluster.allow_watches();
        cluster.answer(
            "/api/v1/nodes/node-1",
            200,
            json!({"metadata": {"name": "node-1", "uid": "uid"}}),
        );
        // So slow that the pod outwaits the deletion on a busy machine.
        let settings = [("KUBECONFIG", &*cluster.kubeconfig), ("TIME_SCALE", "6")];
        let path = format!("{LEASES}/namespaces/default/leases/peerpod-azure.node.node-1");
        cluster.answer(&path, 200, json!({"metadata": {}}));
        let _idle = with_pool(&serve(&sim, 1).envs(&settings), 1).await;
        let patch_with = async |words| {
            let find = async || {
                cluster
                    .bodies(&Method::PATCH, &path)
                    .into_iter()
                    .find(|it| it.to_string().contains(words))
            };
            eventually(words, find).await
        };
        let mut lease = patch_with("idle_vcpus").await;
        cluster.answer(&path, 200, lease.clone());
        cluster.answer(&format!("{LEASES}/leases"), 200, json!({"metadata": {}, "items": [lease]}));

        let needy = sim.serve().node("node-2").envs(&settings).start().await;
        cluster.answer_for_pod(
            "web",
            200,
            json!({"metadata": {"uid": "u"}, "spec": {"nodeName": "node-2"}}),
        );
        let pod = sim.pod("web").await.on(&needy);
        let apply_request = async {
            lease["metadata"]["annotations"] =
                patch_with("give-way").await["metadata"]["annotations"].take();
            cluster.answer(&path, 200, lease);
        };
        tokio::join!(pod.run(), apply_request);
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
