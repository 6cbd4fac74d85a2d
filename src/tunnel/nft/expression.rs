//! The parts of a rule. Each function is one phrase of `nft`'s language, and a rule is their `concat`.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use netlink_packet_netfilter::nftables::{
    Bitwise, ChecksumFlags, ChecksumType, Cmp, DataAttribute, ExpressionAttribute, Expressions,
    Immediate, ListAttribute, Lookup, Meta, MetaKey, Operator, Payload, Register, Verdict,
    VerdictAttribute,
};
use nix::libc;

pub type Expression = ListAttribute<ExpressionAttribute>;
type Phrase = Vec<Expression>;

/// Some bytes of a packet.
#[derive(Clone, Copy)]
pub struct Field {
    header: i32,
    offset: u32,
    pub len: u32,
}

const IP: i32 = libc::NFT_PAYLOAD_NETWORK_HEADER;
const UDP: i32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER;
const IP_CHECKSUM_OFFSET: u32 = 10;
pub const SOURCE: Field = Field { header: IP, offset: 12, len: 4 };
pub const DESTINATION: Field = Field { header: IP, offset: 16, len: 4 };
const PORT: Field = Field { header: UDP, offset: 2, len: 2 };
pub const VXLAN_FLAGS: Field = Field { header: UDP, offset: 8, len: 1 };
pub const VNI: Field = Field { header: UDP, offset: 12, len: 3 };

/// As a packet has it.
pub fn vni_bytes(vni: u32) -> [u8; 3] {
    let [_, bytes @ ..] = vni.to_be_bytes();
    bytes
}

impl Field {
    pub fn is(self, value: &[u8]) -> Phrase {
        vec![self.load(), compare(Operator::Equal, value)]
    }

    #[cfg(feature = "sim")]
    pub fn is_not(self, value: &[u8]) -> Phrase {
        vec![self.load(), compare(Operator::NotEqual, value)]
    }

    pub fn is_at_least(self, value: &[u8]) -> Phrase {
        vec![self.load(), compare(Operator::GreatherThanEqual, value)]
    }

    pub fn is_within(self, range: Ipv4Net) -> Phrase {
        let mask = Expressions::Bitwise(vec![
            Bitwise::SourceRegister(Register::Reg1),
            Bitwise::DestinationRegister(Register::Reg1),
            Bitwise::Length(self.len),
            Bitwise::Mask(DataAttribute::Value(range.netmask().octets().into())),
            Bitwise::Xor(DataAttribute::Value(vec![0; 4])),
        ]);
        vec![self.load(), mask.into(), compare(Operator::Equal, &range.network().octets())]
    }

    pub fn is_in(self, set: &str) -> Phrase {
        let lookup = vec![Lookup::Set(set.into()), Lookup::SourceRegister(Register::Reg1)];
        vec![self.load(), Expressions::Lookup(lookup).into()]
    }

    /// Goes to the chain that a verdict map has for the field, if it has one.
    pub fn dispatch(self, map: &str) -> Phrase {
        let lookup = Expressions::Lookup(vec![
            Lookup::Set(map.into()),
            Lookup::SourceRegister(Register::Reg1),
            Lookup::DestinationRegister(Register::Verdict),
        ]);
        vec![self.load(), lookup.into()]
    }

    /// Rewrites an address, and the checksums that cover it.
    pub fn set(self, address: Ipv4Addr) -> Phrase {
        let mut write = self.place(Payload::SourceRegister(Register::Reg1));
        write.extend([
            Payload::CsumType(ChecksumType::Inet),
            Payload::CsumOffset(IP_CHECKSUM_OFFSET),
            Payload::CsumFlags(ChecksumFlags::L4PseudoHeader),
        ]);
        vec![constant(&address.octets()), Expressions::Payload(write).into()]
    }

    fn load(self) -> Expression {
        Expressions::Payload(self.place(Payload::DestinationRegister(Register::Reg1))).into()
    }

    fn place(self, register: Payload) -> Vec<Payload> {
        let base = Payload::Base(self.header.cast_unsigned());
        vec![register, base, Payload::Offset(self.offset), Payload::Len(self.len)]
    }
}

pub fn is_ipv4() -> Phrase {
    meta_is(MetaKey::EtherTypeProtocol, &(libc::ETH_P_IP as u16).to_be_bytes())
}

pub fn is_tcp() -> Phrase {
    meta_is(MetaKey::L4Proto, &[libc::IPPROTO_TCP as u8])
}

pub fn is_udp_to(port: u16) -> Phrase {
    [meta_is(MetaKey::L4Proto, &[libc::IPPROTO_UDP as u8]), PORT.is(&port.to_be_bytes())].concat()
}

pub fn came_by(link: &str) -> Phrase {
    meta_is(MetaKey::Iifname, &padded(link))
}

/// A kind is what `ip link add` calls a type.
pub fn came_by_kind(kind: &str) -> Phrase {
    meta_is(MetaKey::Iifkind, &padded(kind))
}

/// Has the namespace take a frame whatever MAC address it is for.
pub fn take_as_own() -> Phrase {
    let set = vec![Meta::Key(MetaKey::PacketType), Meta::SourceRegister(Register::Reg1)];
    vec![constant(&[libc::PACKET_HOST]), Expressions::Meta(set).into()]
}

pub fn notrack() -> Phrase {
    vec![ListAttribute::Element(vec![ExpressionAttribute::Name("notrack".into())])]
}

/// It ends our chain. Other tables still have their say.
pub fn accept() -> Phrase {
    verdict(libc::NF_ACCEPT)
}

pub fn discard() -> Phrase {
    verdict(libc::NF_DROP)
}

fn verdict(code: i32) -> Phrase {
    let code = VerdictAttribute::Code(Verdict::Other(code.cast_unsigned()));
    vec![immediate(Register::Verdict, DataAttribute::Verdict(vec![code]))]
}

fn constant(value: &[u8]) -> Expression {
    immediate(Register::Reg1, DataAttribute::Value(value.into()))
}

fn immediate(register: Register, data: DataAttribute) -> Expression {
    let fields = vec![Immediate::DestinationRegister(register), Immediate::Data(data)];
    Expressions::Immediate(fields).into()
}

fn meta_is(key: MetaKey, value: &[u8]) -> Phrase {
    let load = Expressions::Meta(vec![Meta::DestinationRegister(Register::Reg1), Meta::Key(key)]);
    vec![load.into(), compare(Operator::Equal, value)]
}

/// Ends the rule unless what was last loaded compares so with `value`.
fn compare(operator: Operator, value: &[u8]) -> Expression {
    let value = Cmp::Data(DataAttribute::Value(value.into()));
    Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), value]).into()
}

fn padded(name: &str) -> Vec<u8> {
    let mut bytes = name.as_bytes().to_vec();
    bytes.resize(libc::IFNAMSIZ, 0);
    bytes
}
