//! Which nodes and pods exist: the proof that a sweep needs before it deletes another node's VM.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Cluster;
use super::api::{Error, Path, checked};
use crate::pod::PodName;

/// What the cluster held at one moment. It exists only if every list behind it was complete.
#[derive(Debug)]
pub struct Census {
    nodes: HashSet<String>,
    /// The pods still bound to each missing node that was asked about.
    stranded: HashMap<String, HashSet<PodName>>,
}

impl Census {
    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.contains(name)
    }

    /// False only on proof that `node` is gone and has no such pod left. A namesake on another
    /// node is another pod.
    pub fn has_pod(&self, pod: &PodName, node: &str) -> bool {
        self.stranded.get(node).is_none_or(|pods| pods.contains(pod))
    }
}

impl Cluster {
    /// Lists the cluster's nodes, then the pods of those among `of_interest` that are missing. So
    /// the usual census is one list of metadata, however many pods the cluster runs.
    pub async fn census(&self, of_interest: &BTreeSet<&str>) -> Result<Census, Error> {
        let nodes = self.api.list(&Path::core("nodes"), "").await?;
        let nodes: HashSet<_> = nodes.into_iter().map(|node| node.name).collect();

        let mut stranded = HashMap::new();
        for &node in of_interest {
            // No node ever had an invalid name, so one in a VM's tag proves nothing.
            if nodes.contains(node) || checked(node).is_err() {
                continue;
            }
            let bound_to_it = format!("spec.nodeName={node}");
            let pods = self.api.list(&Path::core("pods"), &bound_to_it).await?;
            let pods =
                pods.into_iter().map(|pod| PodName { namespace: pod.namespace, name: pod.name });
            stranded.insert(node.to_owned(), pods.collect());
        }
        Ok(Census { nodes, stranded })
    }
}
