//! Events on pods, so that `kubectl describe pod` says what became of the VM.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::api::{Api, Feature};
use super::{Cluster, Error, Pod};
use crate::printable::{escape, shorten};

pub(super) const COMPONENT: &str = "peerpod-azure";
const MAX_QUEUED: usize = 1024;
const MAX_MESSAGE: usize = 2048;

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
        match event {
            Event::Requested | Event::Waiting | Event::Ready => info!("{message}"),
            Event::Failed | Event::Lost | Event::Warning => warn!("{message}"),
        }
        if let Some((cluster, pod)) = self.0.as_deref() {
            cluster.event(pod, event, message);
        }
    }

    pub async fn create_peer_pod(&self, vm_name: &str, vm_id: &str) {
        if let Some((cluster, pod)) = self.0.as_deref() {
            cluster.create_peer_pod(pod, vm_name, vm_id).await;
        }
    }
}

/// Posts events in order, from a task that ends when the last handle is dropped.
#[derive(Clone)]
pub(super) struct Queue(mpsc::Sender<Box<v1::Event>>);

impl Queue {
    pub(super) fn start(api: Api) -> Self {
        let (sender, mut receiver) = mpsc::channel::<Box<v1::Event>>(MAX_QUEUED);
        tokio::spawn(async move {
            while let Some(event) = receiver.recv().await {
                let namespace = event.involved_object.namespace.as_deref().unwrap_or_default();
                match async { api.within(namespace)?.create(&*event).await }.await {
                    Err(error) if !is_namespace_ending(&error) => {
                        api.report(Feature::Events, &error)
                    }
                    _ => {}
                }
            }
        });
        Self(sender)
    }
}

/// A namespace that is being deleted refuses new objects with the same code as RBAC does.
fn is_namespace_ending(error: &Error) -> bool {
    error.is_not_found()
        || matches!(error, Error::Refused { message, .. } if message.contains("being terminated"))
}

impl Cluster {
    /// Queues an event and returns, so that a slow API server holds up no sandbox.
    pub fn event(&self, pod: &Pod, event: Event, message: impl AsRef<str>) {
        let message = shorten(&escape(message.as_ref(), &[]), MAX_MESSAGE);
        let (kind, reason) = event.type_and_reason();
        let now = Timestamp::now();
        let node = &self.options.node_name;
        // Timestamps have whole seconds; within one, the name keeps the order.
        let name = format!("{}.{:x}", pod.object_uid, now.as_nanosecond());
        let object = v1::Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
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
        if self.events.0.try_send(Box::new(object)).is_err() {
            warn!("dropped a {reason} event: the API server is not keeping up");
        }
    }
}
