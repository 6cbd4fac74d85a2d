//! Takes `kubectl port-forward` to the pod's VM.
//!
//! The container runtime dials 127.0.0.1 in the pod's namespace on the node, where nothing listens.
//! Rules there rewrite each such packet, and send it into the tunnel from [`CLIENT`] to the pod's
//! address. They keep no state and need no process, so a connection outlives the daemon, and the
//! guest needs no change, so an agent's policy has no say.
//!
//! The namespace has the pod's address too, and would neither send to it nor accept it as a source.
//! So the two addresses are swapped for as long as a packet is being routed:
//!
//! ```text
//! output       127.0.0.1 > 127.0.0.1   becomes   POD > CLIENT, which is routed into the tunnel
//! postrouting  POD > CLIENT            becomes   CLIENT > POD
//! ingress      POD > CLIENT            becomes   CLIENT > POD, which is routed to this namespace
//! input        CLIENT > POD            becomes   127.0.0.1 > 127.0.0.1
//! ```

use std::net::Ipv4Addr;

use netlink_packet_netfilter::nftables::InetHookNumber::{LocalIn, PostRouting};
use nix::errno::Errno;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::RouteScope;

use super::error::Error;
use super::netlink::{Link, Netlink, refused};
use super::nft::expression::{DESTINATION, SOURCE, came_by, is_ipv4, is_tcp, take_as_own};
use super::nft::{Hook, Nftables, Transaction};
use super::redirect;
use super::vxlan::LINK;
use crate::pod::PORT_FORWARD_CLIENT as CLIENT;

/// In the families `ip` and `netdev` of the pod's namespace.
pub const TABLE: &str = "peerpod-port-forward";
const LOCALHOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// The calling thread must be in the pod's namespace. Doing it again disturbs no connection.
pub async fn add(pod: &Netlink, interface: &Link, tunnel: &Link) -> Result<(), Error> {
    let address = pod.addresses(interface).await?.first().map(|net| net.addr());
    let (Some(address), Some(mac)) = (address, interface.mac) else {
        return Err(Error::during("find the pod's address")(Errno::EADDRNOTAVAIL));
    };
    let route = RouteMessageBuilder::<Ipv4Addr>::new()
        .destination_prefix(CLIENT, 32)
        .output_interface(tunnel.index)
        .scope(RouteScope::Link);
    (pod.0.route().add(route.build()).replace().execute().await)
        .map_err(refused("add a route in the pod"))?;
    let neighbour = pod.0.neighbours().add(tunnel.index, address.into());
    (neighbour.link_layer_address(&mac.0).replace().execute().await)
        .map_err(refused("add a neighbour in the pod"))?;
    redirect::exempt(pod, tunnel, interface, CLIENT).await?;
    (Nftables::open().and_then(|nftables| nftables.commit(tables(address))))
        .map_err(Error::during("add nftables rules in the pod"))
}

/// The rest goes with the tunnel's link.
pub fn remove(nftables: &Nftables) -> std::io::Result<()> {
    let mut changes = Transaction::new(TABLE);
    changes.delete_table();
    changes.switch_to_netdev();
    changes.delete_table();
    nftables.commit(changes)
}

fn tables(pod: Ipv4Addr) -> Transaction {
    let becomes = |from, to| [SOURCE.set(from), DESTINATION.set(to)].concat();
    let to = |address: Ipv4Addr| DESTINATION.is(&address.octets());
    let output = [to(LOCALHOST), is_tcp(), becomes(pod, CLIENT)];
    let postrouting = [to(CLIENT), becomes(CLIENT, pod)];
    // The guest sends these to its gateway's MAC address.
    let ingress = [is_ipv4(), to(CLIENT), is_tcp(), becomes(CLIENT, pod), take_as_own()];
    let input = [came_by(LINK), SOURCE.is(&CLIENT.octets()), becomes(LOCALHOST, LOCALHOST)];

    let mut changes = Transaction::new(TABLE);
    changes.set_chain("output", Some(Hook::Route), [output.concat()]);
    changes.set_chain("postrouting", Some(Hook::Filter(PostRouting, 0)), [postrouting.concat()]);
    changes.set_chain("input", Some(Hook::Filter(LocalIn, 0)), [input.concat()]);
    changes.switch_to_netdev();
    changes.set_chain("ingress", Some(Hook::Ingress(LINK)), [ingress.concat()]);
    changes
}
