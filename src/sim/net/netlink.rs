//! The little of `ip link`, `ip address`, `ip route` and `ip neighbour` that the simulator needs.
//!
//! The kernel answers route netlink within the sending call, so there is nothing to await.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use ipnet::{Ipv4Net, Ipv6Net};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags};
use rtnetlink::packet_route::link::{
    InfoData, InfoVeth, InfoVxlan, LinkAttribute, LinkInfo, LinkMessage,
};
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::route::{RouteMessage, RouteProtocol, RouteScope};
use rtnetlink::packet_route::tc::{TcHandle, TcMessage};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use rtnetlink::sys::{Socket, protocols::NETLINK_ROUTE};
use rtnetlink::{AddressMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};

use super::netns::Netns;

pub type Mac = [u8; 6];

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

/// Acts on the namespace of the thread that opened it, and must be used there.
pub struct Netlink(Socket);

impl Netlink {
    pub fn open() -> Result<Self> {
        let socket = Socket::new(NETLINK_ROUTE).context("cannot open a netlink socket")?;
        Ok(Self(socket))
    }

    pub fn add_link(&self, link: LinkMessage) -> Result<()> {
        self.change(Message::NewLink(link), NEW)
    }

    pub fn set_link(&self, link: LinkMessage) -> Result<()> {
        self.change(Message::SetLink(link), 0)
    }

    pub fn set_up(&self, link: &str) -> Result<()> {
        self.set_link(LinkUnspec::new_with_name(link).up().build())
    }

    /// Adds the link `name`, up, whose other end is `eth0` in `peer` and still down.
    pub fn add_veth(&self, name: &str, mac: Mac, peer: &Netns, peer_mac: Mac) -> Result<u32> {
        let far = LinkUnspec::new_with_name("eth0")
            .address(peer_mac.to_vec())
            .setns_by_fd(peer.as_raw_fd());
        let near = LinkVeth::new(name, "eth0")
            .set_info_data(InfoData::Veth(InfoVeth::Peer(far.build())))
            .address(mac.to_vec());
        self.add_link(near.up().build()).context("cannot make a veth pair")?;
        index(name)
    }

    pub fn add_address(&self, link: u32, address: Ipv4Net) -> Result<()> {
        let message = AddressMessageBuilder::<Ipv4Addr>::new()
            .index(link)
            .address(address.addr(), address.prefix_len());
        self.change(Message::NewAddress(message.build()), NEW)
            .with_context(|| format!("cannot add the address {address}"))
    }

    /// It is usable at once, and brings no route.
    pub fn add_ipv6_address(&self, link: u32, address: Ipv6Net) -> Result<()> {
        let message = AddressMessageBuilder::<Ipv6Addr>::new().index(link);
        let mut message = message.address(address.addr(), address.prefix_len()).build();
        let flags = AddressFlags::Nodad | AddressFlags::Noprefixroute;
        message.attributes.push(AddressAttribute::Flags(flags));
        self.change(Message::NewAddress(message), NEW)
    }

    pub fn delete_address(&self, link: u32, address: Ipv4Net) -> Result<()> {
        let message = AddressMessageBuilder::<Ipv4Addr>::new()
            .index(link)
            .address(address.addr(), address.prefix_len());
        self.change(Message::DelAddress(message.build()), 0)
    }

    /// Fails if there is a route to the same destination.
    pub fn add_route(&self, route: RouteMessage) -> Result<()> {
        self.change(Message::NewRoute(route), NEW)
    }

    /// Goes in front of any route to the same destination.
    pub fn prepend_route(&self, route: RouteMessage) -> Result<()> {
        self.change(Message::NewRoute(route), NLM_F_CREATE)
    }

    pub fn delete_route(&self, route: RouteMessage) -> Result<()> {
        self.change(Message::DelRoute(route), 0)
    }

