//! The tags by which Azure says whose a VM or a disk is.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::pod::{PodName, SandboxId};

const CLUSTER: &str = "peerpod-cluster";
const CLUSTER_UID: &str = "peerpod-cluster-uid";
const NODE: &str = "peerpod-node";
const SANDBOX: &str = "peerpod-sandbox";
const NAMESPACE: &str = "peerpod-namespace";
const POD: &str = "peerpod-pod";
const CLAIM: &str = "peerpod-claim";
/// On a volume's disk: the name by which the provisioner asked for it.
pub const VOLUME_TAG: &str = "peerpod-volume";
/// For people and cost reports. It is no part of the ownership.
pub const PROFILE_TAG: &str = "peerpod-profile";
/// On a VM that was made for no pod, until it is retagged for one.
const WARM_TAG: &str = "peerpod-warm";

/// A pod label's name as a tag's, which may not have a slash.
pub fn tag_name(label: &str) -> String {
    label.replace('/', "_")
}

/// Whose a VM is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Pod(PodName),
    /// Found in a VM's tags, this only says that it was made for no pod. One may have claimed it since.
    Pool,
    Selftest,
}

/// Tags and records name a pod, so these stand in for one. No namespace can be called `-`.
static POOL: LazyLock<PodName> = LazyLock::new(|| stand_in("warm"));
static SELFTEST: LazyLock<PodName> = LazyLock::new(|| stand_in("selftest"));

fn stand_in(name: &str) -> PodName {
    PodName { namespace: "-".to_owned(), name: name.to_owned() }
}

impl Holder {
    /// As tags, records and the VM's name have it.
    pub fn name(&self) -> &PodName {
        match self {
            Self::Pod(pod) => pod,
            Self::Pool => &POOL,
            Self::Selftest => &SELFTEST,
        }
    }

    /// The reverse of [`Self::name`].
    pub fn named(name: PodName) -> Self {
        let stand_in = [Self::Pool, Self::Selftest].into_iter().find(|it| *it.name() == name);
        stand_in.unwrap_or(Self::Pod(name))
    }
}

/// Where and for whom a pod VM was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub cluster: Option<String>,
    pub cluster_uid: Option<String>,
    pub node: String,
    pub sandbox: SandboxId,
    pub holder: Holder,
}

impl Owner {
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
            (NAMESPACE, Some(&self.holder.name().namespace)),
            (POD, Some(&self.holder.name().name)),
        ];
        let operators = operators.iter().map(|(name, value)| (&**name, Some(&**value)));
        let for_people = [
            (PROFILE_TAG, Some(profile)),
            (WARM_TAG, (self.holder == Holder::Pool).then_some("true")),
        ];
        overlaid(pods, operators.chain(ours).chain(for_people))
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
            holder: Holder::named(PodName { namespace: tag(NAMESPACE)?, name: tag(POD)? }),
        })
    }
}

/// Where and for which claim a volume's disk was made.
pub struct VolumeOwner<'a> {
    pub cluster: Option<&'a str>,
    pub cluster_uid: Option<&'a str>,
    pub volume: &'a str,
    pub namespace: Option<&'a str>,
    pub claim: Option<&'a str>,
}

impl VolumeOwner<'_> {
    /// The operator's tags, the StorageClass's on top, and ours on top of those.
    pub fn tags(
        &self,
        operators: &BTreeMap<String, String>,
        class: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let ours = [
            (CLUSTER, self.cluster),
            (CLUSTER_UID, self.cluster_uid),
            (VOLUME_TAG, Some(self.volume)),
            (NAMESPACE, self.namespace),
            (CLAIM, self.claim),
        ];
        overlaid(operators, class.iter().map(|(name, value)| (&**name, Some(&**value))).chain(ours))
    }
}

/// Each of `higher` replaces or removes the tag of its name, in any spelling.
fn overlaid<'a>(
    lowest: &BTreeMap<String, String>,
    higher: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> BTreeMap<String, String> {
    let mut tags = lowest.clone();
    for (name, value) in higher {
        tags.retain(|theirs, _| !theirs.eq_ignore_ascii_case(name));
        tags.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    }
    tags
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
    tags
}
