//! Each DELETE rests on what is true when it is sent, and no stored time puts a sweep off.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{self, CLUSTER_UID, Kubernetes, Launch, PODS_DIR, Sim, eventually};

const WARM: &str = "podvm-warm-1";

async fn seed_warm(sim: &Sim, node: &str) {
    let tags = json!({
        "peerpod-cluster": "simulated", "peerpod-cluster-uid": CLUSTER_UID, "peerpod-node": node,
        "peerpod-sandbox": "warm-1", "peerpod-namespace": "-", "peerpod-pod": "warm",
    });
    sim.post("/vms", json!({"name": WARM, "tags": tags, "foreign": false})).await;
}

fn list(items: Value) -> Value {
    json!({"metadata": {}, "items": items})
}

/// A daemon that holds the sweep's Lease.
fn sweeper(sim: &Sim, cluster: &Kubernetes) -> Launch {
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/peerpod-azure-sweep";
    cluster.answer(lease, 200, json!({"metadata": {"resourceVersion": "1"}}));
    sim.serve().env("KUBECONFIG", &cluster.kubeconfig).env("SWEEP_INTERVAL", "100ms")
}

#[test]
fn a_node_that_returns_while_a_sweeps_delete_is_throttled_keeps_its_vm() {
    rig::run_each(&["daemon", "restarted daemon", "command"], async |sim, &who| {
        let cluster = Kubernetes::start().await;
        cluster.answer("/api/v1/pods", 200, list(json!([])));
        cluster.put_peer_pod("shop", WARM);
        seed_warm(&sim, "away").await;
        let throttle = json!({"operation": "vm.delete", "do": "status", "status": 429, "retry_after": 20, "times": 0});
        sim.fault(throttle).await;
        let command =
            sim.command(&["vm", "sweep", "--delete"]).env("KUBECONFIG", &cluster.kubeconfig);
        let launch = if who == "command" { command } else { sweeper(&sim, &cluster) };
        let mut process = launch.spawn_process();
        eventually("it is throttled", async || !sim.requests("vm.delete").await.is_empty()).await;

        if who == "restarted daemon" {
            process.kill().await;
        }
        cluster.answer("/api/v1/nodes", 200, list(json!([{"metadata": {"name": "away"}}])));
        if who == "restarted daemon" {
            process = launch.spawn_process();
        }
        process.wait_for_log("may be wanted after all").await;
        sim.clear_faults().await;
        if who == "command" {
            assert!(process.wait().await.success());
        }
        let record = format!("{PODS_DIR}/warm-1");
        eventually("it is forgotten", async || !fs::exists(&record).unwrap()).await;
        assert_eq!(sim.inventory().await.vms[0].state, "Succeeded");
        assert!(!cluster.has_released(WARM));
    });
}

#[test]
fn a_vm_that_is_given_away_while_its_delete_is_throttled_stays() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        let name = pod.vm().await.name;
        sim.fault(json!({"operation": "vm.delete", "do": "status", "status": 429, "retry_after": 20, "times": 0})).await;
        let give_away = async {
            sim.let_requests_pass("vm.delete", 1).await;
            sim.give_away(&name, json!({"team": "other"})).await;
            daemon.wait_for_log("no DELETE was sent").await;
            sim.clear_faults().await;
        };
        tokio::join!(pod.stop(), give_away).0.unwrap();
        daemon.wait_for_log("is not this sandbox's").await;
        assert_eq!(sim.inventory().await.foreign_vms, [name]);
    });
}

#[test]
fn a_note_that_puts_the_sweep_off_by_a_year_does_not() {
    rig::run(async |sim| {
        seed_warm(&sim, "node-1").await;
        let cluster = Kubernetes::start().await;
        let due = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(365 * 24);
        fs::create_dir_all(PODS_DIR).unwrap();
        fs::write(format!("{PODS_DIR}/.next-sweep"), due.to_string()).unwrap();
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let _daemon = serve.env("SWEEP_INTERVAL", "20ms").start().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_sweep_that_a_bug_ends_is_counted_and_started_again() {
    rig::run(async |sim| {
        let daemon = sim.serve().env("SIM_PANIC", "sweep:node-1").start().await;
        let ends = async || {
            daemon.metrics().await.sum("peerpod_task_ends_total", &[("task", "node_sweep")])
        };
        eventually("it has ended twice", async || ends().await >= 2.0).await;
    });
}
