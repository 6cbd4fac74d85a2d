//! nftables, which `iptables-nft` uses too.

use std::collections::BTreeSet;
use std::io;

use netlink_packet_netfilter::nftables::{ChainMessage, NfTablesMessage, RuleMessage};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterProtoFamily};
use nix::libc;
use rtnetlink::packet_core::{NLM_F_DUMP, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use crate::tunnel::netfilter;

/// A rule's and a chain's attributes, by their numbers in `nf_tables.h`.
const TABLE: u16 = 1;
const RULE_CHAIN: u16 = 2;
const CHAIN_NAME: u16 = 3;
const CHAIN_POLICY: u16 = 5;
const POLICY_DROP: &[u8] = &[0; 4];
/// Enough to name a few, however many there are.
const MAX_READ: usize = 1024;

pub fn rules() -> io::Result<BTreeSet<String>> {
    let rules = dump(NfTablesMessage::GetRule(RuleMessage { attributes: Vec::new() }))?;
    let chains = dump(NfTablesMessage::GetChain(ChainMessage { attributes: Vec::new() }))?;
    let dropping = chains
        .iter()
        .filter(|chain| attribute(chain, CHAIN_POLICY).as_deref() == Some(POLICY_DROP));
    let places =
        rules.iter().map(|rule| (rule, RULE_CHAIN)).chain(dropping.map(|it| (it, CHAIN_NAME)));
    let describe = |(object, chain): (&Vec<u8>, u16)| {
        let text = |kind| {
            String::from_utf8_lossy(&attribute(object, kind).unwrap_or_default()).into_owned()
        };
        format!("nftables or iptables-nft {} {}", text(TABLE), text(chain)).replace('\0', "")
    };
    Ok(places.map(describe).collect())
}

/// The attributes of each object that applies to IPv4. They are left undecoded, since the library
/// fails on a rule that has an expression which it does not know.
fn dump(request: NfTablesMessage) -> io::Result<Vec<Vec<u8>>> {
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
    let socket = Socket::new(NETLINK_NETFILTER)?;
    socket.send(&netfilter::request(header, request, NLM_F_DUMP), 0)?;

    let mut objects = Vec::new();
    while objects.len() < MAX_READ {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            // A kernel without nftables refuses, and has no such rules.
            if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                return Ok(objects);
            }
            if let Some(([family, ..], attributes)) = message.payload().split_first_chunk::<4>()
                && i32::from(*family) != libc::NFPROTO_IPV6
            {
                objects.push(attributes.to_vec());
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
    Ok(objects)
}

fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let found = NlasIterator::new(attributes).map_while(Result::ok).find(|it| it.kind() == kind)?;
    Some(found.value().to_vec())
}
