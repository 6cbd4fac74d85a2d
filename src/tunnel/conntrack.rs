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

use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, ExpressionAttribute, Expressions, Hook,
    HookNumber, InetHookNumber, ListAttribute, Meta, MetaKey, NfTablesMessage, Operator, Payload,
    Register, RuleAttribute, RuleMessage, TableAttribute, TableMessage,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use nix::libc;
use rtnetlink::packet_core::{NLM_F_CREATE, NetlinkMessage, NetlinkPayload};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::netfilter;

const TABLE: &str = "peerpod";
const VXLAN_FLAGS: u8 = 0x08;

/// The lowest VNI of ours on each port.
pub type Ranges = BTreeMap<u16, u32>;

/// Replaces the table in one transaction. It stays when the daemon exits, as the tunnels do.
pub fn exempt(ranges: &Ranges) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    socket.send(&transaction(ranges).concat(), 0)?;

    // The kernel has finished by the time `send` returns, and has queued a reply only on failure.
    socket.set_non_blocking(true)?;
    let reply = match socket.recv_from_full() {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
        reply => reply?.0,
    };
    let reply =
        NetlinkMessage::<NetfilterMessage>::deserialize(&reply).map_err(io::Error::other)?;
    match reply.payload {
        NetlinkPayload::Error(error) => Err(error.to_io()),
        other => Err(io::Error::other(format!("the kernel answered {other:?}"))),
    }
}

fn transaction(ranges: &Ranges) -> Vec<Vec<u8>> {
    let table = || TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] };
    let mut batch = vec![
        message(NetfilterMessageInner::None(ControlMessage::BatchBegin), 0),
        // Deleting a table that is not there would fail the transaction.
        message(NfTablesMessage::NewTable(table()), NLM_F_CREATE),
        message(NfTablesMessage::DeleteTable(table()), 0),
        message(NfTablesMessage::NewTable(table()), NLM_F_CREATE),
    ];
    for (chain, hook) in
        [("prerouting", InetHookNumber::PreRouting), ("output", InetHookNumber::LocalOut)]
    {
        let priority = Hook::Priority(libc::NF_IP_PRI_RAW.cast_unsigned());
        let attributes = vec![
            ChainAttribute::Table(TABLE.into()),
            ChainAttribute::Name(chain.into()),
            ChainAttribute::Type("filter".into()),
            ChainAttribute::Hook(vec![Hook::Number(HookNumber::Inet(hook)), priority]),
        ];
        batch.push(message(NfTablesMessage::NewChain(ChainMessage { attributes }), NLM_F_CREATE));
        for (&port, &min_vni) in ranges {
            let attributes = vec![
                RuleAttribute::Table(TABLE.into()),
                RuleAttribute::Chain(chain.into()),
                RuleAttribute::Expressions(rule(port, min_vni).into()),
            ];
            batch.push(message(NfTablesMessage::NewRule(RuleMessage { attributes }), NLM_F_CREATE));
        }
    }
    batch.push(message(NetfilterMessageInner::None(ControlMessage::BatchEnd), 0));
    batch
}

type Expression = ListAttribute<ExpressionAttribute>;

fn rule(port: u16, min_vni: u32) -> [Expression; 9] {
    let protocol = vec![Meta::DestinationRegister(Register::Reg1), Meta::Key(MetaKey::L4Proto)];
    [
        expression("meta", Expressions::Meta(protocol)),
        compare(Operator::Equal, &[libc::IPPROTO_UDP as u8]),
        load(2, 2),
        compare(Operator::Equal, &port.to_be_bytes()),
        load(8, 1),
        compare(Operator::Equal, &[VXLAN_FLAGS]),
        load(12, 3),
        compare(Operator::GreatherThanEqual, &min_vni.to_be_bytes()[1..]),
        ListAttribute::Element(vec![ExpressionAttribute::Name("notrack".into())]),
    ]
}

/// Loads `len` bytes at `offset` from the start of the UDP header.
fn load(offset: u32, len: u32) -> Expression {
    let fields = vec![
        Payload::DestinationRegister(Register::Reg1),
        Payload::Base(libc::NFT_PAYLOAD_TRANSPORT_HEADER.cast_unsigned()),
        Payload::Offset(offset),
        Payload::Len(len),
    ];
    expression("payload", Expressions::Payload(fields))
}

/// Ends the rule unless what was last loaded compares so with `value`.
fn compare(operator: Operator, value: &[u8]) -> Expression {
    let value = Cmp::Data(DataAttribute::Value(value.into()));
    let fields = vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), value];
    expression("cmp", Expressions::Cmp(fields))
}

fn expression(name: &str, data: Expressions) -> Expression {
    ListAttribute::Element(vec![
        ExpressionAttribute::Name(name.into()),
        ExpressionAttribute::Data(data),
    ])
}

fn message(content: impl Into<NetfilterMessageInner>, flags: u16) -> Vec<u8> {
    let header =
        NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
    netfilter::request(header, content, flags)
}
