//! What one node of a large, quiet cluster asks of ARM and of the API server in an hour.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::contender::Contender;
use crate::rig::{CLUSTER_UID, Kubernetes, Request, Sim};
use crate::stats::figures;
use crate::{Figures, crowd};

/// The hour takes three minutes.
pub const TIME_SCALE: u32 = 20;
const HOUR: Duration = Duration::from_secs(3600);
const NODES: usize = 500;
const PODS_PER_NODE: usize = 10;

/// Answers as a cluster would in which all is well, and `sweeper` holds the sweep's Lease.
pub async fn cluster(sweeper: &str) -> Kubernetes {
    let cluster = Kubernetes::start().await;
    cluster.allow_watches();
    let node = |number| json!({"metadata": {"name": format!("node-{number}"), "uid": "uid"}});
    let nodes = Value::from_iter((1..=NODES).map(node));
    cluster.answer("/api/v1/nodes", 200, json!({"metadata": {}, "items": nodes}));
    let mut own = node(1);
    let message = "peerpod-azure can start peer pods";
    let ready =
        json!({"type": "PeerPodsReady", "status": "True", "reason": "Ready", "message": message});
    own["status"] = json!({"capacity": {"kata.peerpods.io/vm": "200"}, "conditions": [ready]});
    cluster.answer("/api/v1/nodes/node-1", 200, own.clone());
    cluster.answer("/api/v1/nodes/node-1/status", 200, own);
    let now = format!("{:.6}", Timestamp::now());
    let spec = json!({"holderIdentity": sweeper, "renewTime": now, "leaseDurationSeconds": 86_400});
    for name in ["peerpod-azure-sweep", "peerpod-azure.node.node-1"] {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/{name}");
        cluster.answer(&path, 200, json!({"metadata": {"resourceVersion": "1"}, "spec": spec}));
    }
    cluster
}

pub async fn run(sim: &Sim, contender: &Contender, is_sweeper: bool) -> Figures {
    for number in PODS_PER_NODE..NODES * PODS_PER_NODE {
        let name = format!("podvm-{number}");
        let tags = json!({
            "peerpod-cluster": "simulated",
            "peerpod-cluster-uid": CLUSTER_UID,
            "peerpod-node": format!("node-{}", 1 + number / PODS_PER_NODE),
            "peerpod-sandbox": name,
            "peerpod-namespace": "default",
            "peerpod-pod": name,
        });
        sim.post("/vms", json!({"name": name, "tags": tags})).await;
    }
    let cluster = cluster(if is_sweeper { "node-1" } else { "node-2" }).await;
    // Durations that are settings do not follow TIME_SCALE.
    let scaled = |seconds: u32| format!("{}s", seconds / TIME_SCALE);
    let launch = contender.launch(sim, None).env("KUBECONFIG", &cluster.kubeconfig);
    let _daemon =
        launch.env("SWEEP_INTERVAL", scaled(120)).env("SWEEP_GRACE", scaled(300)).start().await;
    let (pods, mut agents) = (crowd::pods(sim, PODS_PER_NODE).await, Vec::new());
    for pod in &pods {
        cluster.put_pod(&pod.name, &pod.id, json!({}));
        agents.push(pod.run().await);
    }
    // Until Azure has finished the last creation.
    sleep(Duration::from_secs(60) / TIME_SCALE).await;

    let (arm, api) = (sim.get::<Vec<Request>>("/requests").await.len(), cluster.request_count());
    sleep(HOUR / TIME_SCALE).await;
    let mut requests: Vec<Request> = sim.get(&format!("/requests?since={arm}")).await;
    requests.retain(|request| request.path.starts_with("/subscriptions"));
    let lists = requests.iter().filter(|request| request.operation == "vm.list").count();
    figures([
        ("lists", lists as f64),
        ("reads", (requests.len() - lists) as f64),
        ("api", (cluster.request_count() - api) as f64),
    ])
}
