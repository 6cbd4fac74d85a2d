//! Which agent policies are known to refuse a guest's set-up.
//!
//! A policy is a program, so only trying tells. One refused sandbox is enough for all that follow.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;

use crate::relay::Culprit;

/// A policy that is forgotten costs one more sandbox.
const MAX_KNOWN: usize = 1024;

/// The policy that a pod's agent will have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    key: u64,
    /// If not, it is whichever is built into the image.
    pub is_declared: bool,
}

impl Policy {
    /// `declared` are the digests or texts of the policies in its initdata and its annotation. What
    /// is learnt of those holds within the namespace, so that no tenant speaks for another.
    pub fn new(image: &str, namespace: &str, declared: (Option<u64>, Option<&str>)) -> Self {
        let is_declared = declared != (None, None);
        let mut hasher = DefaultHasher::new();
        (image, is_declared.then_some((namespace, declared))).hash(&mut hasher);
        Self { key: hasher.finish(), is_declared }
    }
}

#[derive(Default)]
pub struct Policies(Mutex<VecDeque<u64>>);

impl Policies {
    pub(super) fn refuses_setup(&self, policy: Policy) -> bool {
        self.0.lock().contains(&policy.key)
    }

    pub(super) fn note_failure(&self, policy: Policy, culprit: Culprit) {
        let is_its_doing = match culprit {
            Culprit::BootPolicy => true,
            // An author can take the annotation off the Pod before we read it.
            Culprit::SetPolicy => policy.is_declared,
            Culprit::Image | Culprit::Other => false,
        };
        if is_its_doing && !self.refuses_setup(policy) {
            let mut known = self.0.lock();
            known.push_front(policy.key);
            known.truncate(MAX_KNOWN);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_own_policy_says_nothing_of_other_policies_tenants_or_images() {
        let policies = Policies::default();
        let annotated = |namespace, text| Policy::new("image", namespace, (None, Some(text)));
        let built_in = Policy::new("image", "a", (None, None));
        policies.note_failure(annotated("a", "strict"), Culprit::SetPolicy);
        policies.note_failure(annotated("a", "lax"), Culprit::Other);
        policies.note_failure(built_in, Culprit::SetPolicy);
        policies.note_failure(built_in, Culprit::Image);

        assert!(policies.refuses_setup(annotated("a", "strict")));
        for other in [annotated("b", "strict"), annotated("a", "lax"), built_in] {
            assert!(!policies.refuses_setup(other));
        }
    }

    #[test]
    fn a_policy_in_an_image_holds_for_every_namespace() {
        let policies = Policies::default();
        policies.note_failure(Policy::new("image", "a", (None, None)), Culprit::BootPolicy);
        assert!(policies.refuses_setup(Policy::new("image", "b", (None, None))));
        assert!(!policies.refuses_setup(Policy::new("other", "a", (None, None))));
    }
}
