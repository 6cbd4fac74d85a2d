//! Warm VMs that are dead, refuse their pod, or lose their daemon or their relay.

use std::fs;

use http::Method;
use serde_json::json;

use super::{assert_nothing_left_after, is_warm, misses, serve, tagged_warm, with_pool};
use crate::rig::{self, Condition, Kubernetes, PODS_DIR, assert_contains, eventually};

#[test]
fn a_dead_warm_vm_costs_its_pod_only_time() {
    rig::run_each(&["evicted", "silent"], async |sim, &death| {
        // So slow that no check comes first.
        let serve = serve(&sim, 1).env("TIME_SCALE", 4);
        let daemon = with_pool(&serve, 1).await;
        let dead = tagged_warm(&sim).await.remove(0);
        sim.set_condition("warm", Condition::SilentAgent).await;
        if death == "evicted" {
            sim.evict(&dead).await;
        }
        let pod = sim.pod("web").await;
        assert!(!is_warm(&pod.run_with_pause().await.1));
        assert_eq!(misses(&daemon, "dead").await, 1.0);
        eventually("it is deleted", async || !tagged_warm(&sim).await.contains(&dead)).await;
    });
}

#[test]
fn a_guest_that_is_only_slow_to_greet_serves_its_pod() {
    rig::run(async |sim| {
        let daemon = with_pool(&serve(&sim, 1).env("TIME_SCALE", 2), 1).await;
        let pod = sim.pod("web").await;
        sim.set_condition("warm", Condition::SilentAgent).await;
        let answer_late = async {
            daemon.wait_for_log("slow to answer").await;
            // Past the three seconds in which a dead one is given up.
            tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
            sim.set_condition("warm", Condition::Healthy).await;
        };
        let ((_agent, vm), ()) = tokio::join!(pod.run_with_pause(), answer_late);
        assert!(is_warm(&vm), "{vm}");
    });
}

#[test]
fn a_relay_that_is_down_is_not_taken_for_dead_vms() {
    rig::run(async |sim| {
        let mut relay = sim.start_relay().await;
        // So slow that the node is still healthy when the pod comes.
        let daemon = with_pool(&serve(&sim, 2).with_relay().env("TIME_SCALE", 4), 2).await;
        let pod = sim.pod("web").await;
        pod.create().await.unwrap();
        relay.kill().await;

        let bring_it_back = async {
            daemon.wait_for_log("requested VM podvm-web").await;
            sim.start_relay().await
        };
        let (started, _relay) = tokio::join!(pod.start(), bring_it_back);
        started.unwrap();
        assert_eq!(misses(&daemon, "unhealthy").await, 1.0);
        assert!(daemon.log().matches("giving up the warm VM").count() <= 1);
    });
}

#[test]
fn a_slow_claim_says_what_it_waits_for() {
    rig::run(async |sim| {
        let daemon = with_pool(&serve(&sim, 1), 1).await;
        let pod = sim.pod("web").await;
        pod.create().await.unwrap();
        sim.set_condition("warm", Condition::SilentAgent).await;
        pod.start().await.unwrap();
        daemon.wait_for_log("still waiting for a warm VM to answer").await;
    });
}

