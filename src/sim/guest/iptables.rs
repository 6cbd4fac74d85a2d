//! The guest's `iptables`, for the one kind of rule that guards a tunnel.

use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Result, bail};
use netlink_packet_netfilter::nftables::InetHookNumber::LocalIn;
use nix::libc::NF_IP_PRI_FILTER;

use crate::tunnel::nft::expression::{SOURCE, accept, discard, is_udp_to};
use crate::tunnel::nft::{Hook, Nftables, Transaction};

pub fn run(args: &[&str]) -> Result<ExitCode> {
    let ["-w", "-I", "INPUT", "-p", "udp", "--dport", port, rest @ ..] = args else {
        bail!("iptables {args:?} is not simulated");
    };
    let from = |address: &str| address.parse().map(|it: Ipv4Addr| it.octets());
    let ending = match rest {
        ["!", "-s", address, "-j", "DROP"] => [SOURCE.is_not(&from(address)?), discard()],
        ["-s", address, "-j", "ACCEPT"] => [SOURCE.is(&from(address)?), accept()],
        _ => bail!("iptables {args:?} is not simulated"),
    };
    let mut changes = Transaction::new("filter");
    changes.add_chain("INPUT", Some(Hook::Filter(LocalIn, NF_IP_PRI_FILTER)));
    changes.prepend_rule("INPUT", [is_udp_to(port.parse()?), ending.concat()].concat());
    Nftables::open()?.commit(changes)?;
    Ok(ExitCode::SUCCESS)
}
