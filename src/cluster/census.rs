//! Which pods exist where no daemon does: the proof that a sweep needs to delete another node's VM.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::node::Node;
use super::objects::checked;
use super::pod_object::PodObject;
use super::{Cluster, Error};
use crate::pod::PodName;

/// What the cluster held at one moment. It exists only if every list behind it was complete.
#[derive(Debug)]
pub struct Census(HashMap<String, DeadNode>);

#[derive(Debug)]
struct DeadNode {
    is_deleted: bool,
    /// The pods that are still bound to it, and whether each may be a running peer pod.
    pods: HashMap<PodName, bool>,
}

impl Census {
    /// False only on proof that `node` is deleted or down, and has no such pod left. A namesake on
    /// another node is another pod.
    pub fn has_pod(&self, pod: &PodName, node: &str) -> bool {
        // Kubelet names a static pod so, and runs it without its mirror while the node is cut off.
        let may_be_static = || pod.name.strip_suffix(node).is_some_and(|name| name.ends_with('-'));
        self.0
            .get(node)
            .is_none_or(|dead| dead.pods.contains_key(pod) || !dead.is_deleted && may_be_static())
    }

    /// False only on proof that `node` is deleted or down, and has no peer pod left.
    pub fn has_peer_pod(&self, node: &str) -> bool {
        self.0.get(node).is_none_or(|dead| dead.pods.values().any(|may_be_one| *may_be_one))
    }
}

impl Cluster {
    /// Lists the cluster's nodes, then the pods of those among `of_interest` that are missing or
    /// have been down for `grace`. So the usual census is one list, however many pods there are.
    pub async fn census(
        &self,
        of_interest: &BTreeSet<&str>,
        grace: Duration,
    ) -> Result<Census, Error> {
        let summarise = |node: Node| {
            let is_down = node.has_been_down_for(grace);
            (node.metadata.name.unwrap_or_default(), is_down)
        };
        let selector = match Vec::from_iter(of_interest)[..] {
            [node] if checked(node).is_ok() => format!("metadata.name={node}"),
            _ => String::new(),
        };
        let nodes = self.api.all::<Node>().list(&selector, summarise).await?;
        let is_down: HashMap<String, bool> = nodes.into_iter().collect();

        let mut dead = HashMap::new();
        for &node in of_interest {
            // No node ever had an invalid name, so one in a VM's tag proves nothing.
            if is_down.get(node) == Some(&false) || checked(node).is_err() {
                continue;
            }
            let bound_to_it = format!("spec.nodeName={node}");
            let summarise = |pod: PodObject| (pod.name(), pod.may_be_peer_pod());
            let pods = self.api.all::<PodObject>().list(&bound_to_it, summarise).await?;
            let is_deleted = !is_down.contains_key(node);
            dead.insert(node.to_owned(), DeadNode { is_deleted, pods: pods.into_iter().collect() });
        }
        Ok(Census(dead))
    }
}
