//! What the cluster is told of a node, and what becomes of one that has lost its daemon.

use http::Method;
use serde_json::{Value, json};

use crate::rig::{self, CLUSTER_UID, Kubernetes, Sim, assert_contains, eventually};

const VM: &str = "kata.peerpods.io/vm";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

fn list(items: Value) -> Value {
    json!({"metadata": {}, "items": items})
}

fn node(name: &str, capacity: u32) -> Value {
    let conditions = ["Ready", "PeerPodsReady"].map(|it| json!({"type": it, "status": "True"}));
    let status = json!({"capacity": {VM: capacity.to_string()}, "conditions": conditions});
    let owner = json!({"kata.peerpods.io/caa-owner": "daemon"});
    json!({"metadata": {"name": name, "uid": "uid", "annotations": owner}, "status": status})
}

fn put_node(cluster: &Kubernetes, node: &Value) {
    let path = format!("/api/v1/nodes/{}", node["metadata"]["name"].as_str().unwrap());
    cluster.answer(&path, 200, node.clone());
    cluster.answer(&format!("{path}/status"), 200, node.clone());
    cluster.answer("/api/v1/nodes", 200, list(json!([node])));
}

/// Each has its name as its UID. All but `daemon` hold a VM.
fn put_pods(cluster: &Kubernetes, names: &[&str]) {
    let pod = |name: &&str| {
        let container =
            json!({"name": "c", "resources": {"limits": {VM: "1"}, "requests": {VM: "1"}}});
        let spec = json!({"containers": Vec::from_iter((*name != "daemon").then_some(container))});
        json!({"metadata": {"namespace": "default", "name": name, "uid": name}, "spec": spec})
    };
    cluster.answer("/api/v1/pods", 200, list(names.iter().map(pod).collect()));
}

/// Every capacity that has been written for the node.
fn capacities(cluster: &Kubernetes, node: &str) -> Vec<Value> {
    let patches = cluster.bodies(&Method::PATCH, &format!("/nodes/{node}/status"));
    patches.iter().filter_map(|patch| patch["status"]["capacity"].get(VM).cloned()).collect()
}

/// The report of a node whose daemon has been silent for years.
fn put_old_report(cluster: &Kubernetes, node: &str) -> String {
    let name = format!("peerpod-azure.node.{node}");
    let spec = json!({"holderIdentity": node, "leaseDurationSeconds": 180, "renewTime": "2020-01-01T00:00:00.000000Z"});
    let lease = json!({"metadata": {"name": name}, "spec": spec});
    cluster.answer("/apis/coordination.k8s.io/v1/leases", 200, list(json!([lease])));
    cluster.answer(&format!("{LEASES}/{name}"), 200, lease);
    name
}

async fn seed(sim: &Sim, node: &str, pod: &str) {
    let tags = json!({
        "peerpod-cluster-uid": CLUSTER_UID, "peerpod-node": node, "peerpod-sandbox": pod,
        "peerpod-namespace": "default", "peerpod-pod": pod,
    });
    sim.post("/vms", json!({"name": format!("podvm-{pod}"), "tags": tags, "foreign": false})).await;
}

#[test]
fn the_capacity_never_falls_below_what_the_pods_hold() {
    rig::run_each(&[("listed", "3"), ("unlisted", "10")], async |sim, &(pods, expected)| {
        let cluster = Kubernetes::start().await;
        put_node(&cluster, &node("node-1", 10));
        put_pods(&cluster, &["a", "b", "c"]);
        if pods == "unlisted" {
            cluster.answer("/api/v1/pods", 500, json!({"status": "Failure", "code": 500}));
        }
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let _daemon = serve.env("PEERPODS_LIMIT_PER_NODE", 2).start().await;
        let written = eventually("it is written", async || capacities(&cluster, "node-1").pop());
        assert_eq!(written.await, expected);
        put_pods(&cluster, &["a"]);
        eventually("it falls", async || capacities(&cluster, "node-1").contains(&json!("2"))).await;
    });
}

#[test]
fn a_node_that_has_lost_its_daemon_loses_its_capacity_and_the_vms_that_have_no_pod() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        put_node(&cluster, &node("left", 10));
        put_pods(&cluster, &["daemon", "web"]);
        let report = put_old_report(&cluster, "left");
        // A term of years is no reason to wait for years.
        let term = json!({"holderIdentity": "left", "leaseDurationSeconds": i32::MAX, "renewTime": "2020-01-01T00:00:00.000000Z"});
        let sweep = json!({"metadata": {"resourceVersion": "1"}, "spec": term});
        cluster.answer(&format!("{LEASES}/peerpod-azure-sweep"), 200, sweep);
        for pod in ["web", "deleted"] {
            seed(&sim, "left", pod).await;
        }
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let _daemon = serve.env("SWEEP_INTERVAL", "50ms").start().await;
        let vms = async || Vec::from_iter(sim.inventory().await.vms.into_iter().map(|vm| vm.name));
        sim.let_requests_pass("vm.list", 8).await;
        assert_eq!((vms().await.len(), capacities(&cluster, "left")), (2, Vec::new()));

        put_pods(&cluster, &["web"]);
        eventually("one VM goes", async || vms().await == ["podvm-web"]).await;
        eventually("it is closed", async || capacities(&cluster, "left").contains(&json!("1")))
            .await;
        assert!(cluster.bodies(&Method::DELETE, &report).is_empty());

        put_pods(&cluster, &[]);
        sim.assert_nothing_left().await;
        eventually("its report goes", async || {
            !cluster.bodies(&Method::DELETE, &report).is_empty()
        })
        .await;
        assert!(capacities(&cluster, "left").contains(&Value::Null));
    });
}

