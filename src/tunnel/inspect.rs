//! Reads a pod's network, and the node's end of its tunnel, from the kernel.

use std::net::IpAddr;
use std::path::Path;

use ipnet::Ipv4Net;
use rtnetlink::packet_route::AddressFamily;

use super::error::{Error, Flaw};
use super::netlink::{Link, Netlink};
use super::routes::{self, KernelRoute};
use super::{Options, ipv6};
use crate::pod::{Neighbour, PodNetwork};

/// The inner Ethernet header, and the VXLAN, UDP and IPv4 headers around it.
const VXLAN_OVERHEAD: u32 = 14 + 8 + 8 + 20;
/// The least that IPv4 allows.
const MIN_MTU: u32 = 68;

/// Also returns the pod's primary interface.
pub async fn pod_network(
    options: &Options,
    node: &Netlink,
    pod: &Netlink,
    path: &Path,
) -> Result<(PodNetwork, Link), Error> {
    let routes = pod.routes().await?;
    let link = primary_link(pod, &routes).await?;
    let link = link.ok_or_else(|| Flaw::NoDefaultRoute.at(path))?;
    let address = match pod.addresses(&link).await?[..] {
        [address] => address,
        [] => return Err(Flaw::NoAddress(link.name).at(path)),
        _ => return Err(Flaw::SeveralAddresses(link.name).at(path)),
    };
    let Some(mac) = link.mac else {
        return Err(Flaw::NotEthernet(link.name).at(path));
    };
    let Underlay { mtu: underlay_mtu, address: node_address, .. } = underlay(options, node).await?;
    let usual = match options.host_interface {
        Some(_) => underlay(&Options { host_interface: None, ..options.clone() }, node).await.ok(),
        None => None,
    };
    // The VM cannot be given a route's MTU, so its link gets the least of them.
    let route_mtus = routes.iter().filter(|it| it.link == link.index).filter_map(|it| it.mtu);
    let neighbours = pod.permanent_neighbours(&link, AddressFamily::Inet).await?.into_iter();
    let neighbours = neighbours.filter_map(|(address, mac)| match address {
        IpAddr::V4(address) => Some(Neighbour { address, mac }),
        IpAddr::V6(_) => None,
    });
    let network = PodNetwork {
        address,
        mac,
        // The VM's MTU sets TCP's segment size in both directions, so no segment is fragmented.
        mtu: route_mtus
            .fold(link.mtu.min(underlay_mtu.saturating_sub(VXLAN_OVERHEAD)), u32::min)
            .max(MIN_MTU),
        routes: routes::for_guest(&routes, link.index, &options.pod_subnets),
        neighbours: neighbours.collect(),
        ipv6: ipv6::read(pod, &link).await?,
        interface: link.name.clone(),
        node_address,
        other_node_address: usual
            .map(|it| it.address.addr())
            .filter(|it| *it != node_address.addr()),
        tunnel_port: options.port,
    };
    let peer = match link.peer {
        Some(index) => node.link_at(index).await?.filter(|peer| peer.peer == Some(link.index)),
        None => None,
    };
    match link_flaw(&network, &link, peer.as_ref()) {
        Some(flaw) => Err(flaw.at(path)),
        None => Ok((network, link)),
    }
}

/// The VM's end is an ordinary Ethernet link. It finds its gateway by ARP, and drops any frame that
/// comes from its own MAC address.
fn link_flaw(network: &PodNetwork, link: &Link, peer: Option<&Link>) -> Option<Flaw> {
    let PodNetwork { mac, routes, neighbours, .. } = network;
    let name = link.name.clone();
    let is_known = |gateway| neighbours.iter().any(|neighbour| neighbour.address == gateway);
    let needs_arp = !routes.iter().filter_map(|route| route.gateway).all(is_known);
    if !mac.is_unicast() {
        Some(Flaw::UnusableMac(name, *mac))
    } else if peer.is_some_and(|peer| peer.mac == Some(*mac))
        || neighbours.iter().any(|neighbour| neighbour.mac == *mac)
    {
        Some(Flaw::SharedMac(name))
    } else if link.has_arp_off && (needs_arp || neighbours.is_empty()) {
        Some(Flaw::ArpOff(name))
    } else {
        None
    }
}

/// The node's side of all tunnels.
pub struct Underlay {
    pub link: String,
    /// Towards the VMs.
    pub mtu: u32,
    /// The one that they send to.
    pub address: Ipv4Net,
}

pub async fn underlay(options: &Options, node: &Netlink) -> Result<Underlay, Error> {
    let routes = node.routes().await?;
    let link = match &options.host_interface {
        Some(name) => {
            (node.link_named(name).await?).ok_or_else(|| Error::NoNodeAddress(name.clone()))
        }
        None => (primary_link(node, &routes).await?).ok_or(Error::NoNodeRoute),
    }?;
    let route = routes::defaults(&routes).into_iter().find(|route| route.link == link.index);
    let route = route.unwrap_or_default();
    let mut addresses = node.addresses(&link).await?;
    addresses.retain(|it| !it.addr().is_link_local() && !it.addr().is_loopback());
    // As the kernel chooses the source of what it sends by that route.
    let address = addresses.into_iter().min_by_key(|it| {
        let is_beside_the_gateway = route.gateway.is_some_and(|gateway| it.contains(&gateway));
        (Some(it.addr()) != route.preferred_source, !is_beside_the_gateway)
    });
    let mtu = link.mtu.min(route.mtu.unwrap_or(u32::MAX));
    let address = address.ok_or_else(|| Error::NoNodeAddress(link.name.clone()))?;
    Ok(Underlay { link: link.name, mtu, address })
}

async fn primary_link(netlink: &Netlink, routes: &[KernelRoute]) -> Result<Option<Link>, Error> {
    let mut candidates = Vec::new();
    for route in routes::defaults(routes) {
        candidates.extend(netlink.link_at(route.link).await?);
    }
    Ok(primary(candidates))
}

/// Of links with a default route, best metric first, the first; but `eth0` beats `eth1`, because a
/// secondary network's CNI may give its own default route the better metric.
fn primary(candidates: Vec<Link>) -> Option<Link> {
    fn split(link: &Link) -> (&str, Option<u32>) {
        let stem = link.name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, link.name[stem.len()..].parse().ok())
    }
    candidates.into_iter().reduce(|best, other| match (split(&best), split(&other)) {
        ((stem, Some(number)), (same, Some(lower))) if same == stem && lower < number => other,
        _ => best,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_metric_wins_except_over_a_lower_number_of_the_same_family() {
        for (names, expected) in [
            (&["eth1", "eth0"][..], "eth0"),
            (&["eth10", "net0", "eth9"], "eth9"),
            (&["net1", "eth0"], "net1"),
            (&["eth0", "eth"], "eth0"),
        ] {
            let links = names.iter().map(|&name| Link { name: name.into(), ..Link::default() });
            assert_eq!(primary(links.collect()).unwrap().name, expected);
        }
    }
}
