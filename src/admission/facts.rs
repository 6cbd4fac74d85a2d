//! All that the rules may know of a pod.

use super::storage::Storage;
use crate::pod::{Manifest, Spec};

#[derive(Default)]
pub struct Facts {
    /// `None` if there is no Kubernetes, or it has no such Pod.
    pub manifest: Option<Manifest>,
    pub storage: Storage,
}

impl Facts {
    pub(super) fn spec(&self) -> Option<&Spec> {
        Some(&self.manifest.as_ref()?.spec)
    }
}
