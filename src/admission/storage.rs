//! Which of a pod's volumes are disks of its VM. The shim copies every other one into the VM.

use std::collections::{BTreeMap, BTreeSet};

use crate::pod::{Spec, Volume};
use crate::volumes;

/// By the names that the pod gives its volumes. A disk is "direct", whichever driver published it.
#[derive(Debug, Default)]
pub struct Storage {
    pub direct: BTreeSet<String>,
    /// Those that may or may not be direct, each with its claim.
    pub undecided: BTreeMap<String, String>,
    /// The LUN of each direct volume, as far as the node can tell which disk is which.
    pub luns: BTreeMap<String, u8>,
    /// The claims that may be one of the pod's disks on its node, and have not been matched to one.
    pub unmatched: BTreeMap<String, String>,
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
        let encrypted = published.iter().filter(|it| it.is_encrypted);
        let encrypted = encrypted.map(|it| it.name().to_owned()).collect();
        let disks = published.len();
        let Some(spec) = spec else { return Self { encrypted, disks, ..Self::default() } };

        let lun_of = |name: &str| published.iter().find(|it| it.name() == name).map(|it| it.lun);
        let inline = spec.volumes.iter().filter(|it| it.kind() == "csi");
        let luns: BTreeMap<_, _> =
            inline.filter_map(|it| Some((it.name.clone(), lun_of(&it.name)?))).collect();
        let of_claims = Vec::from_iter(published.iter().filter(|it| !luns.contains_key(it.name())));
        let direct = luns.keys().cloned().collect();
        let mut storage = Self { direct, luns, encrypted, disks, ..Self::default() };
        if of_claims.is_empty() {
            return storage;
        }

        let claims = Self::of_manifest(pod, spec).undecided;
        if of_claims.len() == BTreeSet::from_iter(claims.values()).len() {
            storage.direct.extend(claims.keys().cloned());
            if let [only] = of_claims[..] {
                storage.luns.extend(claims.into_keys().map(|volume| (volume, only.lun)));
                return storage;
            }
        } else {
            storage.undecided.clone_from(&claims);
        }
        Self { unmatched: claims, ..storage }
    }

    /// Takes note of the disk that is behind a volume's claim, or that none is.
    pub fn match_claim(&mut self, volume: &str, disk: Option<&Volume>) {
        self.unmatched.remove(volume);
        self.direct.remove(volume);
        self.decide(volume, disk.is_some());
        self.luns.extend(disk.map(|disk| (volume.to_owned(), disk.lun)));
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
