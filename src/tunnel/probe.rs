//! Checks that a tunnel carries packets both ways. The agent's answer does not show that: it comes
//! over TCP, beside the tunnel.
//!
//! The daemon may not open raw sockets. So it sends VXLAN from an ordinary UDP socket, with an ARP
//! probe for the pod's address inside, and counts the replies on the pod's VXLAN link.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::time::Duration;

use super::error::Error;
use super::netlink::{self, Netlink, Vxlan};
use super::netns::Netns;
use super::vxlan::LINK;
use crate::clock;
use crate::pod::Mac;

/// More than a guest that has just booted sends of its own accord.
const BURST: u64 = 16;
const ENOUGH: u64 = 12;
/// How long to wait for each burst's replies.
const WAITS: [Duration; 5] = [millis(50), millis(500), millis(2000), millis(2000), millis(2000)];
const SENDER: [u8; 6] = *b"\x02probe";

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the pod's VM answers, but the pod's network is dead: its tunnel to {vm} over UDP carries \
     nothing {}. Check that no security group or firewall blocks that port in either direction, \
     or translates addresses; that the CNI does not filter it, as Calico's VXLAN mode does (choose \
     another VXLAN_PORT); that --host-interface names the interface which VMs can reach; and that \
     the node's address has not changed since the pod started",
    if *.is_heard { "to the VM" } else { "back" }
)]
pub struct Dead {
    vm: SocketAddrV4,
    is_heard: bool,
}

/// `None` if the tunnel works.
pub async fn check(netns: &Netns, interface: &str) -> Result<Option<Dead>, Error> {
    let mut dead = None;
    for wait in WAITS {
        let (netns, interface) = (netns.clone(), interface.to_owned());
        let wait = clock::scaled(wait).max(WAITS[0]);
        dead = netlink::session(async move |_| send_burst(&netns, &interface, wait).await).await?;
        if dead.is_none() {
            break;
        }
    }
    Ok(dead)
}

async fn send_burst(netns: &Netns, interface: &str, wait: Duration) -> Result<Option<Dead>, Error> {
    // Made while this thread is still in the node's namespace.
    let socket =
        UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).map_err(Error::during("open a socket"))?;
    netns.enter()?;
    let (pod, gone) = (Netlink::open()?, || Error::Gone(netns.path.clone()));
    let (Some(interface), Some(tunnel)) =
        (pod.link_named(interface).await?, pod.link_named(LINK).await?)
    else {
        return Err(gone());
    };
    let address = pod.addresses(&interface).await?.first().map(|net| net.addr());
    let (Some(address), Some(mac), Some(Vxlan { port, vni, remote: Some(vm) })) =
        (address, interface.mac, tunnel.vxlan)
    else {
        return Err(gone());
    };

    let (vm, packet) = (SocketAddrV4::new(vm, port), arp_probe(vni, mac, address));
    for _ in 0..BURST {
        // A firewall on the node makes this fail, which is one more way for nothing to come back.
        let _ = socket.send_to(&packet, vm);
    }
    tokio::time::sleep(wait).await;
    let after = pod.link_named(LINK).await?.ok_or_else(gone)?;
    let replies = after.packets_received.saturating_sub(tunnel.packets_received);
    Ok((replies < ENOUGH).then_some(Dead { vm, is_heard: after.packets_received > 0 }))
}

/// It asks in the pod's own name, so the reply is addressed to the pod and no neighbour sees it.
fn arp_probe(vni: u32, Mac(pod): Mac, address: Ipv4Addr) -> Vec<u8> {
    let vxlan = [[0x08, 0, 0, 0], (vni << 8).to_be_bytes()].concat();
    let ethernet = [&pod[..], &SENDER, &[0x08, 0x06]].concat();
    let ipv4_request = [0, 1, 0x08, 0, 6, 4, 0, 1];
    let arp = [&ipv4_request[..], &pod, &[0; 4], &[0; 6], &address.octets()].concat();
    [vxlan, ethernet, arp].concat()
}
