//! Exempts tunnel traffic from connection tracking, with an nftables table of our own.
//!
//! VXLAN gives each inner flow its own source port and never answers on it, so every connection of
//! every pod would leave two useless entries in the node's conntrack table. With the default
//! settings, both chains of table `ip peerpod` hold this rule:
//!
//! ```text
//! udp dport 4789 @th,64,8 0x8 @th,96,24 >= 555000 notrack
//! ```
//!
//! It names no VM, so nothing has to be added or removed per pod. It does match the VXLAN flags
//! and our range of VNIs, because a Service on the same port still needs its NAT. Tunnels that
//! were made under other settings get a rule for their port too.

use std::collections::BTreeMap;
use std::io;

use netlink_packet_netfilter::nftables::InetHookNumber::{LocalOut, PreRouting};
use nix::libc::NF_IP_PRI_RAW;

use super::nft::expression::{VNI, VXLAN_FLAGS, is_udp_to, notrack, vni_bytes};
use super::nft::{Hook, Nftables, Transaction};

const TABLE: &str = "peerpod";
const HAS_VNI: u8 = 0x08;

/// The lowest VNI of ours on each port.
pub type Ranges = BTreeMap<u16, u32>;

/// Replaces the table in one transaction. It stays when the daemon exits, as the tunnels do.
pub fn exempt(nftables: &Nftables, ranges: &Ranges) -> io::Result<()> {
    let rule = |(&port, &min_vni)| {
        let is_ours = VNI.is_at_least(&vni_bytes(min_vni));
        [is_udp_to(port), VXLAN_FLAGS.is(&[HAS_VNI]), is_ours, notrack()].concat()
    };
    let mut table = Transaction::new(TABLE);
    table.empty_table();
    for (chain, hook) in [("prerouting", PreRouting), ("output", LocalOut)] {
        table.set_chain(chain, Some(Hook::Filter(hook, NF_IP_PRI_RAW)), ranges.iter().map(rule));
    }
    nftables.commit(table)
}
