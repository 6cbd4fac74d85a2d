//! The one rule for whether a VM that was found in Azure may be deleted. No I/O.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use crate::azure::{Owner, Vm};

/// Who we are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterId {
    /// `CLUSTER_NAME`, or else the UID.
    pub name: Option<String>,
    /// The UID of `kube-system`.
    pub uid: Option<String>,
}

/// What a VM's tags say about its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    /// It has our UID, whatever its name.
    ByUid,
    /// It has no UID, and has our name.
    ByName,
    /// Nothing speaks against it: it has our name and a UID that we cannot compare, or neither of
    /// us has a name.
    Unproven,
    Foreign,
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name.as_ref().filter(|_| self.name != self.uid), &self.uid) {
            (Some(name), Some(uid)) => write!(f, "the cluster {name:?} (UID {uid})"),
            (Some(name), None) => write!(f, "the cluster {name:?}"),
            (None, Some(uid)) => write!(f, "the cluster with the UID {uid}"),
            (None, None) => f.write_str("a cluster with no name"),
        }
    }
}

impl ClusterId {
    pub fn of(owner: &Owner) -> Self {
        Self { name: owner.cluster.clone(), uid: owner.cluster_uid.clone() }
    }

    pub fn compare(&self, owner: &Owner) -> Match {
        match (&owner.cluster_uid, &self.uid) {
            (Some(theirs), Some(ours)) if theirs == ours => Match::ByUid,
            (Some(_), Some(_)) => Match::Foreign,
            _ if owner.cluster != self.name => Match::Foreign,
            (None, _) if self.name.is_some() => Match::ByName,
            _ => Match::Unproven,
        }
    }

    /// Completes what a person has said of the cluster from the `owners` that the VMs' tags name.
    /// Fails with the UIDs if the name alone stands for several clusters.
    pub fn among(self, owners: &[Owner]) -> Result<Self, Vec<String>> {
        let namesakes = owners.iter().filter(|it| self.name.is_some() && it.cluster == self.name);
        let uids = BTreeSet::from_iter(namesakes.filter_map(|it| it.cluster_uid.clone()));
        match &self.uid {
            None if uids.len() > 1 => Err(uids.into_iter().collect()),
            None => Ok(Self { uid: uids.into_iter().next(), ..self }),
            // A name that another cluster has too proves nothing of a VM with no UID.
            Some(ours) if uids.iter().any(|uid| uid != ours) => Ok(Self { name: None, ..self }),
            Some(_) => Ok(self),
        }
    }

    /// Whether a person may delete the VM, or its parts. Asking is what shows it to be unwanted.
    pub fn owns(&self, owner: &Owner) -> bool {
        matches!(self.compare(owner), Match::ByUid | Match::ByName)
    }
}

/// Whose VMs a sweep is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    Node(&'a str),
    /// Those of any node. A name can be shared by two clusters, so this takes the UID.
    Cluster,
}

/// Whether a pod needs the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    InUse,
    /// The relay, the kernel or the API server could not be asked.
    Unknown,
    /// Everything that could know of such a pod was asked, and knows of none.
    Unused,
    /// This node has had StopVM for its sandbox.
    Stopped,
}

#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    /// What its tags say, if they are all there.
    pub owner: Option<&'a Owner>,
    /// Unset if Azure gives no creation time.
    pub age: Option<Duration>,
    pub is_deleting: bool,
    pub usage: Usage,
}

/// Why a VM stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    NotAPodVm,
    NotProvablyOurs,
    AnotherNodes,
    AlreadyGoing,
    InUse,
    UsageUnknown,
    AgeUnknown,
    /// It will be old enough after this long.
    TooYoung(Duration),
}

/// `Ok` if the VM is provably ours and provably unwanted.
pub fn may_delete(
    us: &ClusterId,
    scope: Scope<'_>,
    grace: Duration,
    vm: Evidence<'_>,
) -> Result<(), Keep> {
    let owner = vm.owner.ok_or(Keep::NotAPodVm)?;
    let is_ours = match (us.compare(owner), scope) {
        (Match::ByUid, _) | (Match::ByName, Scope::Node(_)) => true,
        // The node's name and a sandbox id that its own runtime has just given are proof enough.
        (Match::Unproven, Scope::Node(_)) => vm.usage == Usage::Stopped,
        (Match::ByName | Match::Unproven, Scope::Cluster) | (Match::Foreign, _) => false,
    };
    if !is_ours {
        return Err(Keep::NotProvablyOurs);
    }
    if matches!(scope, Scope::Node(node) if node != owner.node) {
        return Err(Keep::AnotherNodes);
    }
    if vm.is_deleting {
        return Err(Keep::AlreadyGoing);
    }
    match (vm.usage, vm.age) {
        (Usage::InUse, _) => Err(Keep::InUse),
        (Usage::Stopped, _) => Ok(()),
        (_, None) => Err(Keep::AgeUnknown),
        (Usage::Unknown, _) => Err(Keep::UsageUnknown),
        (Usage::Unused, Some(age)) if age < grace => Err(Keep::TooYoung(grace - age)),
        (Usage::Unused, Some(_)) => Ok(()),
    }
}

/// Applies the rule again to a VM that a sweep has found, on evidence gathered now.
#[async_trait::async_trait]
pub trait Review: Send + Sync {
    async fn verdict(&self, vm: &Vm) -> Result<(), Keep>;
}

/// For a [`Review`]. The VM was old enough when it was found.
pub fn may_still_delete(
    us: &ClusterId,
    scope: Scope<'_>,
    owner: &Owner,
    usage: Usage,
) -> Result<(), Keep> {
    let age = Some(Duration::ZERO);
    may_delete(
        us,
        scope,
        Duration::ZERO,
        Evidence { owner: Some(owner), age, is_deleting: false, usage },
    )
}

