//! Just enough of an API server: objects by path, and a note of every request.

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::watches::Watches;
use super::{eventually, file};

pub const CLUSTER_UID: &str = "uid-of-kube-system";
const PEER_PODS: &str = "/apis/confidentialcontainers.org/v1alpha1/peerpods";

/// It has `node-1` with the pod `default/web`, and the pod `default/stranded` on a node that is gone.
pub struct Kubernetes {
    pub kubeconfig: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The answers to GET, by path.
    answers: HashMap<String, (StatusCode, Value)>,
    requests: Vec<(Method, String, Value)>,
    watches: Watches,
    holds_peer_pods: bool,
}

fn object(name: &str) -> Value {
    let metadata = json!({
        "namespace": "default",
        "name": name,
        "uid": CLUSTER_UID,
        "resourceVersion": "1",
        "finalizers": ["peer.pod/finalizer"],
    });
    json!({"metadata": metadata, "spec": {"nodeName": "node-1"}})
}

fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{name}")
}

impl State {
    fn answer(&mut self, method: Method, uri: &Uri, body: &str) -> Response {
        let path = uri.path();
        self.requests.push((method, path.into(), serde_json::from_str(body).unwrap_or_default()));
        if let Some(answer) = self.watches.answer(uri.query().unwrap_or_default(), &self.answers) {
            return answer;
        }
        match self.answers.get(path) {
            Some((status, body)) => (*status, Json(body)).into_response(),
            None if path.contains("/peerpods") || path.contains("/events") => {
                Json(object("accepted")).into_response()
            }
            None => StatusCode::FORBIDDEN.into_response(),
        }
    }
}

impl Kubernetes {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let answer = async move |method: Method, uri: Uri, body: String| {
            while method == Method::POST
                && uri.path().ends_with("/peerpods")
                && shared.lock().holds_peer_pods
            {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            shared.lock().answer(method, &uri, &body)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server}}],
        });

        let cluster = Self { kubeconfig: file("kubeconfig", config.to_string()), state };
        let list = |name| json!({"metadata": {}, "items": [object(name)]});
        cluster.answer("/api/v1/namespaces/kube-system", 200, object("kube-system"));
        cluster.answer("/api/v1/nodes", 200, list("node-1"));
        cluster.answer("/api/v1/pods", 200, list("stranded"));
        cluster.answer(&pod_path("web"), 200, object("web"));
        cluster.answer(PEER_PODS, 200, json!({"metadata": {}, "items": []}));
        cluster
    }

    /// From now on, `path` gets this answer.
    pub fn answer(&self, path: &str, status: u16, body: Value) {
        let State { answers, watches, .. } = &mut *self.state.lock();
        match answers.insert(path.into(), (status.try_into().unwrap(), body.clone())) {
            _ if status == 200 => watches.tell(path, "MODIFIED", &body),
            Some((StatusCode::OK, before)) => watches.tell(path, "DELETED", &before),
            _ => {}
        }
    }

    /// While it is on, no POST of a PeerPod takes effect or is answered.
    pub fn hold_peer_pods(&self, is_on: bool) {
        self.state.lock().holds_peer_pods = is_on;
    }

    pub fn allow_watches(&self) {
        self.state.lock().watches.are_allowed = true;
    }

    pub fn answer_for_pod(&self, name: &str, status: u16, body: Value) {
        self.answer(&pod_path(name), status, body);
    }

    /// Makes or replaces a Pod on `node-1`.
    pub fn put_pod(&self, name: &str, uid: &str, annotations: Value) {
        let mut pod = object(name);
        pod["metadata"]["uid"] = uid.into();
        pod["metadata"]["annotations"] = annotations;
        self.answer_for_pod(name, 200, pod);
    }

    pub fn delete_pod(&self, name: &str) {
        let status = json!({"status": "Failure", "reason": "NotFound", "code": 404});
        self.answer_for_pod(name, 404, status);
    }

    /// Waits until the Pod has been asked for this many more times.
    pub async fn let_lookups_pass(&self, name: &str, times: usize) {
        let asked = || self.bodies(&Method::GET, &pod_path(name)).len();
        let enough = asked() + times;
        eventually("the Pod is looked up", async || asked() >= enough).await;
    }

    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn request_count(&self) -> usize {
        self.state.lock().requests.len()
    }

    /// The bodies of the requests whose path ends in `path`.
    pub fn bodies(&self, method: &Method, path: &str) -> Vec<Value> {
        let state = self.state.lock();
        let matching = state.requests.iter().filter(|it| it.0 == method && it.1.ends_with(path));
        matching.map(|it| it.2.clone()).collect()
    }

    /// The messages of the events with this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.bodies(&Method::POST, "/events");
        let events = events.iter().filter(|event| event["reason"] == reason);
        events.map(|event| event["message"].as_str().unwrap().into()).collect()
    }

    /// Waits for an event with this reason and these words, and returns its message.
    pub async fn event(&self, reason: &str, words: &str) -> String {
        let find = async || self.events(reason).into_iter().find(|it| it.contains(words));
        eventually(&format!("a {reason} event says {words:?}"), find).await
    }

    /// From now on, the cluster's only PeerPod is that VM's.
    pub fn put_peer_pod(&self, namespace: &str, vm: &str) {
        let mut peer_pod = object(vm);
        peer_pod["metadata"]["namespace"] = namespace.into();
        peer_pod["spec"] = json!({"instanceID": format!("/virtualMachines/{vm}")});
        self.answer(PEER_PODS, 200, json!({"metadata": {}, "items": [peer_pod]}));
    }

    /// Whether the PeerPod of that VM has been relieved of its finalizer.
    pub fn has_released(&self, vm: &str) -> bool {
        let patches = self.bodies(&Method::PATCH, &format!("/peerpods/{vm}"));
        patches.iter().any(|patch| patch["metadata"]["finalizers"] == json!([]))
    }
}
