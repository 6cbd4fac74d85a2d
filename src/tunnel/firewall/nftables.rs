//! nftables, which `iptables-nft` uses too. The numbers are those of `nf_tables.h`.

use std::collections::BTreeSet;
use std::io;

use netlink_packet_netfilter::nftables::{ChainMessage, NfTablesMessage, RuleMessage};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterProtoFamily};
use nix::libc;
use rtnetlink::packet_core::{NLM_F_DUMP, NlasIterator};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::dump::dump;
use crate::tunnel::{nft, port_forward};

const TABLE: u16 = 1;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const CHAIN_NAME: u16 = 3;
const CHAIN_POLICY: u16 = 5;
const EXPRESSION_NAME: u16 = 1;
const EXPRESSION_DATA: u16 = 2;
/// From an `immediate` expression's data down to its verdict.
const VERDICT: [u16; 3] = [2, 2, 1];
/// A `payload` with this attribute writes to the packet, and a `lookup` with this one is a map.
const PAYLOAD_SOURCE: u16 = 5;
const LOOKUP_DESTINATION: u16 = 3;
const DROP: i32 = 0;
const ACCEPT: i32 = 1;
/// They select, count or mark packets. A mark acts only through some other rule.
const PASSIVE: [&str; 10] =
    ["bitwise", "byteorder", "cmp", "counter", "ct", "limit", "log", "match", "meta", "range"];

/// The chains that can stop, divert or change a packet.
pub fn rules(has_ipv6: bool) -> io::Result<BTreeSet<String>> {
    let place = |object: &[u8], chain| {
        let [table, chain] = [TABLE, chain].map(|kind| text(object, kind));
        format!("nftables or iptables-nft {table} {chain}")
    };
    let rules = NfTablesMessage::GetRule(RuleMessage { attributes: Vec::new() });
    let mut found = list(rules, has_ipv6, |rule| acts(rule).then(|| place(rule, RULE_CHAIN)))?;
    let chains = NfTablesMessage::GetChain(ChainMessage { attributes: Vec::new() });
    found.extend(list(chains, has_ipv6, |chain| {
        (number(chain, &[CHAIN_POLICY]) == Some(DROP)).then(|| place(chain, CHAIN_NAME))
    })?);
    Ok(found)
}

/// Whether a rule may do more than let a packet go on. One that is not understood may.
fn acts(rule: &[u8]) -> bool {
    let expressions = attribute(rule, RULE_EXPRESSIONS).filter(|list| !list.is_empty());
    let Some(expressions) = expressions else { return true };
    NlasIterator::new(&expressions[..]).any(|expression| {
        let Ok(expression) = expression else { return true };
        let data = attribute(expression.value(), EXPRESSION_DATA).unwrap_or_default();
        match &*text(expression.value(), EXPRESSION_NAME) {
            // The negative verdicts move between rules and chains.
            "immediate" => number(&data, &VERDICT).is_some_and(|it| it >= 0 && it != ACCEPT),
            "payload" => attribute(&data, PAYLOAD_SOURCE).is_some(),
            "lookup" => attribute(&data, LOOKUP_DESTINATION).is_some(),
            name => !PASSIVE.contains(&name),
        }
    })
}

/// What `describe` says of the attributes of each object that applies to the pod, and is not ours.
fn list(
    request: NfTablesMessage,
    has_ipv6: bool,
    describe: impl Fn(&[u8]) -> Option<String>,
) -> io::Result<BTreeSet<String>> {
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
    dump(NETLINK_NETFILTER, &nft::request(header, request, NLM_F_DUMP), |payload| {
        let ([family, ..], attributes) = payload.split_first_chunk::<4>()?;
        let applies = has_ipv6 || i32::from(*family) != libc::NFPROTO_IPV6;
        describe(attributes).filter(|_| applies && text(attributes, TABLE) != port_forward::TABLE)
    })
}

fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let found = NlasIterator::new(attributes).map_while(Result::ok).find(|it| it.kind() == kind)?;
    Some(found.value().to_vec())
}

fn text(attributes: &[u8], kind: u16) -> String {
    String::from_utf8_lossy(&attribute(attributes, kind).unwrap_or_default()).replace('\0', "")
}

/// The number at the end of a path through nested attributes.
fn number(attributes: &[u8], path: &[u16]) -> Option<i32> {
    let value =
        path.iter().try_fold(attributes.to_vec(), |outer, &kind| attribute(&outer, kind))?;
    Some(i32::from_be_bytes(value.try_into().ok()?))
}
