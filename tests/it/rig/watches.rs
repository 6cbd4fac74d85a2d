//! The part of the stand-in API server that lists and watches `node-1`, its pods and its Lease.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

/// Until they are allowed, a watch is refused, as under upstream's RBAC.
#[derive(Default)]
pub struct Watches {
    pub are_allowed: bool,
    /// Each with the beginning of its objects' paths.
    open: Vec<(&'static str, mpsc::UnboundedSender<Value>)>,
}

impl Watches {
    /// `None` for any other request.
    pub fn answer(
        &mut self,
        query: &str,
        objects: &HashMap<String, (StatusCode, Value)>,
    ) -> Option<Response> {
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let prefix = match &**query.get("fieldSelector")? {
            "metadata.name=node-1" => "/api/v1/nodes/node-1",
            "spec.nodeName=node-1" => "/api/v1/namespaces/default/pods/",
            "metadata.name=peerpod-azure.node.node-1" => {
                "/apis/coordination.k8s.io/v1/namespaces/default/leases/peerpod-azure.node.node-1"
            }
            _ => return None,
        };
        let is_watch = query.contains_key("watch");
        if !self.are_allowed {
            return is_watch.then(|| StatusCode::FORBIDDEN.into_response());
        }
        if !is_watch {
            let exists = |(path, (status, _)): &(&String, &(StatusCode, Value))| {
                path.starts_with(prefix) && !path.ends_with("/status") && status.is_success()
            };
            let items =
                Vec::from_iter(objects.iter().filter(exists).map(|(_, (_, object))| object));
            return Some(
                Json(json!({"metadata": {"resourceVersion": "1"}, "items": items})).into_response(),
            );
        }
        let (sender, events) = mpsc::unbounded_channel();
        self.open.push((prefix, sender));
        let end = tokio::time::sleep(Duration::from_secs(query["timeoutSeconds"].parse().unwrap()));
        let lines =
            UnboundedReceiverStream::new(events).map(|it| Ok::<_, Infallible>(format!("{it}\n")));
        Some(Body::from_stream(lines.take_until(end)).into_response())
    }

    pub fn tell(&mut self, path: &str, change: &str, object: &Value) {
        for (_, sender) in self.open.iter().filter(|(prefix, _)| path.starts_with(prefix)) {
            let mut event = json!({"type": change, "object": object});
            event["object"]["metadata"]["resourceVersion"] = "1".into();
            // The watch may have ended.
            let _ = sender.send(event);
        }
    }
}