    /// Adds a permanent neighbour.
    pub fn add_neighbour(&self, link: u32, address: impl Into<IpAddr>, mac: Mac) -> Result<()> {
        let address = address.into();
        let (family, destination) = match address {
            IpAddr::V4(address) => (AddressFamily::Inet, NeighbourAddress::Inet(address)),
            IpAddr::V6(address) => (AddressFamily::Inet6, NeighbourAddress::Inet6(address)),
        };
        let mut message = NeighbourMessage::default();
        message.header.family = family;
        message.header.ifindex = link;
        message.header.state = NeighbourState::Permanent;
        message.attributes = vec![
            NeighbourAttribute::Destination(destination),
            NeighbourAttribute::LinkLayerAddress(mac.to_vec()),
        ];
        self.change(Message::NewNeighbour(message), NEW)
            .with_context(|| format!("cannot add the neighbour {address}"))
    }

    /// How many links have an ingress qdisc, which is where traffic is redirected.
    pub fn ingress_qdiscs(&self) -> Result<usize> {
        let request = Message::GetQueueDiscipline(TcMessage::default());
        let is_ingress = |answer: &&Message| match answer {
            Message::NewQueueDiscipline(qdisc) => qdisc.header.parent == TcHandle::INGRESS,
            _ => false,
        };
        let qdiscs = self.request(request, NLM_F_DUMP)?;
        Ok(qdiscs.iter().filter(is_ingress).count())
    }

    /// Where the VXLAN links that have a remote address send to.
    pub fn vxlan_remotes(&self) -> Result<Vec<Ipv4Addr>> {
        let links = self.request(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)?;
        let attributes = links.iter().flat_map(|answer| match answer {
            Message::NewLink(link) => link.attributes.as_slice(),
            _ => &[],
        });
        let infos = attributes.flat_map(|attribute| match attribute {
            LinkAttribute::LinkInfo(infos) => infos.as_slice(),
            _ => &[],
        });
        let settings = infos.flat_map(|info| match info {
            LinkInfo::Data(InfoData::Vxlan(settings)) => settings.as_slice(),
            _ => &[],
        });
        let remotes = settings.filter_map(|setting| match setting {
            InfoVxlan::Group(remote) => Some(*remote),
            _ => None,
        });
        Ok(remotes.collect())
    }

    fn change(&self, message: Message, flags: u16) -> Result<()> {
        self.request(message, flags | NLM_F_ACK).map(drop)
    }

    fn request(&self, message: Message, flags: u16) -> Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let mut answers = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = datagram.as_slice();
            while !rest.is_empty() {
                let answer = NetlinkMessage::<Message>::deserialize(rest)?;
                let length = answer.header.length.next_multiple_of(4) as usize;
                rest = rest.get(length..).unwrap_or_default();
                match answer.payload {
                    NetlinkPayload::InnerMessage(message) => answers.push(message),
                    NetlinkPayload::Error(error) if error.code.is_some() => {
                        return Err(error.to_io().into());
                    }
                    _ => return Ok(answers),
                }
            }
        }
    }
}

/// The index of a link in the calling thread's namespace.
pub fn index(link: &str) -> Result<u32> {
    nix::net::if_::if_nametoindex(link).with_context(|| format!("there is no link {link:?}"))
}

/// `ip route add DESTINATION dev LINK [via GATEWAY]`.
pub fn route(
    destination: Ipv4Net,
    link: u32,
    gateway: Option<Ipv4Addr>,
) -> RouteMessageBuilder<Ipv4Addr> {
    let route = RouteMessageBuilder::<Ipv4Addr>::new()
        .destination_prefix(destination.addr(), destination.prefix_len())
        .protocol(RouteProtocol::Boot)
        .output_interface(link);
    match gateway {
        Some(gateway) => route.gateway(gateway),
        None => route.scope(RouteScope::Link),
    }
}

/// A locally administered MAC that is unique if `address` is.
pub fn mac_of(address: Ipv4Addr) -> Mac {
    let [a, b, c, d] = address.octets();
    [0x0a, 0x58, a, b, c, d]
}
