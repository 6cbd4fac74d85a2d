//! Pod network namespaces, as a container runtime and a CNI plug-in would leave them.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use nix::mount::{MntFlags, umount2};
use rtnetlink::{LinkBridge, LinkUnspec};
use serde::{Deserialize, Serialize};

use super::netlink::{Mac, Netlink, index, mac_of, route};
use super::netns::{Netns, sysctl};

const BRIDGE: &str = "cni0";
const BRIDGED: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 1), 16);
const ROUTED: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 245, 0, 1), 16);
/// Belongs to nobody, so only a pod with the neighbour entry can use it.
const PHANTOM_GATEWAY: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 1);
const VETH_MAC: Mac = [0xee; 6];

/// How a pod is wired to the node.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// A subnet on a bridge.
    #[default]
    Bridge,
    /// A /32, and a link route to the gateway.
    PointToPoint,
    /// The same, with a gateway that answers no ARP and is known from a permanent neighbour.
    Neighbour,
    NoDefaultRoute,
    NoAddress,
    TwoAddresses,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PodSpec {
    pub name: Option<String>,
    pub shape: Shape,
    pub mtu: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pod {
    pub name: String,
    pub netns: PathBuf,
    pub ip: Ipv4Addr,
}

/// What the kernel holds in a pod's namespace.
#[derive(Serialize)]
pub struct Contents {
    links: Vec<String>,
    ingress_qdiscs: usize,
    tunnel_remotes: Vec<Ipv4Addr>,
}

pub struct Pods {
    node: Netns,
    pods: BTreeMap<String, Pod>,
    made: u32,
}

impl Pods {
    pub fn new(node: Netns) -> Result<Self> {
        node.configure(|netlink| {
            sysctl("ipv4/ip_forward", "1")?;
            // Left to itself, a bridge changes its MAC as ports come and go.
            let bridge = LinkBridge::new(BRIDGE).address(mac_of(BRIDGED.addr()).to_vec());
            netlink.add_link(bridge.build()).context("cannot make a bridge")?;
            netlink.add_address(index(BRIDGE)?, BRIDGED)
        })?;
        Ok(Self { node, pods: BTreeMap::new(), made: 0 })
    }

    pub fn add(&mut self, spec: PodSpec) -> Result<Pod> {
        let name = spec.name.unwrap_or_else(|| format!("pod-{}", self.made));
        ensure!(
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
            "a pod's name is made of letters, digits and '-', unlike {name:?}"
        );
        ensure!(!self.pods.contains_key(&name), "there is a pod {name}");
        let subnet = match spec.shape {
            Shape::PointToPoint | Shape::Neighbour => ROUTED,
            _ => BRIDGED,
        };
        let veth = format!("veth{}", self.made);
        self.made += 1;
        // Addresses are not reused, so no stale ARP entry can mislead a test.
        let ip = subnet.hosts().nth(self.made as usize);
        let ip = ip.context("the node is out of pod addresses")?;
        let mtu = spec.mtu.unwrap_or(1500);

        let netns = Netns::new()?;
        self.node.configure(|netlink| {
            let link = netlink.add_veth(&veth, VETH_MAC, &netns, mac_of(ip))?;
            let settings = LinkUnspec::new_with_index(link).mtu(mtu);
            if subnet == BRIDGED {
                return netlink.set_link(settings.controller(index(BRIDGE)?).build());
            }
            netlink.set_link(settings.build())?;
            netlink.add_address(link, ROUTED.addr().into())?;
            netlink.add_route(route(ip.into(), link, None).build())
        })?;
        netns.configure(|netlink| {
            netlink.set_link(LinkUnspec::new_with_name("eth0").mtu(mtu).up().build())?;
            address_pod(netlink, spec.shape, ip)
        })?;

        let pod = Pod { netns: PathBuf::from(format!("/run/netns/{name}")), name, ip };
        netns.mount_at(&pod.netns)?;
        self.pods.insert(pod.name.clone(), pod.clone());
        Ok(pod)
    }

    pub fn list(&self) -> Vec<Pod> {
        self.pods.values().cloned().collect()
    }

    pub fn contents(&self, name: &str) -> Result<Contents> {
        Netns::open(&self.get(name)?.netns)?.configure(|netlink| {
            let links = nix::net::if_::if_nameindex()?;
            let links = links.iter().map(|link| link.name().to_string_lossy());
            Ok(Contents {
                links: links.map(String::from).collect(),
                ingress_qdiscs: netlink.ingress_qdiscs()?,
                tunnel_remotes: netlink.vxlan_remotes()?,
            })
        })
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        let path = &self.get(name)?.netns;
        umount2(path, MntFlags::MNT_DETACH)?;
        fs::remove_file(path)?;
        self.pods.remove(name);
        Ok(())
    }

    fn get(&self, name: &str) -> Result<&Pod> {
        let pod = self.pods.get(name);
        pod.with_context(|| format!("there is no pod {name}"))
    }
}

fn address_pod(netlink: &Netlink, shape: Shape, ip: Ipv4Addr) -> Result<()> {
    let eth0 = index("eth0")?;
    let default_via = |gateway| netlink.add_route(route(Ipv4Net::default(), eth0, gateway).build());
    let bridged = || netlink.add_address(eth0, Ipv4Net::new(ip, BRIDGED.prefix_len())?);
    let routed = |gateway: Ipv4Addr| {
        netlink.add_address(eth0, ip.into())?;
        netlink.add_route(route(gateway.into(), eth0, None).build())?;
        default_via(Some(gateway))
    };
    match shape {
        Shape::Bridge => bridged().and_then(|()| default_via(Some(BRIDGED.addr()))),
        Shape::PointToPoint => routed(ROUTED.addr()),
        Shape::Neighbour => {
            netlink.add_neighbour(eth0, PHANTOM_GATEWAY, VETH_MAC)?;
            routed(PHANTOM_GATEWAY)
        }
        Shape::NoDefaultRoute => bridged(),
        Shape::NoAddress => default_via(None),
        Shape::TwoAddresses => {
            address_pod(netlink, Shape::Bridge, ip)?;
            netlink.add_address(eth0, Ipv4Addr::new(192, 0, 2, 1).into())
        }
    }
}
