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
