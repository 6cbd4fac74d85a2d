//! What the operator decides about one group of namespaces.

use std::time::Duration;

use crate::{azure, guest};

/// The name of the daemon's own settings.
pub const DEFAULT: &str = "default";

#[derive(Clone, Debug)]
pub struct Options {
    pub name: String,
    /// Patterns. The default profile has none: it takes what no other matches.
    pub namespaces: Vec<String>,
    pub azure: azure::Options,
    pub guest: guest::Options,
    pub forwarder_port: u16,
    /// How long a guest has to answer.
    pub proxy_timeout: Duration,
    /// How many booted VMs each node keeps ready.
    pub warm_vms: usize,
    /// After this long with no new pod, it keeps none. Zero is never.
    pub warm_idle: Duration,
    pub erase_user_data: bool,
    pub allows_pods: bool,
    pub allows_pod_initdata: bool,
    pub requires_vm_resource: bool,
    /// The pod labels that become tags.
    pub tag_labels: Vec<String>,
}

impl Options {
    /// A guard of this profile that a pod would be rid of under `other`.
    pub(super) fn guard_lacking_in(&self, other: &Self) -> Option<&'static str> {
        let guards = |it: &Self| {
            [
                ("PEERPODS_ALLOWED=false", !it.allows_pods),
                ("ALLOW_POD_INITDATA=false", !it.allows_pod_initdata),
                ("REQUIRE_VM_RESOURCE=true", it.requires_vm_resource),
                ("AZURE_ALLOWED_IMAGES", !it.azure.allowed_images.is_empty()),
            ]
        };
        let mut both = guards(self).into_iter().zip(guards(other));
        let lacking = both.find(|((_, is_ours), (_, is_theirs))| *is_ours && !is_theirs);
        lacking.filter(|_| other.allows_pods).map(|((name, _), _)| name)
    }
}
