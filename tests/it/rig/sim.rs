//! The simulator's control API.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::eventually;

/// The simulated world that the test runs in. `docs/dev/simulator.md` lists the routes and faults.
#[derive(Clone)]
pub struct Sim {
    pub http: reqwest::Client,
    /// The node's address, which pods and VMs can reach.
    pub node_ip: Ipv4Addr,
}

/// What exists in Azure. The first four are what clients have caused to.
#[derive(Debug, Deserialize)]
pub struct Inventory {
    pub vms: Vec<Vm>,
    pub nics: Vec<String>,
    pub disks: Vec<String>,
    pub public_ips: Vec<String>,
    pub foreign_vms: Vec<String>,
    /// Each is `{name, id, uid, state, holder, gib, sku, zone, tags}`.
    pub data_disks: Vec<Value>,
}

impl Inventory {
    /// The names of everything that costs money and was not seeded.
    pub fn resources(&self) -> Vec<String> {
        let vms = self.vms.iter().map(|vm| &vm.name);
        let parts = [&self.nics, &self.disks, &self.public_ips];
        vms.chain(parts.into_iter().flatten()).cloned().collect()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Vm {
    pub name: String,
    pub id: String,
    pub state: String,
    pub size: String,
    pub zone: Option<String>,
    pub spot: bool,
    pub tags: BTreeMap<String, String>,
    pub private_ip: Option<Ipv4Addr>,
    pub public_ip: Option<Ipv4Addr>,
    pub user_data: String,
    pub pools: Vec<String>,
    /// Each is `{lun, name}`.
    pub data_disks: Vec<Value>,
    pub created_at: f64,
}

/// An entry of Azure's request log.
#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub operation: String,
    pub path: String,
    pub query: Option<String>,
    pub status: Option<u16>,
    pub client_request_id: Option<String>,
    /// Unix times.
    pub at: f64,
    #[allow(dead_code, reason = "for the benchmark")]
    pub answered_at: Option<f64>,

    #[serde(default)]
    pub body: Value,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Healthy,
    /// Drops every packet: it never boots, or its network is cut.
    Unreachable,
    PortClosed,
    WrongCertificate,
    /// Holds every call until the condition changes.
    SilentAgent,
    RudeAgent,
    FailingContainers,
    NotReading,
    Flooding,
    RefusesFiles,
    RefusesHooks,
    FailingHook,
    StuckHook,
}

/// What a guest has seen.
#[derive(Debug, Deserialize)]
pub struct GuestReport {
    /// What userData wrote, by path.
    pub files: BTreeMap<String, String>,
    #[allow(dead_code, reason = "for the benchmark")]
    pub listening_at: Option<f64>,
    /// Which of the VM's addresses the latest connection came to.
    pub dialled_at: Option<Ipv4Addr>,
    pub connections: u32,

    pub refused_handshakes: u32,
    /// By method, such as `Check`.
    pub calls: BTreeMap<String, u32>,
    pub console: String,
    containers: Vec<String>,
}

impl GuestReport {
    pub fn apf(&self) -> Value {
        serde_json::from_str(&self.files["/run/peerpod/apf.json"]).unwrap()
    }

    /// The payload of each CreateContainer, as it arrived.
    pub fn containers(&self) -> Vec<Vec<u8>> {
        let decode = |payload| BASE64_STANDARD.decode(payload).unwrap();
        self.containers.iter().map(decode).collect()
    }
}

impl Sim {
    pub fn new() -> Self {
        Self {
            http: reqwest::Client::new(),
            node_ip: std::env::var("SIM_NODE_IP").unwrap().parse().unwrap(),
        }
    }

    /// One of the settings that the simulator gives a daemon, such as `AZURE_SUBNET_ID`.
    pub fn setting(&self, name: &str) -> String {
        std::env::var(name).unwrap_or_else(|_| panic!("the simulator does not set {name}"))
    }

    /// The id of a resource beside the simulated network, such as `natGateways/egress`.
    pub fn network_id(&self, path: &str) -> String {
        let subnet = self.setting("AZURE_SUBNET_ID");
        format!("{}{path}", subnet.split_once("virtualNetworks/").unwrap().0)
    }

