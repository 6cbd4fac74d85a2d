//! A pod that starts while the daemons are being withdrawn. `e2e/local` has the whole uninstall.

use http::Method;
use serde_json::{Value, json};

use super::assert_exit;
use crate::rig::{self, Kubernetes, eventually};

fn list(items: Value) -> Value {
    json!({"metadata": {}, "items": items})
}

#[test]
fn a_vm_that_comes_while_the_daemons_exit_is_noticed() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let labels = json!({"app.kubernetes.io/component": "daemon"});
        let ours =
            json!({"metadata": {"name": "peerpod-azure", "namespace": "own", "labels": labels}});
        let daemon_set = "/apis/apps/v1/namespaces/own/daemonsets/peerpod-azure";
        cluster.answer("/apis/coordination.k8s.io/v1/leases", 200, list(json!([])));
        cluster.answer("/apis/apps/v1/daemonsets", 200, list(json!([ours])));
        cluster.answer("/api/v1/pods", 200, list(json!([ours])));
        cluster.answer(daemon_set, 200, ours);

        let start_a_pod = async {
            let is_deleted = async || !cluster.bodies(&Method::DELETE, daemon_set).is_empty();
            eventually("the daemons are told to exit", is_deleted).await;
            cluster.put_peer_pod("shop", "podvm-late");
            cluster.answer("/api/v1/pods", 200, list(json!([])));
        };
        let withdraw = sim.command(&["withdraw"]).env("KUBECONFIG", &cluster.kubeconfig);
        assert_exit(&tokio::join!(withdraw.output(), start_a_pod).0, 1, "podvm-late runs a pod");
    });
}

#[test]
fn a_daemons_last_report_has_the_start_that_its_shutdown_waited_for() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        cluster.answer("/api/v1/nodes/node-1", 200, json!({"metadata": {"uid": "uid"}}));
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay().env("KUBECONFIG", &cluster.kubeconfig);
        // At this pace the shutdown waits long enough for the StartVM.
        let mut daemon = serve.env("TIME_SCALE", 1).start().await;
        let reports = || cluster.bodies(&Method::PATCH, "/peerpod-azure.node.node-1");
        eventually("it has reported", async || !reports().is_empty()).await;
        let pod = sim.pod("web").await;
        pod.create().await.unwrap();

        daemon.signal(nix::sys::signal::Signal::SIGTERM);
        daemon.wait_for_log("shutting down").await;
        pod.start().await.unwrap();
        assert!(daemon.wait().await.success());
        let last = &reports().pop().unwrap()["metadata"]["annotations"]["peerpod-azure/status"];
        assert_eq!(serde_json::from_str::<Value>(last.as_str().unwrap()).unwrap()["vms"], 1);
    });
}
