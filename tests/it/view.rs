//! The watched view of the Node and its Pods. `e2e/local` has it with the real API server.

use http::Method;
use serde_json::{Value, json};

use crate::rig::{self, Kubernetes, eventually};

const NODE: &str = "/api/v1/nodes/node-1";
const STATUS: &str = "/api/v1/nodes/node-1/status";

fn node(capacity: Value) -> Value {
    let message = "peerpod-azure can start peer pods";
    let ready =
        json!({"type": "PeerPodsReady", "status": "True", "reason": "Ready", "message": message});
    let status = json!({"capacity": capacity, "conditions": [ready]});
    json!({"metadata": {"name": "node-1", "uid": "uid"}, "status": status})
}

#[test]
fn nothing_is_polled_while_it_is_watched_and_a_deletion_is_still_confirmed() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        cluster.allow_watches();
        let advertised = node(json!({"kata.peerpods.io/vm": "10"}));
        cluster.answer(NODE, 200, advertised.clone());
        cluster.answer(STATUS, 200, advertised.clone());
        let settings = [("SWEEP_INTERVAL", "100ms"), ("SWEEP_GRACE", "1ms")];
        let _daemon =
            sim.serve().env("KUBECONFIG", &cluster.kubeconfig).envs(&settings).start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;

        // Each list of VMs marks a round of the daemon's checks.
        let reads = || [NODE, "/pods/web"].map(|path| cluster.bodies(&Method::GET, path).len());
        sim.let_requests_pass("vm.list", 2).await;
        let before = reads();
        sim.let_requests_pass("vm.list", 5).await;
        assert_eq!(reads(), before);

        let patches = || cluster.bodies(&Method::PATCH, STATUS).len();
        let patched = patches();
        cluster.answer(NODE, 200, node(json!({})));
        eventually("the capacity is put back", async || patches() > patched).await;

        // The watch says that the Pod has gone, and a read does not.
        cluster.answer_for_pod("web", 500, json!({"status": "Failure", "code": 500}));
        cluster.let_lookups_pass("web", 3).await;
        pod.assert_reachable().await;
        cluster.delete_pod("web");
        eventually("the VM goes", async || sim.inventory().await.vms.is_empty()).await;
    });
}