#[test]
fn a_node_is_left_to_any_daemon_of_ours_and_without_one_loses_the_vms_of_ended_pods() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        put_node(&cluster, &node("left", 10));
        let labels = json!({"app.kubernetes.io/name": "peerpod-azure", "app.kubernetes.io/component": "daemon"});
        let daemon = json!({"metadata": {"name": "new", "uid": "new", "labels": labels}});
        let job = json!({"metadata": {"namespace": "default", "name": "job"}, "status": {"phase": "Succeeded"}});
        cluster.answer("/api/v1/pods", 200, list(json!([daemon, job])));
        let ahead = json!({"holderIdentity": "left", "leaseDurationSeconds": 180, "renewTime": "2999-01-01T00:00:00.000000Z"});
        let report = json!({"metadata": {"name": "peerpod-azure.node.left"}, "spec": ahead});
        cluster.answer("/apis/coordination.k8s.io/v1/leases", 200, list(json!([report])));
        let sweep = json!({"metadata": {"resourceVersion": "1"}});
        cluster.answer(&format!("{LEASES}/peerpod-azure-sweep"), 200, sweep);
        seed(&sim, "left", "job").await;
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let _daemon = serve.env("SWEEP_INTERVAL", "50ms").start().await;
        sim.let_requests_pass("vm.list", 8).await;
        assert_eq!(
            (sim.inventory().await.vms.len(), capacities(&cluster, "left")),
            (1, Vec::new())
        );

        cluster.answer("/api/v1/pods", 200, list(json!([job])));
        sim.assert_nothing_left().await;
    });
}

#[test]
fn the_report_of_a_node_with_vms_does_not_go_with_the_node() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        put_node(&cluster, &node("node-1", 10));
        let report = put_old_report(&cluster, "node-1");
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let latest = || cluster.bodies(&Method::PATCH, &report).pop();
        let owners = || Some(latest()?["metadata"]["ownerReferences"].as_array()?.len());
        eventually("the Node owns it", async || owners() == Some(1)).await;
        let _agent = sim.pod("web").await.run().await;
        eventually("nothing owns it", async || owners() == Some(0)).await;

        cluster.answer("/api/v1/nodes", 200, list(json!([])));
        cluster.answer("/apis/coordination.k8s.io/v1/leases", 200, list(json!([latest()])));
        let output =
            sim.command(&["withdraw"]).env("KUBECONFIG", &cluster.kubeconfig).output().await;
        assert_eq!(output.code, 1);
        assert_contains(&output.stderr, "the node node-1 has 1");
    });
}

#[test]
fn a_missing_runtime_handler_or_class_is_named() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let with_handlers = |names: &[&str]| {
            let mut node = node("node-1", 10);
            node["status"]["runtimeHandlers"] =
                names.iter().map(|name| json!({"name": name})).collect();
            put_node(&cluster, &node);
        };
        with_handlers(&["", "runc"]);
        let daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        assert_eq!(daemon.probe("/readyz").await, Some(503));
        assert_contains(&daemon.log(), "has not loaded the handler kata-remote");
        with_handlers(&["", "runc", "kata-remote"]);
        daemon.wait_for_log("can start pods again").await;

        for (handler, code) in [("kata-qemu", 1), ("kata-remote", 0)] {
            let classes = list(json!([{"metadata": {"name": "peerpod"}, "handler": handler}]));
            cluster.answer("/apis/node.k8s.io/v1/runtimeclasses", 200, classes);
            let output =
                sim.command(&["status"]).env("KUBECONFIG", &cluster.kubeconfig).output().await;
            assert_eq!(
                (output.code, output.stdout.contains("RuntimeClassMissing")),
                (code, code == 1)
            );
        }
    });
}

#[test]
fn a_slow_post_of_the_peer_pod_holds_up_no_warm_start_and_leaves_no_finalizer() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let daemon =
            sim.serve().env("KUBECONFIG", &cluster.kubeconfig).env("WARM_VMS", 1).start().await;
        daemon.wait_for_pool(1).await;
        cluster.hold_peer_pods(true);
        let pod = sim.pod("web").await;
        let (_agent, vm) = pod.run_with_pause().await;
        pod.stop().await.unwrap();
        daemon.wait_for_log(&format!("deleted VM {vm}")).await;
        assert!(!daemon.log().contains("timed out") && !cluster.has_released(&vm));
        cluster.hold_peer_pods(false);
        eventually("it is released", async || cluster.has_released(&vm)).await;
    });
}
