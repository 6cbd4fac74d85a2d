//! Reads a pod's network, and the node's end of its tunnel, from the kernel.

use std::path::Path;

use ipnet::Ipv4Net;

use super::Options;
use super::error::{Error, Flaw};
use super::netlink::{Link, Netlink};
use super::routes::{self, KernelRoute};
use crate::pod::PodNetwork;

/// The inner Ethernet header, and the VXLAN, UDP and IPv4 headers around it.
const VXLAN_OVERHEAD: u32 = 14 + 8 + 8 + 20;

pub async fn pod_network(
    options: &Options,
    node: &Netlink,
    pod: &Netlink,
    path: &Path,
) -> Result<PodNetwork, Error> {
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
    let (underlay, node_address) = underlay(options, node).await?;
    Ok(PodNetwork {
        address,
        mac,
        // The VM's MTU sets TCP's segment size in both directions, so no segment is fragmented.
        mtu: link.mtu.min(underlay.mtu.saturating_sub(VXLAN_OVERHEAD)),
        routes: routes::for_guest(&routes, link.index, &options.pod_subnets),
        neighbours: pod.permanent_neighbours(&link).await?,
        interface: link.name,
        node_address,
        tunnel_port: options.port,
    })
}

async fn underlay(options: &Options, node: &Netlink) -> Result<(Link, Ipv4Net), Error> {
    let link = match &options.host_interface {
        Some(name) => {
            (node.link_named(name).await?).ok_or_else(|| Error::NoNodeAddress(name.clone()))
        }
        None => (primary_link(node, &node.routes().await?).await?).ok_or(Error::NoNodeRoute),
    }?;
    match node.addresses(&link).await?.first() {
        Some(&address) => Ok((link, address)),
        None => Err(Error::NoNodeAddress(link.name)),
    }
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