    /// The id of a resource beside the pod VMs, such as `images/managed`.
    pub fn compute_id(&self, path: &str) -> String {
        format!(
            "/subscriptions/{}/resourceGroups/{}/providers/Microsoft.Compute/{path}",
            self.setting("AZURE_SUBSCRIPTION_ID"),
            self.setting("AZURE_RESOURCE_GROUP"),
        )
    }

    /// Calls the control API. A refusal fails the test.
    pub async fn send(&self, method: Method, path: &str, body: Option<Value>) -> String {
        let url = self.setting("SIM_CONTROL") + path;
        let mut request = self.http.request(method, url);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {status}: {text}");
        text
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        let text = self.send(Method::GET, path, None).await;
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{path}: {error}: {text}"))
    }

    /// Returns null if the answer is empty.
    pub async fn post(&self, path: &str, body: Value) -> Value {
        let text = self.send(Method::POST, path, Some(body)).await;
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub async fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, None).await;
    }

    /// Changes the scenario by a merge patch.
    pub async fn scenario(&self, patch: Value) {
        self.send(Method::PATCH, "/scenario", Some(patch)).await;
    }

    /// Orders a fault, such as `{"operation": "vm.put", "do": "lose", "applied": true}`.
    pub async fn fault(&self, fault: Value) {
        self.post("/faults", fault).await;
    }

    pub async fn clear_faults(&self) {
        self.delete("/faults").await;
    }

    /// Waits until a `hold` fault has caught a request.
    pub async fn wait_until_held(&self) {
        eventually("a request is held", async || {
            !self.get::<Vec<Request>>("/held").await.is_empty()
        })
        .await;
    }

    pub async fn release_held(&self) {
        self.post("/held/release", json!({})).await;
    }

    pub async fn inventory(&self) -> Inventory {
        self.get("/inventory").await
    }

    /// The requests of one operation so far, such as `vm.put`.
    pub async fn requests(&self, operation: &str) -> Vec<Request> {
        let mut requests: Vec<Request> = self.get("/requests").await;
        requests.retain(|request| request.operation == operation);
        requests
    }

    /// Waits until Azure has had this many more requests of one operation.
    pub async fn let_requests_pass(&self, operation: &str, times: usize) {
        let enough = self.requests(operation).await.len() + times;
        let what = format!("{times} more {operation} requests come");
        eventually(&what, async || self.requests(operation).await.len() >= enough).await;
    }

    /// The VM goes at once, as in a Spot eviction.
    pub async fn evict(&self, vm: &str) {
        self.post(&format!("/vms/{vm}/evict"), json!({})).await;
    }

    /// The VM gets these tags in place of its own, and is someone else's from then on.
    pub async fn give_away(&self, vm: &str, tags: Value) {
        self.post(&format!("/vms/{vm}/give-away"), tags).await;
    }

    /// Applies to every VM, present or future, whose name contains `vm`.
    pub async fn set_condition(&self, vm: &str, condition: Condition) {
        let rule = json!({"vm": vm, "condition": condition});
        self.send(Method::PUT, "/guests/condition", Some(rule)).await;
    }

    /// What later VMs boot: `{command?, port?, disable_tls?, server_cert?, server_key?, client_ca?}`.
    pub async fn set_image(&self, image: Value) {
        self.send(Method::PUT, "/guests/image", Some(image)).await;
    }

    /// Waits until the VM is switched on.
    pub async fn guest(&self, vm: &str) -> GuestReport {
        eventually("the VM is switched on", async || {
            self.get::<Vec<String>>("/guests").await.contains(&vm.into())
        })
        .await;
        self.get(&format!("/guests/{vm}")).await
    }

    /// Ends the connections to the VM's forwarder with a TCP reset.
    pub async fn reset_connections(&self, vm: &str) {
        self.post(&format!("/guests/{vm}/reset"), json!({})).await;
    }

    /// Has the pod on `vm` connect to `to` and send `text`. Returns the whole reply.
    pub async fn connect_from(&self, vm: &str, to: SocketAddr, text: &str) -> String {
        let body = Some(json!({"to": to, "send": text}));
        let path = format!("/guests/{vm}/connect");
        self.send(Method::POST, &path, body).await
    }
}
