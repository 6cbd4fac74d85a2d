//! A route netlink connection to one namespace, and the questions that we ask over it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use ipnet::Ipv4Net;
use nix::errno::Errno;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{
    InfoData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage,
};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourState};
use rtnetlink::packet_route::route::{RouteAttribute, RouteMessage};
use rtnetlink::{Handle, LinkGetRequest, RouteMessageBuilder};

use super::error::Error;
use super::netns;
use super::routes::KernelRoute;
use crate::pod::Mac;

/// The library drops a reply that it cannot parse, and would then wait for it for ever.
const SESSION_LIMIT: Duration = Duration::from_secs(60);

/// Runs `work` on a thread of its own, with a connection to the node's namespace.
///
/// The kernel does the job inside `sendmsg`, which takes tens of milliseconds for a deletion. On
/// the daemon's runtime that would stall every pod.
pub async fn session<T: Send + 'static>(
    work: impl AsyncFnOnce(&Netlink) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let finished = netns::on_thread(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build()?.block_on(async {
            let work = async { work(&Netlink::open()?).await };
            io::Result::Ok(tokio::time::timeout(SESSION_LIMIT, work).await?)
        })
    });
    (finished.await.flatten()).map_err(Error::during("talk to the kernel over netlink"))?
}

/// It stays with the namespace in which it was opened.
pub struct Netlink(pub Handle);

#[derive(Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    /// `None` unless it is an Ethernet link.
    pub mac: Option<Mac>,
    /// `None` unless it is a VXLAN link.
    pub vxlan: Option<Vxlan>,
    pub is_up: bool,
    pub has_arp_off: bool,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
    pub packets_received: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Vxlan {
    pub port: u16,
    pub vni: u32,
    /// Unset until the link has been pointed at a VM.
    pub remote: Option<Ipv4Addr>,
}

impl Netlink {
    pub fn open() -> Result<Self, Error> {
        let (connection, handle, _) =
            rtnetlink::new_connection().map_err(Error::during("open a netlink socket"))?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn link_named(&self, name: &str) -> Result<Option<Link>, Error> {
        link(self.0.link().get().match_name(name)).await
    }

    pub async fn link_at(&self, index: u32) -> Result<Option<Link>, Error> {
        link(self.0.link().get().match_index(index)).await
    }

    /// The link's IPv4 addresses, the primary first.
    pub async fn addresses(&self, link: &Link) -> Result<Vec<Ipv4Net>, Error> {
        let mut request = self.0.address().get().set_link_index_filter(link.index);
        request.message_mut().header.family = AddressFamily::Inet;
        collect("list addresses", request.execute(), |message| {
            message.attributes.iter().find_map(|attribute| match attribute {
                AddressAttribute::Local(IpAddr::V4(address)) => {
                    Ipv4Net::new(*address, message.header.prefix_len).ok()
                }
                _ => None,
            })
        })
        .await
    }

    /// The main table's IPv4 unicast routes.
    pub async fn routes(&self) -> Result<Vec<KernelRoute>, Error> {
        self.select_routes(AddressFamily::Inet, KernelRoute::parse).await
    }

    /// What `parse` makes of the routes of all tables.
    pub async fn select_routes<T>(
        &self,
        family: AddressFamily,
        parse: impl FnMut(RouteMessage) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut query = RouteMessage::default();
        query.header.address_family = family;
        collect("list routes", self.0.route().get(query).execute(), parse).await
    }

    /// The link by which a packet to `address` would leave, if any would.
    pub async fn link_towards(&self, address: Ipv4Addr) -> Result<Option<Link>, Error> {
        let query = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(address, 32);
        let Ok(Some(route)) = pin!(self.0.route().get(query.build()).execute()).try_next().await
        else {
            return Ok(None);
        };
        match route.attributes.iter().find(|it| matches!(it, RouteAttribute::Oif(_))) {
            Some(RouteAttribute::Oif(index)) => self.link_at(*index).await,
            _ => Ok(None),
        }
    }

    pub async fn permanent_neighbours(
        &self,
        link: &Link,
        family: AddressFamily,
    ) -> Result<Vec<(IpAddr, Mac)>, Error> {
        let replies = self.0.neighbours().get().set_address_family(family).execute();
        collect("list neighbours", replies, |message| {
            let header = message.header;
            if header.ifindex != link.index || header.state != NeighbourState::Permanent {
                return None;
            }
            let (mut address, mut mac) = (None, None);
            for attribute in message.attributes {
                match attribute {
                    NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => {
                        address = Some(ip.into())
                    }
                    NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => {
                        address = Some(ip.into())
                    }
                    NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.try_into().ok(),
                    _ => {}
                }
            }
            Some((address?, Mac(mac?)))
        })
        .await
    }
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let is_ethernet = message.header.link_layer_type == LinkLayerType::Ether;
        let has_arp_off = message.header.flags.contains(LinkFlags::Noarp);
        let is_up = message.header.flags.contains(LinkFlags::Up);
        let mut link = Self { index: message.header.index, is_up, has_arp_off, ..Self::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Link(peer) => link.peer = Some(peer),
                LinkAttribute::Stats64(counters) => link.packets_received = counters.rx_packets,
                LinkAttribute::Address(bytes) if is_ethernet => {
                    link.mac = bytes.try_into().ok().map(Mac);
                }
                LinkAttribute::LinkInfo(infos) => link.vxlan = infos.into_iter().find_map(vxlan),
                _ => {}
            }
        }
        link
    }
}

fn vxlan(info: LinkInfo) -> Option<Vxlan> {
    let LinkInfo::Data(InfoData::Vxlan(settings)) = info else { return None };
    let mut vxlan = Vxlan::default();
    for setting in settings {
        match setting {
            InfoVxlan::Port(port) => vxlan.port = port,
            InfoVxlan::Id(vni) => vxlan.vni = vni,
            InfoVxlan::Group(remote) => vxlan.remote = Some(remote),
            _ => {}
        }
    }
    Some(vxlan)
}

async fn link(request: LinkGetRequest) -> Result<Option<Link>, Error> {
    match request.execute().try_next().await {
        // ERANGE answers a name that is too long to be any link's.
        Err(error) if matches!(errno(&error), Some(Errno::ENODEV | Errno::ERANGE)) => Ok(None),
        reply => Ok(reply.map_err(refused("look up a link"))?.map(Link::from)),
    }
}

pub async fn collect<M, T>(
    action: &'static str,
    replies: impl Stream<Item = Result<M, rtnetlink::Error>>,
    parse: impl FnMut(M) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let messages: Vec<M> = replies.try_collect().await.map_err(refused(action))?;
    Ok(messages.into_iter().filter_map(parse).collect())
}

pub fn errno(error: &rtnetlink::Error) -> Option<Errno> {
    match error {
        rtnetlink::Error::NetlinkError(message) => Some(Errno::from_raw(-message.raw_code())),
        _ => None,
    }
}

/// For `map_err`: says what the kernel was asked to do.
pub fn refused(action: &'static str) -> impl Fn(rtnetlink::Error) -> Error {
    move |error| Error::Kernel {
        action,
        cause: errno(&error).map_or_else(|| io::Error::other(error), io::Error::from),
    }
}

/// Counts the `harmless` errors as success.
pub fn tolerate(
    result: Result<(), rtnetlink::Error>,
    harmless: &[Errno],
) -> Result<(), rtnetlink::Error> {
    match result {
        Err(error) if errno(&error).is_some_and(|errno| harmless.contains(&errno)) => Ok(()),
        result => result,
    }
}
