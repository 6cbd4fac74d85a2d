//! When a node keeps warm VMs, and when they make way.

use serde_json::json;

use super::{assert_nothing_left_after, is_warm, misses, serve, tagged_warm, with_pool};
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
fn an_idle_pool_empties_and_the_next_pod_brings_it_back() {
    rig::run(async |sim| {
        let daemon = serve(&sim, 1).env("WARM_IDLE", "3s").start().await;
        eventually("a VM is asked for", async || !sim.requests("vm.put").await.is_empty()).await;
        sim.assert_nothing_left().await;
        assert!(!is_warm(&sim.pod("web").await.run_with_pause().await.1));
        assert_eq!(misses(&daemon, "idle").await, 1.0);
        eventually("it refills", async || sim.requests("vm.put").await.len() >= 3).await;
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
fn warm_vms_count_against_the_guard_on_cost_and_never_against_pods() {
    rig::run(async |sim| {
        let daemon = with_pool(&serve(&sim, 5).env("PEERPODS_LIMIT_PER_NODE", 1), 2).await;
        let initdata = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = ''";
        let mut agents = Vec::new();
        for (name, warm) in [("first", 1), ("second", 0)] {
            agents.push(sim.pod(name).await.annotate("cc_init_data", initdata).run().await);
            daemon.wait_for_pool(warm).await;
        }
        assert_eq!(sim.requests("vm.put").await.len(), 4);
    });
}

#[test]
fn a_warm_vm_that_held_no_quota_does_not_count_as_having_given_way() {
    rig::run(async |sim| {
        sim.scenario(json!({"quota": {"standardDCASv5Family": 4}})).await;
        let sizes = "Standard_DC2as_v5,Standard_DC4as_v5";
        let daemon = with_pool(&serve(&sim, 3).env("AZURE_INSTANCE_SIZES", sizes), 2).await;
        sim.fault(json!({"operation": "vm.put", "do": "hold"})).await;
        sim.wait_until_held().await;
        let pod = sim.pod("large").await.annotate("default_vcpus", "4");
        let refuse_the_third = async {
            daemon.wait_for_log("gives way to a pod").await;
            sim.release_held().await;
        };
        tokio::join!(pod.run(), refuse_the_third).0.check().await.unwrap();
    });
}

#[test]
fn a_spot_pool_does_not_give_way_for_quota_that_it_does_not_hold() {
    rig::run(async |sim| {
        sim.scenario(json!({"quota": {"cores": 0}})).await;
        let profiles = "profiles: [{name: spot, namespaces: [batch], \
                        settings: {AZURE_SPOT: true, WARM_VMS: 1}}]";
        let serve = sim.serve().env("PROFILES_FILE", rig::file("profiles.yaml", profiles));
        let _daemon = with_pool(&serve, 1).await;
        let warm = tagged_warm(&sim).await;

        assert!(sim.pod("regular").await.try_run().await.is_err());
        assert_eq!(tagged_warm(&sim).await, warm);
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
