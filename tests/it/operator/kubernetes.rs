//! Just enough of an API server: objects by path, and a note of every change that is asked for.

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::file;

pub const CLUSTER_UID: &str = "uid-of-kube-system";

/// It has `node-1` with the pod `default/web`, and the pod `default/stranded` on a node that is gone.
pub struct Kubernetes {
    pub kubeconfig: String,
    patches: Arc<Mutex<Vec<(String, Value)>>>,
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

impl Kubernetes {
    pub async fn start() -> Self {
        let patches = Arc::<Mutex<Vec<_>>>::default();
        let noted = Arc::clone(&patches);
        let answer = async move |method: Method, uri: Uri, body: String| {
            let list = |name| json!({"metadata": {}, "items": [object(name)]});
            if method == Method::PATCH {
                noted.lock().push((uri.path().into(), serde_json::from_str(&body).unwrap()));
            }
            Ok::<_, StatusCode>(axum::Json(match uri.path() {
                "/api/v1/namespaces/kube-system" => object("kube-system"),
                "/api/v1/namespaces/default/pods/web" => object("web"),
                "/api/v1/nodes" => list("node-1"),
                "/api/v1/pods" => list("stranded"),
                path if path.contains("/peerpods") => object("peer-pod"),
                _ => return Err(StatusCode::FORBIDDEN),
            }))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server}}],
        });
        let kubeconfig = file("kubeconfig", config.to_string());
        Self { kubeconfig, patches }
    }

    /// Whether the PeerPod of that VM has been relieved of its finalizer.
    pub fn has_released(&self, vm: &str) -> bool {
        self.patches.lock().iter().any(|(path, patch)| {
            path.ends_with(&format!("/peerpods/{vm}"))
                && patch["metadata"]["finalizers"] == json!([])
        })
    }
}