#[test]
fn a_warm_vm_that_dies_while_it_waits_is_replaced() {
    rig::run(async |sim| {
        let serve = serve(&sim, 1);
        let daemon = with_pool(&serve, 1).await;
        let dead = tagged_warm(&sim).await.remove(0);
        sim.set_condition(&dead, Condition::PortClosed).await;
        eventually(
            "it is replaced",
            async || matches!(&tagged_warm(&sim).await[..], [vm] if *vm != dead),
        )
        .await;
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}

#[test]
fn a_claim_that_does_not_take_fails_one_sandbox_and_the_pods_next_is_cold() {
    let cases = [
        (Condition::RefusesFiles, "policy refused the steps"),
        (Condition::RefusesHooks, "policy refused"),
        (Condition::FailingHook, "the step \"network\" failed: "),
    ];
    rig::run_each(&cases, async |sim, &(condition, words)| {
        let (_relay, cluster) = (sim.start_relay().await, Kubernetes::start().await);
        let serve = serve(&sim, 2).with_relay().env("KUBECONFIG", &cluster.kubeconfig);
        let daemon = with_pool(&serve, 2).await;
        sim.set_condition("warm", condition).await;

        let first = sim.pod("web").await;
        let agent = first.run().await;
        assert_contains(first.create_pause(&agent).await.unwrap_err().message(), words);
        first.stop().await.unwrap();
        assert_contains(&cluster.event("PeerPodVMFailed", words).await, "starts cold");
        assert!(agent.check().await.is_err());

        let second = sim.pod("web").await;
        assert!(!is_warm(&second.run_with_pause().await.1));
        assert_eq!(misses(&daemon, "failed_claim").await, 1.0);
        second.stop().await.unwrap();
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}

#[test]
fn repeated_refusals_switch_the_pool_off_and_pods_own_faults_do_not() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let node = json!({"metadata": {"name": "node-1", "uid": "uid"}});
        cluster.answer("/api/v1/nodes/node-1", 200, node);
        // So slow that the pool stays off.
        let serve = serve(&sim, 3).env("TIME_SCALE", 15);
        let daemon = serve.env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let mut number = 0;
        for condition in [Condition::FailingContainers, Condition::RefusesHooks] {
            daemon.wait_for_pool(3).await;
            sim.set_condition("warm", condition).await;
            for _ in 0..3 {
                number += 1;
                let pod = sim.pod(&format!("web-{number}")).await;
                cluster.put_pod(&pod.name, &pod.id, json!({}));
                pod.create_pause(&pod.run().await).await.unwrap_err();
                pod.stop().await.unwrap();
            }
        }
        daemon.wait_for_log("the pool is switched off").await;
        sim.assert_nothing_left().await;
        sim.pod("web").await.run_with_pause().await;
        assert_eq!(misses(&daemon, "switched_off").await, 1.0);
        assert_eq!(daemon.metrics().await.sum("peerpod_warm_refusals_total", &[]), 3.0);

        let own =
            "/apis/coordination.k8s.io/v1/namespaces/default/leases/peerpod-azure.node.node-1";
        let lease = eventually("the node reports it", async || {
            let reports = cluster.bodies(&Method::PATCH, own);
            reports.into_iter().find(|lease| lease.to_string().contains("switched off"))
        })
        .await;
        let leases = json!({"metadata": {}, "items": [lease]});
        cluster.answer("/apis/coordination.k8s.io/v1/leases", 200, leases);
        let status = sim.command(&["status"]).env("KUBECONFIG", &cluster.kubeconfig);
        assert_contains(&status.output().await.stdout, "profile default: the pool is switched off");
    });
}

#[test]
fn a_claimed_vm_that_was_never_retagged_survives_every_sweep_and_goes_with_its_pod() {
    rig::run_each(&["kept", "lost"], async |sim, &record| {
        sim.fault(json!({"operation": "vm.patch", "do": "status", "status": 403, "times": 0}))
            .await;
        let _relay = sim.start_relay().await;
        let serve = serve(&sim, 1).with_relay();
        let serve = serve.envs(&[("SWEEP_INTERVAL", "20ms"), ("SWEEP_GRACE", "0")]);
        let mut daemon = with_pool(&serve, 1).await;
        let pod = sim.pod("web").await;
        let (agent, vm) = pod.run_with_pause().await;
        daemon.wait_for_log("cannot retag").await;

        daemon.kill().await;
        if record == "lost" {
            fs::remove_file(pod.record()).unwrap();
        }
        let _daemon = serve.env("WARM_VMS", 0).start().await;
        sim.let_requests_pass("vm.list", 3).await;
        eventually("only it is left", async || tagged_warm(&sim).await == [vm.clone()]).await;
        agent.check().await.unwrap();
        pod.assert_reachable().await;

        pod.stop().await.unwrap();
        pod.remove_netns().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn neither_a_shutdown_nor_a_crash_nor_a_reboot_leaves_a_warm_vm() {
    rig::run_each(&["shutdown", "crash", "reboot"], async |sim, &end| {
        let mut daemon = with_pool(&serve(&sim, 2), 2).await;
        if end == "shutdown" {
            assert!(daemon.terminate().await.success());
            assert_eq!(tagged_warm(&sim).await, [""; 0]);
        } else {
            daemon.kill().await;
        }
        let mut next = sim.serve();
        if end == "reboot" {
            fs::remove_dir_all(PODS_DIR).unwrap();
            next = next.env("SWEEP_GRACE", "0");
        }
        let _daemon = next.start().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_warm_vm_that_azure_fails_after_its_guest_has_answered_is_replaced() {
    rig::run(async |sim| {
        sim.fault(
            json!({"operation": "vm.put", "do": "fail_operation", "code": "Late", "boots": true}),
        )
        .await;
        sim.fault(json!({"operation": "poll", "do": "hold"})).await;
        let daemon = with_pool(&serve(&sim, 1), 1).await;
        let failed = tagged_warm(&sim).await.remove(0);
        sim.release_held().await;
        daemon.wait_for_log("which Azure counts as failed").await;
        eventually("it goes", async || !tagged_warm(&sim).await.contains(&failed)).await;
    });
}
