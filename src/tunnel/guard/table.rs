//! The guard's nftables table. For one tunnel it reads:
//!
//! ```text
//! table ip peerpod-guard
//!   chain input
//!     udp dport 4789 @th,96,24 vmap @tunnels-4789
//!     udp dport 4789 iifname eth0 accept
//!     udp dport 4789 meta iifkind { bridge, netkit, veth } drop
//!   chain forward
//!     udp dport 4789 ip daddr @vms drop
//!     udp dport 4789 ip daddr 10.225.0.0/22 drop
//!   chain tunnel-4789-555123
//!     ip saddr 10.225.0.4 iifname eth0 accept
//!     drop
//! ```
//!
//! At `input` fragments have been joined, and an unknown VNI passes, so a CNI can share the port.
//! The rules that ignore the VNI are for the node's pods: over a virtual link, several datagrams
//! can travel as one packet, of which a rule sees only the first.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use netlink_packet_netfilter::nftables::InetHookNumber::{Forward, LocalIn};
use nix::libc::NF_IP_PRI_FILTER;

use crate::tunnel::netns::Netns;
use crate::tunnel::nft::expression::{
    DESTINATION, Expression, SOURCE, VNI, accept, came_by, came_by_kind, discard, is_udp_to,
    vni_bytes,
};
use crate::tunnel::nft::{Hook, Nftables, Transaction};

/// Not the table of [`crate::tunnel::conntrack`], which any release replaces when it starts.
pub const TABLE: &str = "peerpod-guard";
const VMS: &str = "vms";
/// The kinds of link by which CNIs join pods to their node.
const POD_LINKS: [&str; 3] = ["bridge", "netkit", "veth"];

type Rules = Vec<Vec<Expression>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub port: u16,
    pub vni: u32,
}

#[derive(Clone, Debug)]
pub struct Tunnel {
    pub netns: Netns,
    /// Until it has one, the tunnel takes nothing.
    pub vm: Option<Ipv4Addr>,
    /// The node's links by which the VM's packets may come.
    pub links: BTreeSet<String>,
}

/// What the table should hold. Each change also writes the two base chains, which are short.
#[derive(Default)]
pub struct Table {
    /// That of new tunnels, here and on other nodes.
    pub port: u16,
    /// Those that hold pod VMs and not this node. They have other nodes' VMs too, and warm ones.
    pub subnets: Vec<Ipv4Net>,
    pub tunnels: BTreeMap<Id, Tunnel>,
}

impl Table {
    pub fn write_all(&self, changes: &mut Transaction) {
        self.write_base(changes);
        self.tunnels.iter().for_each(|(id, tunnel)| id.write(tunnel, changes));
    }

    pub fn insert(&mut self, id: Id, tunnel: Tunnel, changes: &mut Transaction) {
        let before = self.tunnels.insert(id, tunnel.clone());
        self.write_base(changes);
        id.write(&tunnel, changes);
        self.forget_vm(before.and_then(|it| it.vm), changes);
    }

    pub fn remove(&mut self, id: Id, changes: &mut Transaction) {
        let Some(tunnel) = self.tunnels.remove(&id) else { return };
        self.write_base(changes);
        // Deleting what somebody has flushed would fail the transaction.
        id.write(&tunnel, changes);
        changes.delete_element(&map(id.port), &vni_bytes(id.vni));
        changes.delete_chain(&id.chain());
        self.forget_vm(tunnel.vm, changes);
    }

    /// Whether the kernel has at least as many rules and elements as it was given.
    pub fn is_in(&self, nftables: &Nftables) -> bool {
        let own_rules = self.tunnels.values().map(|it| 1 + it.vm.map_or(0, |_| it.links.len()));
        let rules = self.input().len() + self.forward().len() + own_rules.sum::<usize>();
        let has = |set: &str, wanted: usize| {
            nftables.count_elements(TABLE, set).is_ok_and(|found| found >= wanted)
        };
        let on = |port| self.tunnels.keys().filter(|id| id.port == port).count();
        nftables.count_rules(TABLE).is_ok_and(|found| found >= rules)
            && has(VMS, self.vms().len())
            && self.ports().into_iter().all(|port| has(&map(port), on(port)))
    }

    fn write_base(&self, changes: &mut Transaction) {
        changes.add_address_set(VMS);
        changes.set_chain("forward", Some(Hook::Filter(Forward, NF_IP_PRI_FILTER)), self.forward());
        self.ports().into_iter().for_each(|port| changes.add_verdict_map(&map(port), VNI.len));
        changes.set_chain("input", Some(Hook::Filter(LocalIn, NF_IP_PRI_FILTER)), self.input());
    }

    fn input(&self) -> Rules {
        let links = BTreeSet::from_iter(self.tunnels.values().flat_map(|tunnel| &tunnel.links));
        let mut rules = Rules::new();
        for port in self.ports() {
            rules.push([is_udp_to(port), VNI.dispatch(&map(port))].concat());
            rules.extend(links.iter().map(|it| [is_udp_to(port), came_by(it), accept()].concat()));
            rules.extend(
                POD_LINKS.map(|it| [is_udp_to(port), came_by_kind(it), discard()].concat()),
            );
        }
        rules
    }

    /// Masquerading would give these packets the node's address, which is the one that a VM trusts.
    fn forward(&self) -> Rules {
        let own = self.ports().into_iter().map(|port| (port, DESTINATION.is_in(VMS)));
        let any = self.subnets.iter().map(|subnet| (self.port, DESTINATION.is_within(*subnet)));
        own.chain(any).map(|(port, to_vm)| [is_udp_to(port), to_vm, discard()].concat()).collect()
    }

    /// Azure may have given the address to another tunnel's VM already.
    fn forget_vm(&self, vm: Option<Ipv4Addr>, changes: &mut Transaction) {
        if let Some(vm) = vm.filter(|vm| !self.vms().contains(vm)) {
            changes.add_element(VMS, &vm.octets(), None);
            changes.delete_element(VMS, &vm.octets());
        }
    }

    fn ports(&self) -> BTreeSet<u16> {
        self.tunnels.keys().map(|id| id.port).collect()
    }

    fn vms(&self) -> BTreeSet<Ipv4Addr> {
        self.tunnels.values().filter_map(|tunnel| tunnel.vm).collect()
    }
}

impl Id {
    fn chain(self) -> String {
        format!("tunnel-{}-{}", self.port, self.vni)
    }

    fn write(self, tunnel: &Tunnel, changes: &mut Transaction) {
        let mut rules = Rules::new();
        if let Some(vm) = tunnel.vm.map(|vm| vm.octets()) {
            changes.add_element(VMS, &vm, None);
            let from_vm = |link: &String| [SOURCE.is(&vm), came_by(link), accept()].concat();
            rules.extend(tunnel.links.iter().map(from_vm));
        }
        rules.push(discard());
        changes.set_chain(&self.chain(), None, rules);
        changes.add_verdict_map(&map(self.port), VNI.len);
        changes.add_element(&map(self.port), &vni_bytes(self.vni), Some(&self.chain()));
    }
}

fn map(port: u16) -> String {
    format!("tunnels-{port}")
}
