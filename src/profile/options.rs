//! What the operator decides about one group of namespaces.

use std::time::Duration;

use crate::pod::Code;
use crate::{azure, guest, wildcard};

/// The name of the daemon's own settings.
pub const DEFAULT: &str = "default";
/// Picks among the profiles of the pod's namespace.
pub const ANNOTATION: &str = "peerpod-azure/profile";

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
    /// How many booted VMs each node keeps ready at least, and at most.
    pub warm_vms: usize,
    pub warm_vms_max: usize,
    /// The container images that a warm VM pulls.
    pub warm_images: Vec<String>,
    /// After this long with no new pod, it keeps none. Zero is never.
    pub warm_idle: Duration,
    pub erase_user_data: bool,
    pub allows_pods: bool,
    pub allows_pod_initdata: bool,
    pub requires_vm_resource: bool,
    /// The refusals that become warnings.
    pub allowed_differences: Vec<Code>,
    /// The pod labels that become tags.
    pub tag_labels: Vec<String>,
}

impl Options {
    pub(super) fn matches(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|pattern| wildcard::matches(pattern, namespace))
    }

    /// A setting of this profile that keeps a pod confidential, and that `other` does not share.
    pub fn protection_lacking_in(&self, other: &Self) -> Option<&'static str> {
        let lacks = |has: fn(&Self) -> bool| has(self) && !has(other);
        // Where pods may bring their own, the operator's initdata is only a default.
        let has_other_policy = !self.allows_pod_initdata
            && self.guest.initdata.is_some()
            && self.guest.initdata != other.guest.initdata;
        [
            ("confidential VMs", lacks(|it| it.azure.confidential)),
            ("Trusted Launch", lacks(|it| it.azure.trusted_launch || it.azure.confidential)),
            ("secure boot", lacks(|it| it.azure.secure_boot)),
            ("disk encryption set", lacks(|it| it.azure.disk_encryption_set.is_some())),
            ("verified TLS", lacks(|it| it.guest.tls.verifies_guests())),
            ("ERASE_USER_DATA", lacks(|it| it.erase_user_data)),
            ("INITDATA", has_other_policy),
        ]
        .into_iter()
        .find_map(|(name, is_lacking)| is_lacking.then_some(name))
    }
}
