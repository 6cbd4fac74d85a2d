//! Builds the VM's end of the tunnel, in the forwarder's order and with its fatal errors.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use rtnetlink::packet_route::route::RouteProtocol;
use rtnetlink::{LinkUnspec, LinkVxlan};

use super::user_data::{PodNetwork, Route};
use crate::sim::net::netlink::{Mac, Netlink, index, route};
use crate::sim::net::netns::Netns;

const MAX_MTU: u32 = 1450;

/// Returns the namespace that has the pod's address.
pub fn build(vm: &Netns, network: &PodNetwork) -> Result<Netns> {
    let kind = &network.tunnel_type;
    ensure!(kind == "vxlan", "unknown tunnel type {kind:?}");
    ensure!(!network.dedicated, "a dedicated tunnel needs a second NIC");

    let pod = Netns::new()?;
    // The link's UDP socket stays in the namespace that asked for it.
    let link = LinkVxlan::new(&network.interface, network.vxlan_id)
        .remote(network.worker_node_ip.addr())
        .port(network.vxlan_port)
        .learning(false)
        .setns_by_fd(pod.as_raw_fd());
    vm.configure(|netlink| netlink.add_link(link.build())).context("cannot make the VXLAN link")?;
    pod.configure(|netlink| configure(netlink, network))?;
    Ok(pod)
}

fn configure(netlink: &Netlink, network: &PodNetwork) -> Result<()> {
    let link = index(&network.interface)?;
    let settings = LinkUnspec::new_with_index(link)
        .address(parse_mac(&network.pod_hw_addr)?.to_vec())
        .mtu(network.mtu.min(MAX_MTU));
    netlink.set_link(settings.up().build()).context("cannot set the pod's MAC and MTU")?;
    netlink.add_address(link, network.podip)?;
    if network.podip.prefix_len() < 32 {
        let implied = route(network.podip.trunc(), link, None).protocol(RouteProtocol::Kernel);
        netlink.delete_route(implied.build())?;
    }

    let mut routes: Vec<_> = network.routes.iter().flatten().collect();
    routes.sort_by_key(|route| !route.gw.is_empty());
    for route in routes {
        add_route(netlink, route).with_context(|| format!("cannot add the route {}", route.dst))?;
    }
    for neighbor in network.neighbors.iter().flatten() {
        let mac = parse_mac(&neighbor.hw_addr)?;
        netlink.add_neighbour(index(&neighbor.dev)?, neighbor.ip, mac)?;
    }
    Ok(())
}

fn add_route(netlink: &Netlink, wanted: &Route) -> Result<()> {
    // Upstream's daemon writes the default route as `::ffff:0.0.0.0/0`.
    let destination: Ipv4Net = wanted.dst.trim_start_matches("::ffff:").parse()?;
    let gateway = (!wanted.gw.is_empty()).then(|| wanted.gw.parse());
    let link = wanted.dev.as_deref().map_or(Ok(0), index)?;
    netlink.add_route(route(destination, link, gateway.transpose()?).build())
}

pub fn parse_mac(text: &str) -> Result<Mac> {
    let octets = text.split(':').map(|octet| u8::from_str_radix(octet, 16));
    let octets = octets.collect::<Result<Vec<_>, _>>().ok();
    let mac = octets.and_then(|octets| octets.try_into().ok());
    mac.with_context(|| format!("{text:?} is not a MAC address"))
}
