//! Rules about who may run a peer pod, with which profile, and how many.

use crate::admission::choice::Choice;
use crate::admission::facts::Facts;
use crate::admission::finding::{Objection, objection};
use crate::pod::VM_RESOURCE;
use crate::printable::shorten;
use crate::profile::ANNOTATION;

/// A pod goes on without its Pod only if there is none, and nothing depends on it.
pub fn pod_unreadable(pod: &Facts, choice: &Choice) -> Option<Objection> {
    if let Some(why) = &pod.unreadable {
        return objection(
            format!(
                "the daemon cannot read the Pod, and so cannot tell whether it would work: {why}"
            ),
            "let the daemon's service account `get` pods, and set NODE_NAME to its node's name",
        );
    }
    if pod.manifest.is_some() {
        return None;
    }
    let why = match choice.objector(|it| it.requires_vm_resource) {
        Some(profile) => format!("the profile {} has REQUIRE_VM_RESOURCE=true", profile.name),
        None if choice.matching.len() == 1 => return None,
        None => format!("the pod's annotation may choose between the profiles {}", names(choice)),
    };
    objection(
        format!("{why}, and the daemon cannot read the Pod"),
        "it needs the API server, and a Pod of that name",
    )
}

pub fn namespace_not_allowed(choice: &Choice) -> Option<Objection> {
    let name = &choice.objector(|it| !it.allows_pods)?.name;
    objection(
        format!(
            "this namespace may not run peer pods: its profile {name} has PEERPODS_ALLOWED=false"
        ),
        "use another namespace, or ask the cluster's operator for a profile",
    )
}

pub fn profile_not_allowed(pod: &Facts, choice: &Choice) -> Option<Objection> {
    let (asked, first, chosen) = (pod.annotation(ANNOTATION)?, choice.first(), choice.profile());
    let names_it = format!("the annotation {ANNOTATION} names {:?}", shorten(asked, 80));
    if !asked.eq_ignore_ascii_case(&chosen.name) {
        return objection(
            format!("{names_it}, which is not a profile of the namespace {}", pod.namespace),
            format!("name one of: {}", names(choice)),
        );
    }
    let protection = first.protection_lacking_in(chosen)?;
    objection(
        format!(
            "{names_it}, which lacks the {protection} of the namespace's profile {}",
            first.name
        ),
        format!("remove the annotation, or have that set in {} too", chosen.name),
    )
}

pub fn uncounted(pod: &Facts, choice: &Choice) -> Option<Objection> {
    if !pod.is_uncounted() {
        return None;
    }
    let required = choice.objector(|it| it.requires_vm_resource);
    let why = (required.map(|it| format!("its profile {} has REQUIRE_VM_RESOURCE=true", it.name)))
        .or_else(|| Some(format!("so would run past the quota {}", pod.quota.as_ref()?)))
        .or_else(|| {
            let limit = pod.reached_limit?;
            Some(format!("this node has reached its PEERPODS_LIMIT_PER_NODE of {limit}"))
        })?;
    objection(
        format!("the pod does not request {VM_RESOURCE}, and {why}"),
        "give it `runtimeClassName: peerpod`, so that the scheduler and quotas count it",
    )
}

pub fn counted_twice(pod: &Facts) -> Option<Objection> {
    let count = Some(pod.spec()?.vms_counted()).filter(|count| *count > 1)?;
    objection(
        format!(
            "the pod gets one VM, and takes {count} of its node's and its quota's {VM_RESOURCE}"
        ),
        "the RuntimeClass peerpod counts it once, so remove that resource from its containers",
    )
}

fn names(choice: &Choice) -> String {
    Vec::from_iter(choice.matching.iter().map(|it| it.name.as_str())).join(", ")
}
