//! The filter that sends every frame from one link out of another, beside other programs' filters.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use futures_util::StreamExt;
use nix::errno::Errno;
use nix::libc::{ETH_P_ALL, ETH_P_IP, ETH_P_IPV6};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirrorOption, TcActionOption, TcAttribute,
    TcFilterU32Option, TcHandle, TcMessage, TcMirrorActionType, TcOption, TcU32Key, TcU32Selector,
    TcU32SelectorFlags,
};

use super::error::Error;
use super::netlink::{Link, Netlink, collect, refused, tolerate};

/// An `ingress` qdisc and a `clsact` one both answer to this.
const INGRESS: TcHandle = TcHandle { major: 0xffff, minor: TcHandle::MIN_INGRESS };
/// The kernel shows this as the target once that link has been deleted.
const DELETED_LINK: u32 = 0;

/// The filters of one priority.
struct Filter {
    kind: String,
    protocol: i32,
    redirects_to: Option<u32>,
}

/// A link's ingress filters, by priority.
async fn filters(pod: &Netlink, link: &Link) -> Result<BTreeMap<u16, Filter>, Error> {
    let replies = pod.0.traffic_filter(link.index.cast_signed()).get().ingress().execute();
    let mut filters = BTreeMap::new();
    for message in collect("list the pod's filters", replies, Some).await? {
        let TcHandle { major: priority, minor: protocol } = message.header.info.into();
        let protocol = u16::from_be(protocol).into();
        let unread = Filter { kind: String::new(), protocol, redirects_to: None };
        let filter = filters.entry(priority).or_insert(unread);
        for attribute in message.attributes {
            match attribute {
                TcAttribute::Kind(kind) => filter.kind = kind,
                TcAttribute::Options(options) => {
                    filter.redirects_to = options.iter().find_map(target).or(filter.redirects_to);
                }
                _ => {}
            }
        }
    }
    Ok(filters)
}

/// The priority and kind of each filter for IP that comes after the redirect to `to`, and so sees
/// no frame. Where there is no redirect yet, those that it would come before.
pub async fn later_filters(
    pod: &Netlink,
    from: &Link,
    to: Option<&Link>,
    has_ipv6: bool,
) -> Result<Vec<(u16, String)>, Error> {
    let mut filters = filters(pod, from).await?;
    filters.retain(|_, filter| filter.redirects_to != Some(DELETED_LINK));
    let is_ours = |filter: &Filter| to.is_some_and(|to| filter.redirects_to == Some(to.index));
    let ours = filters.iter().find_map(|(priority, filter)| is_ours(filter).then_some(*priority));
    let ours = ours.unwrap_or_else(|| first_free(&filters));
    let sees_ip = |it| matches!((it, has_ipv6), (ETH_P_ALL | ETH_P_IP, _) | (ETH_P_IPV6, true));
    let later = filters.into_iter().filter(|(at, it)| *at > ours && sees_ip(it.protocol));
    Ok(later.map(|(priority, filter)| (priority, filter.kind)).collect())
}

fn first_free(filters: &BTreeMap<u16, Filter>) -> u16 {
    (1..u16::MAX).find(|free| !filters.contains_key(free)).unwrap_or(u16::MAX)
}

/// It goes as early as it can, since a filter before it could let a frame pass to the idle stack.
pub async fn add(pod: &Netlink, from: &Link, to: &Link) -> Result<(), Error> {
    remove(pod, from, Some(to)).await?;
    let index = from.index.cast_signed();
    let added = pod.0.qdisc().add(index).ingress().execute().await;
    tolerate(added, &[Errno::EEXIST]).map_err(refused("add an ingress qdisc in the pod"))?;

    let priority = first_free(&filters(pod, from).await?);
    let filter = (pod.0.traffic_filter(index).add().ingress())
        .priority(priority)
        .protocol((ETH_P_ALL as u16).to_be())
        .redirect(to.index);
    (async { filter?.execute().await }.await).map_err(refused("add a redirect in the pod"))
}

