//! Which of a pod's volumes are disks of its VM. The shim copies every other one into the VM.

use std::collections::{BTreeMap, BTreeSet};

use crate::pod::{Spec, Volume};
use crate::volumes;

/// By the names that the pod gives its volumes.
#[derive(Debug, Default)]
pub struct Storage {
    pub direct: BTreeSet<String>,
    /// Those that may or may not be direct, each with its claim.
    pub undecided: BTreeMap<String, String>,
    /// The direct volumes that ask for `encrypt-type`.
    pub encrypted: Vec<String>,
    /// How many data disks the VM needs.
    pub disks: usize,
    /// Why the pod's direct volumes cannot be used.
    pub broken: Option<volumes::Error>,
}

impl Storage {
    /// What the volumes that are `published` for a pod on its node tell. They go by the names of
    /// their PersistentVolumes, so a pod that has claims of both kinds is left undecided.
    pub fn on_node(pod: &str, spec: Option<&Spec>, published: &[Volume]) -> Self {
        let encrypted = published.iter().filter(|it| it.encrypt_type.is_some());
        let encrypted = encrypted.map(|it| it.name().to_owned()).collect();
        let disks = published.len();
        let Some(spec) = spec else { return Self { encrypted, disks, ..Self::default() } };

        let is_published = |name: &str| published.iter().any(|it| it.name() == name);
        let inline = spec.volumes.iter().filter(|it| it.kind() == "csi" && is_published(&it.name));
        let mut direct: BTreeSet<_> = inline.map(|it| it.name.clone()).collect();
        let mut undecided = Self::of_manifest(pod, spec).undecided;
        let direct_claims = disks.saturating_sub(direct.len());
        if direct_claims == 0 {
            undecided.clear();
        } else if direct_claims == BTreeSet::from_iter(undecided.values()).len() {
            direct.extend(std::mem::take(&mut undecided).into_keys());
        }
        Self { direct, undecided, encrypted, disks, broken: None }
    }

    /// A manifest does not tell what is behind a claim.
    pub fn of_manifest(pod: &str, spec: &Spec) -> Self {
        let claims = spec.volumes.iter().filter_map(|it| Some((it.name.clone(), it.claim(pod)?)));
        Self { undecided: claims.collect(), ..Self::default() }
    }

    pub fn decide(&mut self, volume: &str, is_direct: bool) {
        self.undecided.remove(volume);
        if is_direct {
            self.direct.insert(volume.to_owned());
        }
    }
}
