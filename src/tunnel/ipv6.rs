//! Reads the IPv6 side of a dual-stack pod's network.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::Ipv6Net;
use rtnetlink::packet_route::AddressFamily::Inet6;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType,
};

use super::error::Error;
use super::netlink::{Link, Netlink, collect};
use crate::pod::{Ipv6Network, Ipv6Route};

#[derive(Clone, Copy, Default)]
struct KernelRoute {
    destination: Ipv6Net,
    gateway: Option<Ipv6Addr>,
    link: u32,
    metric: u32,
}

/// `None` if the link has no address but a link-local one, which the VM makes for itself.
pub async fn read(pod: &Netlink, link: &Link) -> Result<Option<Ipv6Network>, Error> {
    let request = pod.0.address().get().set_link_index_filter(link.index);
    let mut addresses = collect("list addresses", request.execute(), address).await?;
    if addresses.is_empty() {
        return Ok(None);
    }
    // The kernel lists the newest first, and prefers it as a source.
    addresses.reverse();
    let routes = for_guest(pod.select_routes(Inet6, KernelRoute::parse).await?, link.index);
    let neighbours = pod.permanent_neighbours(link, Inet6).await?.into_iter();
    let neighbours = neighbours.filter_map(|(address, mac)| match address {
        IpAddr::V6(address) => Some((address, mac)),
        IpAddr::V4(_) => None,
    });
    Ok(Some(Ipv6Network { addresses, routes, neighbours: neighbours.collect() }))
}

fn address(message: AddressMessage) -> Option<Ipv6Net> {
    // A point-to-point link has its peer's address in `Address`, and its own in `Local`.
    let addresses = message.attributes.iter().filter_map(|attribute| match attribute {
        AddressAttribute::Local(IpAddr::V6(address)) => Some((0, *address)),
        AddressAttribute::Address(IpAddr::V6(address)) => Some((1, *address)),
        _ => None,
    });
    let (_, address) = addresses.min()?;
    let is_duplicate = message.header.flags.contains(AddressHeaderFlags::Dadfailed);
    let net = Ipv6Net::new(address, message.header.prefix_len).ok();
    net.filter(|_| !address.is_unicast_link_local() && !is_duplicate)
}

impl KernelRoute {
    fn parse(RouteMessage { header, attributes, .. }: RouteMessage) -> Option<Self> {
        let plain = header.table == RouteHeader::RT_TABLE_MAIN && header.kind == RouteType::Unicast;
        let mut route = plain.then(Self::default)?;
        route.read(&attributes, header.destination_prefix_length)?;
        Some(route)
    }

    fn read(&mut self, attributes: &[RouteAttribute], prefix_len: u8) -> Option<()> {
        for attribute in attributes {
            match attribute {
                RouteAttribute::Destination(RouteAddress::Inet6(address)) => {
                    self.destination = Ipv6Net::new(*address, prefix_len).ok()?;
                }
                RouteAttribute::Gateway(RouteAddress::Inet6(address)) => {
                    self.gateway = Some(*address)
                }
                RouteAttribute::Oif(index) => self.link = *index,
                RouteAttribute::Priority(metric) => self.metric = *metric,
                // Any one of the paths will do.
                RouteAttribute::MultiPath(hops) => {
                    let hop = hops.first()?;
                    self.link = hop.interface_index;
                    self.read(&hop.attributes, prefix_len)?;
                }
                _ => {}
            }
        }
        Some(())
    }
}

/// The best route to each destination on `link`, but for those that every link has.
fn for_guest(mut routes: Vec<KernelRoute>, link: u32) -> Vec<Ipv6Route> {
    routes.retain(|it| {
        let first = it.destination.network();
        it.link == link && !first.is_unicast_link_local() && !first.is_multicast()
    });
    routes.sort_by_key(|route| route.metric);
    let mut table = BTreeMap::new();
    for route in routes {
        table.entry(route.destination).or_insert(route.gateway);
    }
    // The kernel takes a gateway only if the longest route to it has none of its own.
    for gateway in Vec::from_iter(table.values().flatten().copied()) {
        let covering = table.iter().filter(|(net, _)| net.contains(&gateway));
        let longest = covering.max_by_key(|(net, _)| net.prefix_len());
        if !gateway.is_unicast_link_local() && !matches!(longest, Some((_, None))) {
            table.insert(gateway.into(), None);
        }
    }
    let routes = table.into_iter().map(|(destination, gateway)| Ipv6Route { destination, gateway });
    let mut routes = Vec::from_iter(routes);
    routes.sort_by_key(|route| route.gateway.is_some());
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of routes as `DESTINATION GATEWAY LINK METRIC`, those that link 2's VM gets.
    fn sent(routes: &[&str]) -> Vec<String> {
        let parse = |text: &&str| {
            let words = Vec::from_iter(text.split(' '));
            KernelRoute {
                destination: words[0].parse().unwrap(),
                gateway: words[1].parse().ok(),
                link: words[2].parse().unwrap(),
                metric: words[3].parse().unwrap(),
            }
        };
        let show = |Ipv6Route { destination, gateway }| match gateway {
            Some(gateway) => format!("{destination} via {gateway}"),
            None => destination.to_string(),
        };
        for_guest(routes.iter().map(parse).collect(), 2).into_iter().map(show).collect()
    }

    #[test]
    fn other_links_worse_metrics_and_the_kernels_own_routes_are_left_out() {
        let routes = [
            "::/0 fe80::2 2 2000",
            "::/0 fe80::1 2 1024",
            "fd00:9::/64 - 3 256",
            "fd00::/64 - 2 256",
            "fe80::/64 - 2 256",
        ];
        assert_eq!(sent(&routes), ["fd00::/64", "::/0 via fe80::1"]);
    }

    #[test]
    fn an_onlink_gateway_gets_a_route_of_its_own_before_it_is_needed() {
        let routes = ["::/0 fd00::1 2 1024", "fd00::/64 fd00::1 2 1024"];
        assert_eq!(sent(&routes), ["fd00::1/128", "::/0 via fd00::1", "fd00::/64 via fd00::1"]);
    }
}