/// Leaves IPv4 packets for `address` to the namespace's own stack. It goes with the redirect.
pub async fn exempt(pod: &Netlink, from: &Link, to: &Link, address: Ipv4Addr) -> Result<(), Error> {
    const ACTION: &str = "add a filter in the pod";
    let mut filters = filters(pod, from).await?.into_iter();
    let redirect = filters.find(|(_, filter)| filter.redirects_to == Some(to.index));
    let (priority, _) = redirect.ok_or_else(|| Error::during(ACTION)(Errno::ENOLINK))?;

    // Offsets count from the IP header.
    let key = |offset, mask, value| {
        let mut key = TcU32Key::default();
        (key.off, key.mask, key.val) = (offset, mask, value);
        key
    };
    let mut selector = TcU32Selector::default();
    selector.keys = vec![key(-4, 0xffff, ETH_P_IP as u32), key(16, u32::MAX, address.to_bits())];
    (selector.nkeys, selector.flags) = (2, TcU32SelectorFlags::Terminal);

    // No priority may be free before the redirect's, but within one the lowest handle comes first.
    let mut filter = filter_at(from, priority, (ETH_P_ALL as u16).to_be());
    filter.header.handle = 1.into();
    let options = vec![TcOption::U32(TcFilterU32Option::Selector(selector))];
    filter.attributes = vec![TcAttribute::Kind("u32".into()), TcAttribute::Options(options)];
    let added = send(pod, RouteNetlinkMessage::NewTrafficFilter(filter), NLM_F_CREATE).await;
    // Both mean that the handle is taken, by an earlier call.
    tolerate(added, &[Errno::EEXIST, Errno::ENOSPC]).map_err(refused(ACTION))
}

/// Removes the redirect to `to`, which may be gone, and the ingress qdisc if nothing else is in it.
pub async fn remove(pod: &Netlink, from: &Link, to: Option<&Link>) -> Result<(), Error> {
    let targets = [Some(DELETED_LINK), Some(to.map_or(DELETED_LINK, |link| link.index))];
    let (ours, others): (Vec<_>, Vec<_>) = filters(pod, from)
        .await?
        .into_iter()
        .partition(|(_, it)| targets.contains(&it.redirects_to));
    let absent = [Errno::ENOENT, Errno::EINVAL, Errno::ENODEV];
    for (priority, _) in ours {
        let removed = remove_filter(pod, from, priority).await;
        tolerate(removed, &absent).map_err(refused("remove a redirect in the pod"))?;
    }
    if !others.is_empty() {
        return Ok(());
    }
    let mut request = pod.0.qdisc().del(from.index.cast_signed());
    let qdisc = request.message_mut();
    qdisc.header.parent = TcHandle::INGRESS;
    // Naming the kind spares another program's `clsact`, which sits in the same place.
    qdisc.attributes.push(TcAttribute::Kind("ingress".into()));
    tolerate(request.execute().await, &absent).map_err(refused("remove an ingress qdisc"))
}

/// The library's own request cannot name a priority, and so would remove every filter.
async fn remove_filter(pod: &Netlink, link: &Link, priority: u16) -> Result<(), rtnetlink::Error> {
    send(pod, RouteNetlinkMessage::DelTrafficFilter(filter_at(link, priority, 0)), 0).await
}

fn filter_at(link: &Link, priority: u16, protocol: u16) -> TcMessage {
    let mut filter = TcMessage::with_index(link.index.cast_signed());
    filter.header.parent = INGRESS;
    filter.header.info = TcHandle { major: priority, minor: protocol }.into();
    filter
}

async fn send(
    pod: &Netlink,
    message: RouteNetlinkMessage,
    flags: u16,
) -> Result<(), rtnetlink::Error> {
    let mut request = NetlinkMessage::from(message);
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    match pod.0.clone().request(request)?.next().await.map(|reply| reply.payload) {
        Some(NetlinkPayload::Error(error)) if error.code.is_some() => {
            Err(rtnetlink::Error::NetlinkError(error))
        }
        _ => Ok(()),
    }
}

/// The link that a u32 filter redirects to.
fn target(option: &TcOption) -> Option<u32> {
    let TcOption::U32(TcFilterU32Option::Action(actions)) = option else { return None };
    let [TcAction { attributes, .. }] = &actions[..] else { return None };
    let options = attributes.iter().find_map(|attribute| match attribute {
        TcActionAttribute::Options(options) => Some(options),
        _ => None,
    });
    options?.iter().find_map(|option| match option {
        TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror)) => {
            (mirror.eaction == TcMirrorActionType::EgressRedir).then_some(mirror.ifindex)
        }
        _ => None,
    })
}
