//! Sandboxes that the container runtime has forgotten: the shim stays connected, and no StopVM comes.

use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use crate::rig::{self, Agent, Kubernetes, Launch, Pod, Sim, eventually};

/// Lookups come every 20 ms, so this many outlast the grace period.
const BEYOND_GRACE: usize = 15;

fn serve(sim: &Sim, cluster: &Kubernetes) -> Launch {
    let sweeps = [("SWEEP_INTERVAL", "20ms"), ("SWEEP_GRACE", "100ms")];
    sim.serve().env("KUBECONFIG", &cluster.kubeconfig).envs(&sweeps)
}

async fn connected(sim: &Sim, name: &str) -> (Pod, Agent) {
    let pod = sim.pod(name).await;
    let agent = pod.run().await;
    agent.check().await.unwrap();
    (pod, agent)
}

async fn wait_until_only(sim: &Sim, pod: &Pod) {
    let vm = pod.vm().await.name;
    eventually("only the live sandbox has a VM", async || {
        sim.inventory().await.vms.iter().map(|vm| &vm.name).eq([&vm])
    })
    .await;
}

#[test]
fn a_sandbox_whose_pod_is_deleted_or_replaced_or_has_ended_is_stopped() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = serve(&sim, &cluster).start().await;
        cluster.put_pod("db", "first", json!({}));
        cluster.put_pod("job", "evicted", json!({}));
        let _shims = join_all(["web", "db", "job"].map(|name| connected(&sim, name))).await;
        let ended = json!({"metadata": {"uid": "evicted"}, "status": {"phase": "Failed"}});
        cluster.answer_for_pod("job", 200, ended);
        cluster.delete_pod("web");
        cluster.put_pod("db", "second", json!({}));
        sim.assert_nothing_left().await;
    });
}

#[test]
fn an_api_server_that_fails_or_refuses_proves_nothing() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = serve(&sim, &cluster).start().await;
        let (pod, agent) = connected(&sim, "web").await;
        pod.remove_netns().await;
        for (status, body) in [
            (500, json!({"status": "Failure", "reason": "InternalError", "code": 500})),
            (403, json!({"status": "Failure", "reason": "Forbidden", "code": 403})),
            (404, json!("a proxy's page")),
            (200, json!({})),
        ] {
            cluster.answer_for_pod("web", status, body);
            cluster.let_lookups_pass("web", BEYOND_GRACE).await;
            agent.check().await.unwrap();
        }
        cluster.delete_pod("web");
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_static_pod_outlives_its_mirror_and_has_no_peer_pod() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let mirror = json!({"kubernetes.io/config.mirror": "hash"});
        cluster.put_pod("static", "first", mirror.clone());
        let _relay = sim.start_relay().await;
        let serve = serve(&sim, &cluster).with_relay();
        let mut daemon = serve.start().await;
        let (pod, agent) = connected(&sim, "static").await;
        assert!(cluster.bodies(&Method::POST, "/peerpods").is_empty());

        daemon.kill().await;
        cluster.delete_pod("static");
        let _daemon = serve.start().await;
        cluster.let_lookups_pass("static", BEYOND_GRACE).await;
        cluster.put_pod("static", "second", mirror);
        cluster.let_lookups_pass("static", BEYOND_GRACE).await;
        agent.check().await.unwrap();

        cluster.delete_pod("static");
        pod.remove_netns().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_pods_newer_sandbox_stops_its_older_one() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let _forgotten = connected(&sim, "web").await;
        let (newer, agent) = connected(&sim, "web").await;
        wait_until_only(&sim, &newer).await;

        // A namesake is another pod, and the first may still be shutting down.
        cluster.put_pod("web", "another", json!({}));
        let _namesake = connected(&sim, "web").await;
        agent.check().await.unwrap();
    });
}

#[test]
fn of_two_adopted_sandboxes_of_one_pod_the_one_without_a_netns_is_stopped() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _relay = sim.start_relay().await;
        let serve = serve(&sim, &cluster).with_relay();
        let mut daemon = serve.clone().env("SWEEP_GRACE", "1h").start().await;
        cluster.put_pod("web", "uid-1", json!({}));
        let (older, _forgotten) = connected(&sim, "web").await;
        cluster.put_pod("web", "uid-2", json!({}));
        let (newer, agent) = connected(&sim, "web").await;
        daemon.kill().await;

        // The journal as the first release leaves it, with both sandboxes under one UID.
        let record = format!("{}/{}/sandbox.json", rig::PODS_DIR, older.id);
        let text = std::fs::read_to_string(&record).unwrap();
        std::fs::write(&record, text.replace("uid-1", "uid-2")).unwrap();
        older.remove_netns().await;
        let _daemon = serve.start().await;
        wait_until_only(&sim, &newer).await;
        agent.check().await.unwrap();
    });
}
