//! Events on pods, so that `kubectl describe pod` says what became of the VM.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use tracing::{info, warn};

use super::peer_pod::Post;
use super::{Cluster, Pod};
use crate::printable::{escape, shorten};

pub(super) const COMPONENT: &str = "peerpod-azure";
/// The annotation with the code of a finding or a failure.
pub(super) const CODE: &str = "peerpod-azure/code";
const MAX_MESSAGE: usize = 2048;
const MAX_CODE: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Requested,
    Waiting,
    Ready,
    Failed,
    Lost,
    Warning,
}

impl Event {
    pub(super) fn type_and_reason(self) -> (&'static str, &'static str) {
        match self {
            Self::Requested => ("Normal", "PeerPodVMRequested"),
            Self::Waiting => ("Normal", "PeerPodVMWaiting"),
            Self::Ready => ("Normal", "PeerPodVMReady"),
            Self::Failed => ("Warning", "PeerPodVMFailed"),
            Self::Lost => ("Warning", "PeerPodVMLost"),
            Self::Warning => ("Warning", "PeerPodWarning"),
        }
    }
}

/// Tells the operator about one pod: in the log and, where there is a Pod object, on that.
#[derive(Clone, Default)]
pub struct Reporter(pub Option<Arc<(Cluster, Pod)>>);

impl Reporter {
    pub fn report(&self, event: Event, message: &str) {
        self.send(event, None, message);
    }

    pub fn report_with_code(&self, event: Event, code: &str, message: &str) {
        self.send(event, Some(code), message);
    }

    fn send(&self, event: Event, code: Option<&str>, message: &str) {
        match event {
            Event::Requested | Event::Waiting | Event::Ready => info!("{message}"),
            Event::Failed | Event::Lost | Event::Warning => warn!("{message}"),
        }
        if let Some((cluster, pod)) = self.0.as_deref() {
            cluster.event(pod, event, code, message);
        }
    }

    pub async fn create_peer_pod(&self, vm_name: &str, vm_id: &str) -> Post {
        let Some((cluster, pod)) = self.0.as_deref() else { return Post::Settled };
        cluster.create_peer_pod(pod, vm_name, vm_id).await
    }
}

impl Cluster {
    /// Queues an event and returns, so that a slow API server holds up no sandbox. A warning with the
    /// code, or else the message, of an earlier one adds to the count of that one.
    pub fn event(&self, pod: &Pod, event: Event, code: Option<&str>, message: &str) {
        let message = shorten(&escape(message, &[]), MAX_MESSAGE);
        let (kind, reason) = event.type_and_reason();
        let now = Timestamp::now();
        let node = &self.options.node_name;
        let name = if kind == "Warning" {
            let mut hasher = DefaultHasher::new();
            (reason, code.unwrap_or(&message)).hash(&mut hasher);
            format!("{}.{:x}", pod.object_uid, hasher.finish())
        } else {
            // Timestamps have whole seconds; within one, the name keeps the order.
            format!("{}.{:x}", pod.object_uid, now.as_nanosecond())
        };
        let annotations = code.map(|code| [(CODE.to_owned(), shorten(code, MAX_CODE))].into());
        let object = v1::Event {
            metadata: ObjectMeta { name: Some(name), annotations, ..ObjectMeta::default() },
            involved_object: v1::ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(pod.name.namespace.clone()),
                name: Some(pod.name.name.clone()),
                uid: Some(pod.object_uid.clone()),
                ..v1::ObjectReference::default()
            },
            type_: Some(kind.into()),
            reason: Some(reason.into()),
            message: Some(message),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            source: Some(v1::EventSource {
                component: Some(COMPONENT.into()),
                host: Some(node.clone()),
            }),
            reporting_component: Some(COMPONENT.into()),
            reporting_instance: Some(node.clone()),
            ..v1::Event::default()
        };
        if !self.events.push(object) {
            warn!("dropped a {reason} event: the API server is not keeping up");
        }
    }
}
