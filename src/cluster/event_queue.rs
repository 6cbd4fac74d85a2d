//! Sends events in order. One whose name has been sent before adds to that event's count.

use std::collections::HashMap;

use k8s_openapi::api::core::v1;
use serde_json::json;
use tokio::sync::mpsc;

use super::api::{Api, Feature};
use super::error::Error;

const MAX_QUEUED: usize = 1024;
/// A count that has been forgotten is read back from its event.
const MAX_COUNTS: usize = 1024;

/// Its task ends when the last handle is dropped.
#[derive(Clone)]
pub(super) struct Queue(mpsc::Sender<Box<v1::Event>>);

impl Queue {
    pub fn start(api: Api) -> Self {
        let (sender, mut receiver) = mpsc::channel::<Box<v1::Event>>(MAX_QUEUED);
        tokio::spawn(async move {
            let mut sender = Sender { api, counts: HashMap::new() };
            while let Some(event) = receiver.recv().await {
                match sender.send(&event).await {
                    Err(error) if !is_namespace_ending(&error) => {
                        sender.api.report(Feature::Events, &error)
                    }
                    _ => {}
                }
            }
        });
        Self(sender)
    }

    /// Returns false if the queue is full.
    pub fn push(&self, event: v1::Event) -> bool {
        self.0.try_send(Box::new(event)).is_ok()
    }
}

pub(super) struct Sender {
    pub api: Api,
    pub counts: HashMap<String, i32>,
}

impl Sender {
    pub async fn send(&mut self, event: &v1::Event) -> Result<(), Error> {
        let namespace = event.involved_object.namespace.as_deref().unwrap_or_default();
        let events = self.api.within::<v1::Event>(namespace)?;
        let name = event.metadata.name.as_deref().unwrap_or_default();
        let count_again = async |count: i32| {
            let (count, message) = (count.saturating_add(1), &event.message);
            let patch =
                json!({"count": count, "message": message, "lastTimestamp": event.last_timestamp});
            events.patch(name, patch).await.map(|_| count)
        };
        let create = async || match events.create(event).await {
            // An empty patch reads the object, without leave to read everybody's events.
            Err(error) if error.is_conflict() => {
                count_again(events.patch(name, json!({})).await?.count.unwrap_or(1)).await
            }
            created => created.map(|_| 1),
        };
        let count = match self.counts.get(name) {
            Some(&count) => match count_again(count).await {
                // Kubernetes deletes old events.
                Err(error) if error.is_not_found() => create().await,
                counted => counted,
            },
            None => create().await,
        }?;
        if self.counts.len() >= MAX_COUNTS {
            self.counts.clear();
        }
        if event.type_.as_deref() == Some("Warning") {
            self.counts.insert(name.to_owned(), count);
        }
        Ok(())
    }
}

/// A namespace that is being deleted refuses new objects with the same code as RBAC does.
fn is_namespace_ending(error: &Error) -> bool {
    error.is_not_found()
        || matches!(error, Error::Refused { message, .. } if message.contains("being terminated"))
}
