//! The retagging of a claimed VM, and `ERASE_USER_DATA`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{serve, with_pool};
use crate::rig::{self, Kubernetes, Pod, eventually};

async fn await_erasure(pod: &Pod) {
    let erased = BASE64_STANDARD.encode("#cloud-config\n");
    eventually("the userData is erased", async || pod.vm().await.user_data == erased).await;
}

#[test]
fn one_request_retags_a_claimed_vm_and_erases_its_user_data() {
    rig::run(async |sim| {
        let serve = serve(&sim, 1).env("TAGS", "team=a");
        let _daemon = with_pool(&serve, 1).await;
        let pod = sim.pod("web").await;
        let _running = pod.run_with_pause().await;
        await_erasure(&pod).await;

        let tags = pod.vm().await.tags;
        assert_eq!((&*tags["peerpod-pod"], &*tags["team"]), ("web", "a"));
        assert!(tags.contains_key("platform-added") && !tags.contains_key("peerpod-warm"));
        assert_eq!(sim.requests("vm.patch").await.len(), 1);
    });
}

#[test]
fn an_erasure_that_fails_is_reported_and_outlasts_a_restart() {
    rig::run(async |sim| {
        let (_relay, cluster) = (sim.start_relay().await, Kubernetes::start().await);
        let serve = sim.serve().with_relay().env("KUBECONFIG", &cluster.kubeconfig);
        let mut daemon = serve.start().await;
        sim.fault(json!({"operation": "vm.patch", "do": "status", "status": 409, "times": 0}))
            .await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        cluster.event("PeerPodWarning", "cannot erase the userData").await;
        assert!(daemon.metrics().await.sum("peerpod_vm_update_failures_total", &[]) >= 2.0);

        daemon.kill().await;
        sim.clear_faults().await;
        let _daemon = serve.start().await;
        await_erasure(&pod).await;
        agent.check().await.unwrap();
        assert!(sim.requests("vm.patch").await.iter().all(|it| it.body.get("tags").is_none()));
    });
}

#[test]
fn a_vm_that_is_given_away_before_the_request_lands_is_not_changed() {
    rig::run(async |sim| {
        let daemon = with_pool(&serve(&sim, 1), 1).await;
        sim.fault(json!({"operation": "vm.patch", "do": "hold"})).await;
        let (_agent, vm) = sim.pod("web").await.run_with_pause().await;
        sim.wait_until_held().await;
        sim.give_away(&vm, json!({"owner": "someone"})).await;
        sim.release_held().await;
        daemon.wait_for_log("no longer ours, so it is not changed").await;
        assert_eq!(sim.get::<Vec<String>>("/violations").await, [""; 0]);
    });
}
