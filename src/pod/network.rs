//! A pod's network as the CNI left it, which its VM has to reproduce.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

/// Where a pod sees `kubectl port-forward` come from: RFC 7600's address for a sender that has none.
pub const PORT_FORWARD_CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

/// What a pod's VM needs to stand in for the pod on its network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodNetwork {
    /// The pod's primary interface. Routes and neighbours all belong to it.
    pub interface: String,
    /// The pod's address, with its prefix length.
    pub address: Ipv4Net,
    pub mac: Mac,
    pub mtu: u32,
    /// One for each destination, and each gateway is reachable by a route that has none.
    pub routes: Vec<Route>,
    pub neighbours: Vec<Neighbour>,
    /// `None` unless the pod is dual-stack.
    pub ipv6: Option<Ipv6Network>,
    /// The node's end of the tunnel, with its prefix length.
    pub node_address: Ipv4Net,
    /// That of the node's default route, if it is another. The node may send from it.
    pub other_node_address: Option<Ipv4Addr>,
    /// The tunnel's UDP port, the same at both ends.
    pub tunnel_port: u16,
}

impl PodNetwork {
    /// The kernel turns IPv6 off on a link with less.
    pub const LEAST_IPV6_MTU: u32 = 1280;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: Ipv4Net,
    /// `None` for a destination on the link itself.
    pub gateway: Option<Ipv4Addr>,
}

/// What the primary interface has of IPv6, beyond what the kernel gives every link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ipv6Network {
    pub addresses: Vec<Ipv6Net>,
    /// In an order in which they can be added.
    pub routes: Vec<Ipv6Route>,
    /// The permanent ones.
    pub neighbours: Vec<(Ipv6Addr, Mac)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipv6Route {
    pub destination: Ipv6Net,
    pub gateway: Option<Ipv6Addr>,
}

/// A permanent ARP entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub address: Ipv4Addr,
    pub mac: Mac,
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Whether an Ethernet link can have it as its own.
    pub fn is_unicast(self) -> bool {
        self.0 != [0; 6] && self.0[0] & 1 == 0
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}
