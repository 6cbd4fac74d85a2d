//! Packets made for one tunnel, and how to tell whether they arrived.
//!
//! The other end then sends the same, which must arrive. So there is a moment to stop waiting, and
//! no packet is lost for being badly made.

use std::net::{Ipv4Addr, SocketAddrV4};

use tokio::net::UdpSocket;

use super::Sender;
use crate::rig::{Pod, Sim, eventually};

/// Nothing listens there, so the pod answers with a refusal.
const CLOSED_PORT: u16 = 9;

#[derive(Clone)]
pub struct Tunnel {
    pub vni: u32,
    pub vm: Ipv4Addr,
    pub vm_name: String,
    pub gateway_mac: [u8; 6],
    /// Bytes in each inner datagram.
    pub padding: usize,
    pub pod: Ipv4Addr,
    pub pod_mac: [u8; 6],
    /// That of the genuine packets.
    pub own_vni: u32,
}

impl Tunnel {
    pub async fn of(sim: &Sim, pod: &Pod, vm: &str) -> Self {
        let vni = sim.guest(vm).await.apf()["pod-network"]["vxlan-id"].as_u64().unwrap() as u32;
        let vm = sim.inventory().await.vms.into_iter().find(|it| it.name == vm).unwrap();
        let mac_of = |[a, b, c, d]: [u8; 4]| [0x0a, 0x58, a, b, c, d];
        Self {
            vni,
            own_vni: vni,
            vm: vm.private_ip.unwrap(),
            vm_name: vm.name,
            gateway_mac: mac_of([10, 244, 0, 1]),
            padding: 0,
            pod: pod.ip,
            pod_mac: mac_of(pod.ip.octets()),
        }
    }

    /// Whether what `sender` sends to the node comes out of the pod's interface.
    pub async fn can_speak_as_pod(&self, sim: &Sim, sender: &Sender<'_>) -> bool {
        let mut sockets = Vec::new();
        for (sender, vni) in [(sender, self.vni), (&Sender::Vm(&self.vm_name), self.own_vni)] {
            let (socket, node) = listen(sim).await;
            let frame = self.frame(self.gateway_mac, SocketAddrV4::new(self.pod, 1), node);
            sender.send(sim, &vxlan(vni, &frame), sim.node_ip).await;
            sockets.push(socket);
        }
        sockets[1].recv(&mut [0]).await.unwrap();
        sockets.remove(0).into_std().unwrap().recv(&mut [0]).is_ok()
    }

    /// Whether what `sender` sends to the VM reaches the workload's network.
    pub async fn can_reach_pod(&self, sim: &Sim, sender: &Sender<'_>) -> bool {
        let (pod, mut sockets) = (SocketAddrV4::new(self.pod, CLOSED_PORT), Vec::new());
        for sender in [sender, &Sender::Node] {
            let (socket, node) = listen(sim).await;
            socket.connect(pod).await.unwrap();
            sender.send(sim, &vxlan(self.vni, &self.frame(self.pod_mac, node, pod)), self.vm).await;
            sockets.push(socket);
        }
        eventually("the pod refuses", async || sockets[1].take_error().unwrap()).await;
        sockets[0].take_error().unwrap().is_some()
    }

    /// A UDP datagram in an Ethernet frame.
    fn frame(&self, mac: [u8; 6], from: SocketAddrV4, to: SocketAddrV4) -> Vec<u8> {
        let length = 8 + self.padding as u16;
        let [source, destination] = [from, to].map(|it| it.ip().to_bits());
        let halves = |address: u32| [(address >> 16) as u16, address as u16];
        let header = [0x4500, 20 + length, 0, 0, 0x4011, 0];
        let mut ip = [&header[..], &halves(source), &halves(destination)].concat();
        ip[5] = !((ip.iter().map(|&word| u32::from(word)).sum::<u32>() % 0xffff) as u16);
        let words = ip.into_iter().chain([from.port(), to.port(), length, 0]);
        let ethernet = mac.into_iter().chain(*b"\x02other\x08\x00");
        ethernet.chain(words.flat_map(u16::to_be_bytes)).chain(vec![0; self.padding]).collect()
    }
}

pub fn vxlan(vni: u32, frame: &[u8]) -> Vec<u8> {
    [&[8, 0, 0, 0], &(vni << 8).to_be_bytes(), frame].concat()
}

async fn listen(sim: &Sim) -> (UdpSocket, SocketAddrV4) {
    let socket = UdpSocket::bind((sim.node_ip, 0)).await.unwrap();
    let address = SocketAddrV4::new(sim.node_ip, socket.local_addr().unwrap().port());
    (socket, address)
}
