//! What the daemon knows of its own Node and of the Pods that are bound to it.
//!
//! Watches keep it current. Where they fail, as under upstream's RBAC, reads refresh it. It can be
//! behind, so it serves to spare a request, and never as the proof for a deletion.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Resource;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::debug;

use super::api::Api;
use super::error::Error;
use super::node::Node;
use super::objects::Objects;
use super::pod_object::{Listing, PodObject};
use crate::clock;
use crate::pod::PodName;

/// The longest that the library allows.
const WATCH_FOR: Duration = Duration::from_secs(290);
/// After a failed watch. Reads serve meanwhile, so there is no hurry.
pub(super) const WATCH_AGAIN_AFTER: Duration = Duration::from_secs(300);
const LEAST_BETWEEN_WATCHES: Duration = Duration::from_secs(20);
const LIST_PODS_EVERY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Snapshot {
    /// As it was last seen.
    pub node: Option<Node>,
    /// Whether a read of the Node has been tried, or a watch has answered.
    pub was_node_asked_for: bool,
    pub is_node_watched: bool,
    /// Empty while they cannot be read.
    pub pods: HashMap<PodName, Summary>,
    pub are_pods_watched: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Summary {
    pub listing: Listing,
    pub vms_held: u32,
}

#[derive(Clone, Default)]
pub(super) struct View(pub watch::Sender<Snapshot>);

impl View {
    pub async fn keep(&self, api: &Api, node: &str) -> Infallible {
        tokio::select! {
            never = self.keep_node(api, node) => never,
            never = self.keep_pods(api, node) => never,
        }
    }

    /// Takes in the result of a read or a write. `None` keeps what was seen before.
    pub fn note_node(&self, node: Option<Node>) {
        self.0.send_if_modified(|snapshot| {
            snapshot.node = node.or(snapshot.node.take());
            snapshot.was_node_asked_for = true;
            // Whoever asked has the answer already.
            false
        });
    }

    /// Without a watch, whoever needs the Node reads it: upstream's RBAC allows no list of nodes.
    async fn keep_node(&self, api: &Api, name: &str) -> Infallible {
        loop {
            let apply = |event| match event {
                Event::InitApply(node) | Event::Apply(node) => self.0.send_modify(|snapshot| {
                    snapshot.node = Some(node);
                    (snapshot.was_node_asked_for, snapshot.is_node_watched) = (true, true);
                }),
                Event::Init | Event::Delete(_) => {
                    self.0.send_modify(|it| it.is_node_watched = false)
                }
                Event::InitDone => {}
            };
            watch_until_failure(
                api,
                |api| Ok(api.all::<Node>()),
                &format!("metadata.name={name}"),
                apply,
            )
            .await;
            self.0.send_if_modified(|snapshot| std::mem::take(&mut snapshot.is_node_watched));
            clock::sleep(clock::jittered(WATCH_AGAIN_AFTER)).await;
        }
    }

    async fn keep_pods(&self, api: &Api, node: &str) -> Infallible {
        let ours = format!("spec.nodeName={node}");
        let replace = |pods, are_watched| {
            self.0.send_modify(|it| (it.pods, it.are_pods_watched) = (pods, are_watched));
        };
        loop {
            let mut listed = HashMap::new();
            let apply = |event| match event {
                Event::Init => listed.clear(),
                Event::InitApply(pod) => listed.extend([summarise(pod)]),
                Event::InitDone => replace(std::mem::take(&mut listed), true),
                Event::Apply(pod) => {
                    let (name, summary) = summarise(pod);
                    self.0.send_if_modified(|it| {
                        it.pods.insert(name, summary.clone()) != Some(summary)
                    });
                }
                Event::Delete(pod) => self.0.send_modify(|it| drop(it.pods.remove(&pod.name()))),
            };
            watch_until_failure(api, |api| Ok(api.all::<PodObject>()), &ours, apply).await;
            replace(HashMap::new(), false);

            let next_watch = Instant::now() + clock::scaled(clock::jittered(WATCH_AGAIN_AFTER));
            while Instant::now() < next_watch {
                let pods = api.all().list(&ours, summarise).await;
                let pods = pods.inspect_err(|error| debug!("cannot list the node's pods: {error}"));
                replace(pods.into_iter().flatten().collect(), false);
                clock::sleep(clock::jittered(LIST_PODS_EVERY)).await;
            }
        }
    }
}

fn summarise(pod: PodObject) -> (PodName, Summary) {
    (pod.name(), Summary { listing: pod.listing(), vms_held: pod.vms_held() })
}

pub(super) async fn watch_until_failure<K>(
    api: &Api,
    objects: impl FnOnce(&Api) -> Result<Objects<K>, Error>,
    fields: &str,
    mut apply: impl FnMut(Event<K>),
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let seconds = clock::limit(WATCH_FOR).as_secs() as u32;
    let config = watcher::Config::default().fields(fields).timeout(seconds);
    let Ok(objects) = objects(&api.with_paced_watches(clock::limit(LEAST_BETWEEN_WATCHES))) else {
        return;
    };
    let mut events = pin!(watcher::watcher(objects.0, config));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => apply(event),
            // The watch has fallen too far behind, and the library lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            // Its text can quote an object, and a Pod's annotations can hold secrets.
            Err(_) => return debug!("cannot watch {fields}, and will try again later"),
        }
    }
}
