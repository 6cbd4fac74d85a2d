//! A second node, which sweeps for the cluster and is eager to. Kubernetes tells it that the first
//! node is down, so only a VM's Pod stands between that VM and a DELETE.

use std::cell::RefCell;
use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::rig::{CLUSTER_UID, Daemon, Kubernetes, Launch, Pod, Sim, eventually};

const CLIENT: &str = "44444444-4444-4444-8444-444444444444";
const ORPHAN: &str = "podvm-of-a-deleted-node";

pub struct SecondNode {
    cluster: Kubernetes,
    daemon: Daemon,
    pods: RefCell<BTreeSet<String>>,
}

fn list(items: Vec<Value>) -> Value {
    json!({"metadata": {}, "items": items})
}

impl SecondNode {
    pub async fn start(sim: &Sim) -> Self {
        let cluster = Kubernetes::start().await;
        let down = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
        let node = json!({"metadata": {"name": "node-1"}, "status": down});
        cluster.answer("/api/v1/nodes", 200, list(vec![node]));
        // Only the second node's namespace has the Lease.
        let lease = "/apis/coordination.k8s.io/v1/namespaces/second/leases/peerpod-azure-sweep";
        cluster.answer(lease, 200, json!({"metadata": {"resourceVersion": "1"}}));
        let tags = json!({
            "peerpod-cluster-uid": CLUSTER_UID, "peerpod-node": "deleted", "peerpod-sandbox": "lost",
            "peerpod-namespace": "default", "peerpod-pod": "lost",
        });
        sim.post("/vms", json!({"name": ORPHAN, "tags": tags, "foreign": false})).await;

        sim.scenario(json!({"clients": {CLIENT: {"secret": "second"}}})).await;
        let daemon = sim.serve().node("node-2").envs(&[
            ("AZURE_CLIENT_ID", CLIENT),
            ("AZURE_CLIENT_SECRET", "second"),
            ("KUBECONFIG", &cluster.kubeconfig),
            ("POD_NAMESPACE", "second"),
            ("SWEEP_INTERVAL", "300ms"),
            ("SWEEP_GRACE", "0"),
        ]);
        Self { daemon: daemon.start().await, cluster, pods: RefCell::default() }
    }

    /// Puts the first node's daemon in the same cluster.
    pub fn admit(&self, serve: Launch) -> Launch {
        serve.env("KUBECONFIG", &self.cluster.kubeconfig)
    }

    pub fn add_pod(&self, name: &str, pod: &Pod) {
        self.cluster.put_pod(name, pod.name.split('_').nth(3).unwrap(), json!({}));
        self.pods.borrow_mut().insert(name.to_owned());
        self.list_pods();
    }

    /// Until now the pod has wanted every VM that has its name, and the one that it ran on.
    pub fn remove_pod(&self, name: &str, ran_on: Option<&str>) {
        let log = self.daemon.log();
        for vm in ran_on.into_iter().chain([&*format!("podvm-{name}-")]) {
            assert!(!log.contains(&format!("sweeping VM {vm}")), "{vm} was swept under {name}");
        }
        self.pods.borrow_mut().remove(name);
        self.list_pods();
    }

    fn list_pods(&self) {
        let spec = json!({"nodeName": "node-1", "runtimeClassName": "kata-remote"});
        let pod = |name| json!({"metadata": {"namespace": "default", "name": name}, "spec": spec});
        self.cluster.answer(
            "/api/v1/pods",
            200,
            list(self.pods.borrow().iter().map(pod).collect()),
        );
    }

    /// Cuts one of the nodes off from ARM for its next requests, in one direction or in both.
    pub async fn partition(&self, sim: &Sim, rng: &mut Rng) {
        let client = if rng.bool() { CLIENT.to_owned() } else { sim.setting("AZURE_CLIENT_ID") };
        let (applied, times) = (rng.bool(), rng.u32(10..40));
        sim.fault(json!({"client": client, "do": "lose", "applied": applied, "times": times}))
            .await;
    }

    /// Returns how many VMs it has swept, which must include the deleted node's.
    pub async fn swept(&self) -> usize {
        eventually("it has swept", async || self.daemon.log().contains(ORPHAN)).await;
        self.daemon.log().matches("sweeping VM").count()
    }
}
