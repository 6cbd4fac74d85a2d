//! Which VMs and parts the commands for people take to be the cluster's.

use serde_json::{Value, json};

use super::assert_exit;
use super::vm::{names, seed, vm};
use crate::rig::{self, CLUSTER_UID, Kubernetes, Sim, assert_contains, file};

/// Ours, and that of another cluster with the same name.
async fn seed_namesakes(sim: &Sim) {
    seed(sim, "ours", json!({"foreign": false})).await;
    seed(sim, "theirs", json!({"peerpod-cluster-uid": "another"})).await;
}

#[test]
fn no_data_disk_is_taken_for_a_part_whatever_its_name() {
    rig::run(async |sim| {
        for name in ["podvm-postgres-disk", "podvm-web-0123abcd-disk"] {
            sim.post("/disks", json!({"name": name})).await;
        }
        let listed = vm(&sim, "list").output().await.stdout;
        assert!(!listed.contains("-disk"), "{listed}");
        assert_exit(&vm(&sim, "delete --all --yes").output().await, 0, "There are no pod VMs");
        assert_eq!(sim.inventory().await.data_disks.len(), 2);
    });
}

#[test]
fn a_data_disk_that_takes_the_name_of_a_deleted_vms_os_disk_stays() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        let name = pod.vm().await.name;
        sim.fault(json!({"operation": "disk.get", "do": "hold"})).await;
        pod.stop().await.unwrap();
        sim.wait_until_held().await;
        sim.post("/disks", json!({"name": format!("{name}-disk")})).await;
        sim.release_held().await;
        sim.assert_nothing_left().await;
        assert_eq!(sim.inventory().await.data_disks.len(), 1);
    });
}

#[test]
fn a_context_that_cannot_be_used_is_not_the_same_as_none() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        seed(&sim, "theirs", json!({"peerpod-cluster-uid": "another"})).await;
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap();
        let plug_in = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "false"});
        config["users"] = json!([{"name": "me", "user": {"exec": plug_in}}]);
        config["contexts"][0]["context"]["user"] = "me".into();
        cluster.answer("/api/v1/namespaces/kube-system", 403, json!({"code": 403}));

        let (failing, damaged) = (file("failing", config.to_string()), file("damaged", "{{{"));
        for kubeconfig in [&failing, &damaged, &cluster.kubeconfig] {
            for args in ["delete theirs --yes", "delete --all --yes"] {
                let output = vm(&sim, args).env("KUBECONFIG", kubeconfig).output().await;
                assert_exit(&output, 1, "cannot tell which cluster");
            }
        }
        assert!(sim.requests("vm.delete").await.is_empty());
    });
}

#[test]
fn a_vm_with_no_uid_is_not_deleted_by_a_name_that_two_clusters_have() {
    rig::run(async |sim| {
        seed_namesakes(&sim).await;
        let tags = json!({
            "peerpod-cluster": "simulated", "peerpod-node": "node-1", "peerpod-sandbox": "s",
            "peerpod-namespace": "default", "peerpod-pod": "old",
        });
        sim.post("/vms", json!({"name": "old", "tags": tags})).await;
        assert_exit(&vm(&sim, "delete old --yes").output().await, 1, "--cluster-uid");
        assert!(sim.requests("vm.delete").await.is_empty());
    });
}

#[test]
fn a_name_that_two_clusters_have_is_refused_until_one_is_chosen() {
    rig::run(async |sim| {
        seed_namesakes(&sim).await;
        let delete = vm(&sim, "delete --all --yes");
        let refused = delete.output().await;
        assert_exit(&refused, 1, &format!("another and {CLUSTER_UID}"));
        assert_contains(&refused.stderr, "--cluster-uid");
        assert!(sim.requests("vm.delete").await.is_empty());

        let chosen = delete.arg(&format!("--cluster-uid={CLUSTER_UID}"));
        assert_exit(&chosen.output().await, 0, "ours is deleted");
        sim.assert_nothing_left().await;
    });
}

#[test]
fn the_uid_counts_before_a_name_that_has_changed() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        seed_namesakes(&sim).await;
        let renamed =
            |args| vm(&sim, args).env("KUBECONFIG", &cluster.kubeconfig).env("CLUSTER_NAME", "new");
        assert_eq!(names(renamed("list")).await, ["ours"]);
        assert_exit(&renamed("delete --all --yes").output().await, 0, "ours is deleted");
        sim.assert_nothing_left().await;
    });
}

#[test]
fn naming_another_cluster_than_the_contexts_deletes_nothing() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        seed(&sim, "ours", json!({})).await;
        seed(&sim, "theirs", json!({"peerpod-cluster": "other", "peerpod-cluster-uid": "2"})).await;
        let delete = vm(&sim, "delete --all --yes").env("KUBECONFIG", &cluster.kubeconfig);
        assert_exit(&delete.clone().arg("--cluster-name=other").output().await, 1, "not named");

        let metadata = json!({"namespace": "own"});
        let settings = json!({"metadata": metadata, "data": {"CLUSTER_NAME": "simulated"}});
        cluster.answer("/api/v1/configmaps", 200, json!({"metadata": {}, "items": [settings]}));
        let absent = json!({"status": "Failure", "reason": "NotFound", "code": 404});
        cluster.answer("/api/v1/namespaces/own/configmaps/peerpod-azure-profiles", 404, absent);
        assert_exit(&delete.arg("--cluster-name=emptied").output().await, 1, "not named");
        assert!(sim.requests("vm.delete").await.is_empty());
    });
}
