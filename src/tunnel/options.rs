//! What the operator decides about tunnels.

use ipnet::Ipv4Net;

/// VNIs have 24 bits.
pub const MAX_VNI: u32 = (1 << 24) - 1;

#[derive(Clone, Debug)]
pub struct Options {
    /// The UDP port, the same at both ends.
    pub port: u16,
    /// At most [`MAX_VNI`].
    pub min_vni: u32,
    /// The node's interface that VMs send to. By default, the one with the default route.
    pub host_interface: Option<String>,
    /// Extra destinations for the VM to route through the pod's default gateway.
    pub pod_subnets: Vec<Ipv4Net>,
}