#[cfg(test)]
mod tests {
    use super::Match::{ByName, ByUid, Foreign, Unproven};
    use super::*;
    use crate::azure::Holder;

    const GRACE: Duration = Duration::from_secs(300);
    const NAMES: [Option<&str>; 3] = [None, Some("ours"), Some("other")];

    /// Our name and UID, then the match for each pair of tags: a row for each name in [`NAMES`],
    /// and a column for each UID.
    type Table = (Option<&'static str>, Option<&'static str>, [[Match; 3]; 3]);
    const MATCHES: [Table; 3] = [
        (None, None, [[Unproven; 3], [Foreign; 3], [Foreign; 3]]),
        (Some("ours"), None, [[Foreign; 3], [ByName, Unproven, Unproven], [Foreign; 3]]),
        (
            Some("ours"),
            Some("ours"),
            [[Foreign, ByUid, Foreign], [ByName, ByUid, Foreign], [Foreign, ByUid, Foreign]],
        ),
    ];

    /// The sweep, the VM's node, the matches, the usage, and whether it has to be old.
    type Deletable = (Scope<'static>, &'static [&'static str], &'static [Match], Usage, bool);
    /// The only cases in which a VM may go, if it is not going already.
    const DELETABLE: [Deletable; 4] = [
        (Scope::Node("here"), &["here"], &[ByUid, ByName], Usage::Unused, true),
        (Scope::Node("here"), &["here"], &[ByUid, ByName, Unproven], Usage::Stopped, false),
        (Scope::Cluster, &["here", "there"], &[ByUid], Usage::Unused, true),
        (Scope::Cluster, &["here", "there"], &[ByUid], Usage::Stopped, false),
    ];

    fn owner(name: Option<&str>, uid: Option<&str>, node: &str) -> Owner {
        Owner {
            cluster: name.map(Into::into),
            cluster_uid: uid.map(Into::into),
            node: node.into(),
            sandbox: "s".parse().unwrap(),
            holder: Holder::Selftest,
        }
    }

    fn check_every_state(us: &ClusterId, owner: &Owner, matched: Match) {
        let ages = [None, Some(Duration::ZERO), Some(GRACE - Duration::from_nanos(1)), Some(GRACE)];
        for scope in [Scope::Node("here"), Scope::Cluster] {
            for usage in [Usage::InUse, Usage::Unknown, Usage::Unused, Usage::Stopped] {
                for (age, is_deleting) in
                    ages.into_iter().flat_map(|age| [(age, false), (age, true)])
                {
                    let is_listed = DELETABLE.iter().any(|row| {
                        (row.0, row.3) == (scope, usage)
                            && row.1.contains(&&*owner.node)
                            && row.2.contains(&matched)
                            && (!row.4 || age == Some(GRACE))
                    });
                    let vm = Evidence { owner: Some(owner), age, is_deleting, usage };
                    let verdict = may_delete(us, scope, GRACE, vm);
                    assert_eq!(
                        verdict.is_ok(),
                        is_listed && !is_deleting,
                        "{us:?} {scope:?} {vm:?}"
                    );
                    let untagged = may_delete(us, scope, GRACE, Evidence { owner: None, ..vm });
                    assert_eq!(untagged, Err(Keep::NotAPodVm));
                }
            }
        }
    }

    #[test]
    fn every_combination_of_inputs_has_its_verdict() {
        for (name, uid, table) in MATCHES {
            let us = ClusterId { name: name.map(Into::into), uid: uid.map(Into::into) };
            for (their_name, row) in NAMES.into_iter().zip(table) {
                for (their_uid, matched) in NAMES.into_iter().zip(row) {
                    for node in ["here", "there"] {
                        let owner = owner(their_name, their_uid, node);
                        assert_eq!(us.compare(&owner), matched, "{us:?} {owner:?}");
                        check_every_state(&us, &owner, matched);
                    }
                }
            }
        }
    }

    #[test]
    fn a_person_owns_by_uid_first_and_by_a_name_only_if_no_other_cluster_has_it() {
        let vm = |name, uid| owner(Some(name), uid, "here");
        let (ours, renamed, unmarked) = (vm("a", Some("1")), vm("old", Some("1")), vm("a", None));
        let all = [ours, renamed, unmarked, vm("b", Some("3")), vm("a", Some("2"))];
        let owned = |uid: Option<&str>, owners: &[Owner]| {
            let us = ClusterId { name: Some("a".into()), uid: uid.map(Into::into) }.among(owners);
            us.map(|us| Vec::from_iter((0..owners.len()).filter(|&it| us.owns(&owners[it]))))
        };
        assert_eq!(owned(None, &all[..4]), Ok(vec![0, 1, 2]));
        assert_eq!(owned(None, &all[1..4]), Ok(vec![1]));
        assert_eq!(owned(None, &all), Err(vec!["1".into(), "2".into()]));
        assert_eq!(owned(Some("1"), &all), Ok(vec![0, 1]));
        assert_eq!(owned(Some("2"), &all), Ok(vec![4]));
    }

    #[test]
    fn a_young_vm_says_when_to_come_back() {
        let us = ClusterId { name: Some("ours".into()), uid: None };
        let owner = owner(Some("ours"), None, "here");
        let vm = Evidence {
            owner: Some(&owner),
            age: Some(GRACE / 3),
            is_deleting: false,
            usage: Usage::Unused,
        };
        assert_eq!(
            may_delete(&us, Scope::Node("here"), GRACE, vm),
            Err(Keep::TooYoung(GRACE * 2 / 3))
        );
    }
}
