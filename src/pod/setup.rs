//! What is done to a stock guest so that it serves its pod. The daemon decides, and the relay acts.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::secret::{self, Secret};

/// Where the guest's data hub keeps the images that it has pulled.
pub const IMAGE_STORE: &str = "/run/kata-containers/image";
/// The name of the tmpfs that hides them in a warm VM.
pub const IMAGE_COVER: &str = "peerpod-cover";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// They run when the pod's first container is created: in order, except as
    /// [`StepName::runs_beside_the_others`] says. A failure ends the sandbox.
    pub steps: Vec<Step>,
    pub mounts: Vec<MountEdit>,
    pub disks: Vec<DiskMount>,
    pub nested_volumes: Vec<NestedVolume>,
    /// Whether a process of `kubectl exec` gets its container's `no_new_privs`, which the shim drops.
    pub confines_execs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub name: StepName,
    /// For `sh -eu`, as root in the VM's own namespaces. The end of its stderr is a failure's cause.
    #[serde(with = "secret::exposed")]
    pub script: Secret,
    pub time_limit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepName {
    Network,
    Images,
    TunnelGuard,
    Ipv6,
    PullSecrets,
    SizeLimits,
    SubPaths,
    Disks,
}

/// Gives one mount of one container another source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountEdit {
    pub target: MountTarget,
    /// The volume in the guest. It must be a mount point, made by a step.
    pub root: String,
    pub sub_path: SubPath,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountTarget {
    /// Its name in the Pod.
    pub container: String,
    pub destination: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubPath {
    Whole,
    Literal(String),
    /// With `$(NAME)` for a variable of the container.
    Expression(String),
}

/// A disk that a step has mounted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskMount {
    /// Where kubelet takes it to be.
    pub node_path: String,
    /// Where it is, in the guest.
    pub root: String,
}

/// A ConfigMap, a Secret or the like with files in subdirectories. When the shim updates one, it
/// keeps only each file's base name, so those must all differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NestedVolume {
    pub targets: Vec<MountTarget>,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Below the volume, with no empty part and no `.`.
    pub path: String,
    /// It may first appear in an update.
    pub is_optional: bool,
}

impl Setup {
    /// The steps without which the pod would not work.
    pub fn essential_steps(&self) -> Vec<StepName> {
        self.steps.iter().map(|step| step.name).filter(|name| name.is_essential()).collect()
    }

    /// What is left for a guest whose agent has a policy, which may refuse any hook. One that takes
    /// the hook for an essential step takes the others with it.
    pub fn under_policy(self) -> Self {
        let steps = if self.essential_steps().is_empty() { Vec::new() } else { self.steps };
        Self { steps, confines_execs: false, ..self }
    }
}

impl Step {
    pub fn new(name: StepName, script: impl Into<Secret>) -> Self {
        Self { name, script: script.into(), time_limit: Duration::from_secs(10) }
    }
}

impl StepName {
    /// Such a step needs no earlier one, so it starts at once and is only awaited in its turn.
    pub fn runs_beside_the_others(self) -> bool {
        self == Self::TunnelGuard
    }

    fn is_essential(self) -> bool {
        match self {
            Self::Network | Self::Images | Self::Ipv6 | Self::SubPaths | Self::Disks => true,
            Self::TunnelGuard | Self::PullSecrets | Self::SizeLimits => false,
        }
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Network => "network",
            Self::Images => "images",
            Self::TunnelGuard => "tunnel guard",
            Self::Ipv6 => "IPv6",
            Self::PullSecrets => "pull secrets",
            Self::SizeLimits => "size limits",
            Self::SubPaths => "sub-paths",
            Self::Disks => "disks",
        })
    }
}

impl Item {
    pub fn base_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_nested(&self) -> bool {
        self.path.contains('/')
    }
}
