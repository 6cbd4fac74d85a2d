//! Which pods exist where no daemon does: the proof that a sweep needs to delete another node's VM.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::abandoned::has_daemon;
use super::node::Node;
use super::objects::checked;
use super::pod_object::Listing;
use super::{Cluster, Error};
use crate::pod::PodName;

/// What the cluster held at one moment. It exists only if every list behind it was complete.
#[derive(Debug)]
pub struct Census(HashMap<String, DeadNode>);

#[derive(Debug)]
struct DeadNode {
    is_deleted: bool,
    /// The pods that are bound to it and have not ended, and whether each may be a running peer pod.
    pods: HashMap<PodName, bool>,
}

impl Census {
    /// False only on proof that `node` is deleted, down or without a daemon, and has no such pod
    /// left. A namesake on another node is another pod.
    pub fn has_pod(&self, pod: &PodName, node: &str) -> bool {
        // Kubelet names a static pod so, and runs it without its mirror while the node is cut off.
        let may_be_static = || pod.name.strip_suffix(node).is_some_and(|name| name.ends_with('-'));
        self.0
            .get(node)
            .is_none_or(|dead| dead.pods.contains_key(pod) || !dead.is_deleted && may_be_static())
    }

    /// False only on proof that no daemon looks after `node`, and that it has no peer pod left.
    pub fn has_peer_pod(&self, node: &str) -> bool {
        self.0.get(node).is_none_or(|dead| dead.pods.values().any(|may_be_one| *may_be_one))
    }
}

impl Cluster {
    /// Lists the cluster's nodes, then the pods of those among `of_interest` that are missing, or
    /// have been down or without a daemon for `grace`. So it lists no pods while all is well.
    pub async fn census(
        &self,
        of_interest: &BTreeSet<&str>,
        grace: Duration,
    ) -> Result<Census, Error> {
        let selector = match Vec::from_iter(of_interest)[..] {
            [node] if checked(node).is_ok() => format!("metadata.name={node}"),
            _ => String::new(),
        };
        let is_down = |node: Node| (node.metadata.name.clone(), node.has_been_down_for(grace));
        let nodes = self.api.all::<Node>().list(&selector, is_down).await?.into_iter();
        let is_down: HashMap<_, _> =
            nodes.map(|(name, it)| (name.unwrap_or_default(), it)).collect();
        let is_up = |node: &str| is_down.get(node) == Some(&false);
        let mut silent = HashSet::new();
        if of_interest.iter().any(|node| is_up(node) && *node != self.options.node_name) {
            // Without the reports, each node counts as having its daemon.
            silent = self.silent_nodes(grace).await.unwrap_or_default();
        }

        let mut dead = HashMap::new();
        for &node in of_interest {
            // No node ever had an invalid name, so one in a VM's tag proves nothing.
            if is_up(node) && !silent.contains(node) || checked(node).is_err() {
                continue;
            }
            let pods = self.pods_of(node).await?;
            if is_up(node) && has_daemon(&self.api.all().get(node).await?, &pods) {
                continue;
            }
            // Nobody serves the StopVM of a Job that ends there, and its Pod may stay for ever.
            let pods = pods
                .iter()
                .filter(|pod| pod.listing() != Listing::Absent)
                .map(|pod| (pod.name(), pod.may_be_peer_pod()))
                .collect();
            dead.insert(
                node.to_owned(),
                DeadNode { is_deleted: !is_down.contains_key(node), pods },
            );
        }
        Ok(Census(dead))
    }
}
