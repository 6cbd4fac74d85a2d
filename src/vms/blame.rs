//! What a failed boot or deletion says about the node's health. No I/O.

use crate::azure;
use crate::problem::{Blame, Outcome, Reason};

/// Addresses run out as quota does, though no other size helps.
const SHORTAGES: [&str; 2] = ["SubnetIsFull", "PublicIPCountLimitReached"];
/// Not `LinkedAuthorizationFailed`, which may be about one pod's image or one profile's subnet.
const DENIALS: [&str; 2] = ["AuthorizationFailed", "DenyAssignmentAuthorizationFailed"];
const ABOUT_TAGS: [&str; 3] =
    ["RequestDisallowedByPolicy", "InvalidTagNameCharacters", "InvalidTagValueLength"];

/// What a pod has added to the VM that its profile describes.
#[derive(Clone, Copy, Default)]
pub struct Additions {
    pub image: bool,
    pub size: bool,
    pub disks: bool,
    pub initdata: bool,
    pub tags: bool,
}

pub fn of_refusal(profile: &str, pods: Additions, error: &azure::Error) -> Option<Outcome> {
    let has_any = |codes: &[&str]| codes.iter().any(|code| error.has_code(code));
    let verdict = error.verdict();
    // A denial that gets here has left no placement to fall back to, and will not pass by itself.
    let is_short = verdict.shortage.is_some_and(|it| it != azure::Shortage::Denied);
    if error.is_transient() || is_short || has_any(&SHORTAGES) {
        return None;
    }
    let (blame, reason) = if error.is_group_locked() && !pods.disks {
        (Blame::Account, Reason::ScopeLocked)
    } else if has_any(&DENIALS) && !pods.disks {
        (Blame::Account, Reason::RoleMissing)
    } else if pods.image || pods.size || pods.disks || pods.tags && has_any(&ABOUT_TAGS) {
        (Blame::Pod, Reason::StartsFailing)
    } else {
        (Blame::Profile(profile.to_owned()), Reason::StartsFailing)
    };
    let advice = verdict.advice.map(|advice| format!("; {advice}")).unwrap_or_default();
    let problem = reason.because(format!("{error}{advice}"));
    Some(Outcome::StartFailed { blame, code: verdict.code, problem })
}

pub fn of_silence(profile: &str, pods: Additions, message: impl ToString) -> Outcome {
    let may_be_own = pods.image || pods.size || pods.disks || pods.initdata;
    let blame = if may_be_own { Blame::Pod } else { Blame::Profile(profile.to_owned()) };
    Outcome::StartFailed { blame, code: "Silent", problem: Reason::StartsFailing.because(message) }
}

pub fn of_deletion(vm: &str, error: &azure::Error) -> Option<Outcome> {
    let problem = if error.is_group_locked() {
        Reason::ScopeLocked.because(format!("{error}; remove the lock: VMs stay on the bill"))
    } else {
        Reason::DeletionsFailing.because(format!("Azure refuses to delete VMs: {error}"))
    };
    let is_refusal = error.status().is_some() && !error.is_transient();
    is_refusal.then(|| Outcome::DeleteRefused { vm: vm.to_owned(), problem })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_blamed_on_as_little_as_could_explain_it() {
        let plain = Additions::default();
        let (image, tags) = (Additions { image: true, ..plain }, Additions { tags: true, ..plain });
        let profile = || Some(Blame::Profile("p".into()));
        for (status, code, pods, expected) in [
            (400, "NeverSeenBefore", plain, profile()),
            (400, "NeverSeenBefore", Additions { initdata: true, ..tags }, profile()),
            (400, "NeverSeenBefore", image, Some(Blame::Pod)),
            (403, "RequestDisallowedByPolicy", plain, profile()),
            (403, "RequestDisallowedByPolicy", tags, Some(Blame::Pod)),
            (403, "RequestDisallowedByPolicy", Additions { size: true, ..plain }, Some(Blame::Pod)),
            (403, "AuthorizationFailed", image, Some(Blame::Account)),
            (403, "AuthorizationFailed", Additions { disks: true, ..plain }, Some(Blame::Pod)),
            (409, "ScopeLocked", image, Some(Blame::Account)),
            (409, "AllocationFailed", plain, None),
            (400, "SubnetIsFull", plain, None),
            (408, "AuthorizationFailed", plain, None),
            (429, "AuthorizationFailed", plain, None),
            (507, "AuthorizationFailed", plain, None),
        ] {
            let blame = match of_refusal("p", pods, &azure::Error::example(status, code, "")) {
                Some(Outcome::StartFailed { blame, .. }) => Some(blame),
                _ => None,
            };
            assert_eq!(blame, expected, "{status} {code}");
        }
    }

    #[test]
    fn a_lock_on_one_vm_is_not_one_on_the_group() {
        let group = "/subscriptions/s/resourceGroups/g";
        let vm = format!("{group}/providers/Microsoft.Compute/virtualMachines/v");
        for (scopes, expected) in [(group, true), (&vm, false), (&format!("{vm},{group}"), true)] {
            let message = format!(
                "The scope '{vm}' cannot perform delete operation because following scope(s) are \
                 locked: '{scopes}'. Please remove the lock and try again."
            );
            let error = azure::Error::example(409, "ScopeLocked", &message);
            assert_eq!(error.is_group_locked(), expected, "{scopes}");
        }
    }
}
