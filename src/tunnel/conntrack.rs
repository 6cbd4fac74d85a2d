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
//! and our range of VNIs, because a Service on the same port still needs its NAT.

use std::io;

use nix::libc;
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

const TABLE: &str = "peerpod";
const VXLAN_FLAGS: u8 = 0x08;

/// Attribute numbers from `linux/netfilter/nf_tables.h`, which `libc` lacks.
mod nfta {
    pub const TABLE_NAME: u16 = 1;
    pub const CHAIN_TABLE: u16 = 1;
    pub const CHAIN_NAME: u16 = 3;
    pub const CHAIN_HOOK: u16 = 4;
    pub const CHAIN_TYPE: u16 = 7;
    pub const HOOK_HOOKNUM: u16 = 1;
    pub const HOOK_PRIORITY: u16 = 2;
    pub const RULE_TABLE: u16 = 1;
    pub const RULE_CHAIN: u16 = 2;
    pub const RULE_EXPRESSIONS: u16 = 4;
    pub const LIST_ELEM: u16 = 1;
    pub const EXPR_NAME: u16 = 1;
    pub const EXPR_DATA: u16 = 2;
    pub const META_DREG: u16 = 1;
    pub const META_KEY: u16 = 2;
    pub const PAYLOAD_DREG: u16 = 1;
    pub const PAYLOAD_BASE: u16 = 2;
    pub const PAYLOAD_OFFSET: u16 = 3;
    pub const PAYLOAD_LEN: u16 = 4;
    pub const CMP_SREG: u16 = 1;
    pub const CMP_OP: u16 = 2;
    pub const CMP_DATA: u16 = 3;
    pub const DATA_VALUE: u16 = 1;
}

/// Replaces the table in one transaction. It stays when the daemon exits, as the tunnels do.
pub fn exempt(port: u16, min_vni: u32) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    socket.send(&transaction(port, min_vni), 0)?;

    // The kernel has finished by the time `send` returns, and has queued a reply only on failure.
    let mut reply = Vec::with_capacity(64);
    match socket.recv(&mut reply, libc::MSG_DONTWAIT) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        Err(error) => Err(error),
        Ok(_) => {
            Err(match reply.get(size_of::<libc::nlmsghdr>()..).and_then(<[u8]>::first_chunk) {
                Some(&code) => io::Error::from_raw_os_error(-i32::from_ne_bytes(code)),
                None => io::ErrorKind::UnexpectedEof.into(),
            })
        }
    }
}

fn transaction(port: u16, min_vni: u32) -> Vec<u8> {
    let table = [text(nfta::TABLE_NAME, TABLE)];
    let mut batch = vec![
        message(libc::NFNL_MSG_BATCH_BEGIN, 0, &[]),
        // Deleting a table that is not there would fail the transaction.
        command(libc::NFT_MSG_NEWTABLE, &table),
        command(libc::NFT_MSG_DELTABLE, &table),
        command(libc::NFT_MSG_NEWTABLE, &table),
    ];
    for (name, hook) in
        [("prerouting", libc::NF_INET_PRE_ROUTING), ("output", libc::NF_INET_LOCAL_OUT)]
    {
        let hook =
            [number(nfta::HOOK_HOOKNUM, hook), number(nfta::HOOK_PRIORITY, libc::NF_IP_PRI_RAW)];
        let chain = [
            text(nfta::CHAIN_TABLE, TABLE),
            text(nfta::CHAIN_NAME, name),
            text(nfta::CHAIN_TYPE, "filter"),
            nested(nfta::CHAIN_HOOK, &hook),
        ];
        let rule = [
            text(nfta::RULE_TABLE, TABLE),
            text(nfta::RULE_CHAIN, name),
            nested(nfta::RULE_EXPRESSIONS, &rule(port, min_vni)),
        ];
        batch.push(command(libc::NFT_MSG_NEWCHAIN, &chain));
        batch.push(command(libc::NFT_MSG_NEWRULE, &rule));
    }
    batch.push(message(libc::NFNL_MSG_BATCH_END, 0, &[]));
    batch.concat()
}

fn rule(port: u16, min_vni: u32) -> [Vec<u8>; 9] {
    let protocol =
        [number(nfta::META_DREG, libc::NFT_REG_1), number(nfta::META_KEY, libc::NFT_META_L4PROTO)];
    [
        expression("meta", &protocol),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_UDP as u8]),
        load(2, 2),
        compare(libc::NFT_CMP_EQ, &port.to_be_bytes()),
        load(8, 1),
        compare(libc::NFT_CMP_EQ, &[VXLAN_FLAGS]),
        load(12, 3),
        compare(libc::NFT_CMP_GTE, &min_vni.to_be_bytes()[1..]),
        expression("notrack", &[]),
    ]
}

/// Loads `len` bytes at `offset` from the start of the UDP header.
fn load(offset: i32, len: i32) -> Vec<u8> {
    let fields = [
        number(nfta::PAYLOAD_DREG, libc::NFT_REG_1),
        number(nfta::PAYLOAD_BASE, libc::NFT_PAYLOAD_TRANSPORT_HEADER),
        number(nfta::PAYLOAD_OFFSET, offset),
        number(nfta::PAYLOAD_LEN, len),
    ];
    expression("payload", &fields)
}

/// Ends the rule unless what was last loaded compares so with `value`.
fn compare(operator: i32, value: &[u8]) -> Vec<u8> {
    let fields = [
        number(nfta::CMP_SREG, libc::NFT_REG_1),
        number(nfta::CMP_OP, operator),
        nested(nfta::CMP_DATA, &[attribute(nfta::DATA_VALUE, value)]),
    ];
    expression("cmp", &fields)
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    let parts = [text(nfta::EXPR_NAME, name), nested(nfta::EXPR_DATA, fields)];
    nested(nfta::LIST_ELEM, &parts)
}

fn command(command: i32, attributes: &[Vec<u8>]) -> Vec<u8> {
    let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | command;
    let creates = command != libc::NFT_MSG_DELTABLE;
    message(kind, if creates { libc::NLM_F_CREATE } else { 0 }, attributes)
}

fn message(kind: i32, flags: i32, attributes: &[Vec<u8>]) -> Vec<u8> {
    let nfgenmsg = [libc::NFPROTO_IPV4 as u8, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8];
    let body = [&nfgenmsg[..], &attributes.concat()].concat();
    let len = (size_of::<libc::nlmsghdr>() + body.len()) as u32;
    let (kind, flags) = (kind as u16, (libc::NLM_F_REQUEST | flags) as u16);
    let sequence_and_port = [0; 8];
    [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &sequence_and_port, &body]
        .concat()
}

fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), b"\0"].concat())
}

fn number(kind: u16, number: i32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = (size_of::<libc::nlattr>() + value.len()) as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
