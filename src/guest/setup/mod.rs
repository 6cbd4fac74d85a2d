//! What a pod's guest needs beyond its userData. Each step is one pure function.

pub mod disks;
mod empty_dirs;
mod images;
mod ipv6;
mod nested;
mod network;
mod pull_secrets;
mod tunnel_guard;

pub use images::step as images;
pub use nested::has_ambiguous_items;
pub use network::{placeholder_network, step as network};

use crate::pod::{PodNetwork, SandboxId, Setup, Spec};
use crate::secret::Secret;

/// What a set-up is made from.
#[derive(Clone, Copy)]
pub struct Pod<'a> {
    pub sandbox: &'a SandboxId,
    pub network: &'a PodNetwork,
    /// `None` if there is no Pod to read.
    pub spec: Option<&'a Spec>,
    pub auth_json: Option<&'a Secret>,
    pub disks: disks::Disks<'a>,
}

/// For a VM that has booted with the pod's network. A warm one needs the step [`network`] first.
pub fn build(pod: Pod<'_>) -> Setup {
    let mut setup = Setup { confines_execs: true, ..Setup::default() };
    setup.steps.extend(pod.auth_json.map(pull_secrets::step));
    setup.steps.push(tunnel_guard::step(pod.network));
    setup.steps.extend(ipv6::step(pod.network));
    if let Some(spec) = pod.spec {
        empty_dirs::add(&mut setup, pod.sandbox, spec);
        setup.nested_volumes = nested::volumes(spec);
    }
    disks::add(&mut setup, pod.disks, pod.spec);
    setup
}
