//! The tags by which Azure says whose a VM is.

use std::collections::BTreeMap;

use crate::pod::{PodName, SandboxId};

const CLUSTER: &str = "peerpod-cluster";
const CLUSTER_UID: &str = "peerpod-cluster-uid";
const NODE: &str = "peerpod-node";
const SANDBOX: &str = "peerpod-sandbox";
const NAMESPACE: &str = "peerpod-namespace";
const POD: &str = "peerpod-pod";
/// For people and cost reports. It is no part of the ownership.
pub const PROFILE_TAG: &str = "peerpod-profile";
/// On a VM that was made for no pod, until it is retagged for one.
const WARM_TAG: &str = "peerpod-warm";
/// A warm VM's namespace and pod. No namespace can have this name.
const NO_POD: [&str; 2] = ["-", "warm"];
/// Azure's limit.
pub const MAX_TAGS: usize = 50;

/// A pod label's name as a tag's, which may not have a slash.
pub fn tag_name(label: &str) -> String {
    label.replace('/', "_")
}

/// Whom a pod VM was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub cluster: Option<String>,
    pub cluster_uid: Option<String>,
    pub node: String,
    pub sandbox: SandboxId,
    pub pod: PodName,
}

impl Owner {
    /// The owner of a warm VM, which has a sandbox id of its own.
    pub fn warm(
        cluster: Option<String>,
        cluster_uid: Option<String>,
        node: String,
        sandbox: SandboxId,
    ) -> Self {
        let [namespace, name] = NO_POD.map(str::to_owned);
        Self { cluster, cluster_uid, node, sandbox, pod: PodName { namespace, name } }
    }

    /// Whether the VM was made for no pod. One may have claimed it since.
    pub fn is_warm(&self) -> bool {
        [&self.pod.namespace, &self.pod.name] == NO_POD
    }

    /// The pod's tags, the operator's on top, and ours on top of those. Azure ignores case in names,
    /// so none may shadow a higher one in any spelling, nor fill in one that we leave out.
    pub fn tags(
        &self,
        profile: &str,
        operators: &BTreeMap<String, String>,
        pods: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let ours = [
            (CLUSTER, self.cluster.as_deref()),
            (CLUSTER_UID, self.cluster_uid.as_deref()),
            (NODE, Some(&self.node)),
            (SANDBOX, Some(self.sandbox.as_str())),
            (NAMESPACE, Some(&self.pod.namespace)),
            (POD, Some(&self.pod.name)),
        ];
        let operators = operators.iter().map(|(name, value)| (&**name, Some(&**value)));
        let mut tags = pods.clone();
        let for_people =
            [(PROFILE_TAG, Some(profile)), (WARM_TAG, self.is_warm().then_some("true"))];
        for (name, value) in operators.chain(ours).chain(for_people) {
            tags.retain(|theirs, _| !theirs.eq_ignore_ascii_case(name));
            tags.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        }
        within_limit(tags)
    }

    pub(super) fn from_tags(tags: &BTreeMap<String, String>) -> Option<Self> {
        let tag = |name: &str| {
            tags.iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.clone())
        };
        Some(Self {
            cluster: tag(CLUSTER),
            cluster_uid: tag(CLUSTER_UID),
            node: tag(NODE)?,
            sandbox: tag(SANDBOX)?.parse().ok()?,
            pod: PodName { namespace: tag(NAMESPACE)?, name: tag(POD)? },
        })
    }
}

/// A claimed VM's tags: the pod's, and those that others have added meanwhile.
pub(super) fn retagged(
    present: &BTreeMap<String, String>,
    pods: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut tags = present.clone();
    for name in pods.keys().map(String::as_str).chain([WARM_TAG]) {
        tags.retain(|theirs, _| !theirs.eq_ignore_ascii_case(name));
    }
    tags.extend(pods.clone());
    within_limit(tags)
}

/// TAGS may fill all the room that the ownership leaves.
fn within_limit(mut tags: BTreeMap<String, String>) -> BTreeMap<String, String> {
    for name in [PROFILE_TAG, WARM_TAG] {
        if tags.len() > MAX_TAGS {
            tags.remove(name);
        }
    }
    tags
}
