//! What a pod's namespace has that its VM will not.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rtnetlink::IpVersion;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType,
};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};

use super::error::Error;
use super::netlink::{Link, Netlink, collect};
use super::vxlan::LINK;
use super::{firewall, redirect};

/// Each entry is a few words for the pod's owner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Differences {
    /// The firewall rules, routing rules, routes and filters that the pod's traffic bypasses.
    pub rules: Vec<String>,
    /// Links beside the primary one that have an address.
    pub other_links: Vec<String>,
    /// Those that are up, and have none.
    pub bare_links: Vec<String>,
    /// The primary link's IPv6 addresses.
    pub ipv6: Vec<String>,
    /// Why the lists may be incomplete.
    pub unread: Option<String>,
}

/// The calling thread must be in the pod's namespace.
pub async fn find(pod: &Netlink, primary: &Link) -> Differences {
    let mut found = Differences::default();
    let links = read_links(pod, primary, &mut found).await;
    let has_ipv6 = !found.ipv6.is_empty();
    let firewall = firewall::rules(has_ipv6).map_err(Error::during("read the pod's firewall"));
    let mut outcomes = vec![
        links.map(|()| Vec::new()),
        firewall.map(Vec::from_iter),
        policy_rules(pod, IpVersion::V4).await,
        pod.select_routes(AddressFamily::Inet, lost_route).await,
        bypassed_filters(pod, primary, has_ipv6).await,
    ];
    if has_ipv6 {
        outcomes.push(policy_rules(pod, IpVersion::V6).await);
        outcomes.push(pod.select_routes(AddressFamily::Inet6, lost_route).await);
    }
    for outcome in outcomes {
        match outcome {
            Ok(rules) => found.rules.extend(rules),
            Err(error) => found.unread = Some(error.to_string()),
        }
    }
    found
}

async fn read_links(pod: &Netlink, primary: &Link, found: &mut Differences) -> Result<(), Error> {
    let mut addresses = BTreeMap::<u32, Vec<IpAddr>>::new();
    let replies = pod.0.address().get().execute();
    for (link, address) in collect("list addresses", replies, routable_address).await? {
        addresses.entry(link).or_default().push(address);
    }
    let own = addresses.remove(&primary.index).into_iter().flatten();
    found.ipv6 = own.filter(IpAddr::is_ipv6).map(|it| it.to_string()).collect();

    let links = collect("list links", pod.0.link().get().execute(), |it| Some(Link::from(it)));
    let others = links.await?.into_iter().filter(|it| it.index != primary.index && it.name != LINK);
    for link in others {
        match addresses.get(&link.index).and_then(|all| all.first()) {
            Some(address) => found.other_links.push(format!("{} ({address})", link.name)),
            None if link.is_up && link.mac.is_some() => found.bare_links.push(link.name),
            None => {}
        }
    }
    Ok(())
}

/// An address that somebody gave a link, unlike those that the kernel gives every link.
fn routable_address(message: AddressMessage) -> Option<(u32, IpAddr)> {
    let address = message.attributes.iter().rev().find_map(|attribute| match attribute {
        // A point-to-point link has both, and then the later one is its own.
        AddressAttribute::Address(address) | AddressAttribute::Local(address) => Some(*address),
        _ => None,
    })?;
    let is_automatic = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    (!is_automatic && !address.is_loopback()).then_some((message.header.index, address))
}

/// The VM routes by the main table alone.
async fn policy_rules(pod: &Netlink, version: IpVersion) -> Result<Vec<String>, Error> {
    collect("list routing rules", pod.0.rule().get(version).execute(), unusual_rule).await
}

fn unusual_rule(rule: RuleMessage) -> Option<String> {
    /// `default`, `main` and `local`, which every namespace looks up.
    const USUAL_TABLES: [u32; 3] = [253, 254, 255];
    let (mut priority, mut table, mut selectors) = (0, rule.header.table.into(), String::new());
    for attribute in rule.attributes {
        match attribute {
            RuleAttribute::Priority(number) => priority = number,
            RuleAttribute::Table(number) => table = number,
            RuleAttribute::Source(net) => {
                selectors += &format!(" from {net}/{}", rule.header.src_len)
            }
            RuleAttribute::Destination(net) => {
                selectors += &format!(" to {net}/{}", rule.header.dst_len)
            }
            _ => {}
        }
    }
    let action = match rule.header.action {
        RuleAction::ToTable if USUAL_TABLES.contains(&table) => return None,
        RuleAction::ToTable => format!("table {table}"),
        action => format!("{action:?}").to_lowercase(),
    };
    Some(format!("ip rule priority {priority}{selectors} {action}"))
}

/// A route of the main table that the VM cannot be given.
fn lost_route(route: RouteMessage) -> Option<String> {
    let RouteMessage { header, attributes, .. } = route;
    let kind = match header.kind {
        _ if header.table != RouteHeader::RT_TABLE_MAIN => return None,
        RouteType::BlackHole => "blackhole",
        RouteType::Unreachable => "unreachable",
        RouteType::Prohibit => "prohibit",
        RouteType::Throw => "throw",
        _ if attributes.iter().any(|it| matches!(it, RouteAttribute::Via(_))) => "via IPv6",
        _ => return None,
    };
    let destination = attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(net)) => {
            Some(format!("{net}/{}", header.destination_prefix_length))
        }
        RouteAttribute::Destination(RouteAddress::Inet6(net)) => {
            Some(format!("{net}/{}", header.destination_prefix_length))
        }
        _ => None,
    });
    Some(format!("the route to {} ({kind})", destination.as_deref().unwrap_or("default")))
}

async fn bypassed_filters(
    pod: &Netlink,
    primary: &Link,
    has_ipv6: bool,
) -> Result<Vec<String>, Error> {
    let tunnel = pod.link_named(LINK).await?;
    let filters =
        redirect::later_filters(pod, primary, tunnel.as_ref(), has_ipv6).await?.into_iter();
    let describe =
        |(priority, kind)| format!("the tc ingress filter {kind} at priority {priority}");
    Ok(filters.map(describe).collect())
}
