//! What the simulated subscription holds and how it behaves.
//!
//! Durations are seconds of Azure's time, which passes `time_scale` times faster than the clock's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Everything about the simulated Azure that a user can choose. The default is a healthy AKS
/// cluster's subscription, at Azure's recorded pace.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// Divides every duration. `Retry-After` is sent undivided: a client scales it itself.
    pub time_scale: u32,
    /// Seeds durations, name suffixes and random faults.
    pub seed: u64,
    pub way_out: WayOut,
    pub timing: Timing,
    pub quirks: Quirks,
    /// Multiplies the size and refill rate of every published token bucket. Zero lifts them.
    pub buckets: f64,
    /// Actions that get a 403, such as `Microsoft.Compute/skus/read`. `*` matches anything.
    pub denied: Vec<String>,
    /// More applications, by client id. Naming the default one changes its secret.
    pub clients: BTreeMap<String, Client>,
    /// Limits by usage name: `cores`, `lowPriorityCores`, `virtualMachines` or a size's family.
    pub quota: BTreeMap<String, u32>,
    /// Placements that Azure accepts and then fails to allocate.
    pub shortages: Vec<Shortage>,
    /// Sizes that the subscription may not use.
    pub restrictions: Vec<Restriction>,
    /// A tag without which Azure Policy refuses VMs, disks and network resources.
    pub required_tag: Option<String>,
    /// Whether Azure Policy refuses a subnet that names no security group, as in a landing zone.
    pub subnets_need_security_group: bool,
    /// Items in one page of a list.
    pub page_size: usize,
    /// How long a token lasts, in seconds of the clock, which is what clients go by.
    pub token_lifetime: u64,
    /// The share of ARM calls that meet a random fault, from 0 to 1.
    pub fault_rate: f64,
    /// ARM documents, each with an `id`, that are merged into the default resources or added to them.
    pub resources: Vec<Value>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            time_scale: 1,
            seed: 0,
            way_out: WayOut::default(),
            timing: Timing::default(),
            quirks: Quirks::default(),
            buckets: 1.0,
            denied: Vec::new(),
            clients: BTreeMap::new(),
            quota: BTreeMap::new(),
            shortages: Vec::new(),
            restrictions: Vec::new(),
            required_tag: None,
            subnets_need_security_group: false,
            page_size: 20,
            token_lifetime: 3599,
            fault_rate: 0.0,
            resources: Vec::new(),
        }
    }
}

/// An application that can log in.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Client {
    pub secret: String,
    /// Like [`Scenario::denied`], for this application alone.
    pub denied_actions: Vec<String>,
}

/// How the pod VM subnet reaches the internet.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WayOut {
    #[default]
    NatGateway,
    /// A NAT gateway that has no public address.
    EmptyNatGateway,
    /// A default route to a virtual appliance, and no NAT gateway.
    Firewall,
    /// A NAT gateway, defeated by a default route to `None`.
    Blackhole,
    /// The subnet has no outbound access.
    None,
    /// The subnet does not exist yet.
    NoSubnet,
}

/// How long things take.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// The shortest and the longest create operation; each VM draws its own.
    pub create: (f64, f64),
    pub delete: f64,
    /// From the PUT until the inline NIC can be read and the machine is switched on.
    pub nic: f64,
    /// When the guest listens, counted from the end of the create operation. May be negative.
    pub guest: f64,
    /// From the PUT until an allocation failure ends the operation.
    pub failure: f64,
    /// An operation on a network resource or a disk.
    pub network: f64,
    /// How long a deleted VM's surviving NIC stays reserved.
    pub nic_reserved: f64,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            create: (24.0, 45.0),
            delete: 26.0,
            nic: 2.0,
            guest: -5.0,
            failure: 8.0,
            network: 3.0,
            nic_reserved: 180.0,
        }
    }
}

/// Behaviour that nobody has verified on Azure. Each is off by default, and a client must cope
/// with it on.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// Which VMs' parts survive a deletion in spite of their delete options.
    pub cascade_fails: CascadeFails,
    /// Seconds for which the parts outlive the delete operation.
    pub cascade_lag: f64,
    /// Seconds for which a new VM is missing from lists.
    pub list_lag: f64,
    /// Quota errors come in the operation, not in the answer to the PUT.
    pub late_quota_errors: bool,
    /// So do a full or missing subnet and the other refusals of the inline NIC.
    pub late_network_errors: bool,
    /// `If-None-Match` is ignored on a VM.
    pub ignores_if_none_match: bool,
    /// Compute's buckets refill once a minute, not smoothly.
    pub refill_by_the_minute: bool,
    /// Compute's 429 has no outer `error` member.
    pub bare_throttle_errors: bool,
    /// An inline public IP without a SKU is refused, where it used to be Basic.
    pub refuses_basic_public_ips: bool,
    /// The policy of `required_tag` applies to inline NICs and public IPs too.
    pub policy_covers_nics: bool,
    /// The region has no zone-redundant disks.
    pub no_zone_redundant_disks: bool,
    /// No disk can grow while it is attached.
    pub no_online_resize: bool,
}

/// See [`Quirks::cascade_fails`].
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CascadeFails {
    #[default]
    Never,
    /// VMs that failed, were deleted while being created, or were evicted.
    Unfinished,
    Always,
}

/// A placement with no capacity. An absent field matches anything.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shortage {
    pub size: Option<String>,
    pub zone: Option<String>,
    pub spot: Option<bool>,
    /// `ZonalAllocationFailed` or `AllocationFailed`, whichever fits, unless given.
    pub code: Option<String>,
}

/// A size that is withheld in some zones or, if none is named, in the whole region.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Restriction {
    pub size: String,
    #[serde(default)]
    pub zones: Vec<String>,
}
