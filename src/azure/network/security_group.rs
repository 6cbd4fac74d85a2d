//! The subnet's security group, which admits the agent's and the tunnel's ports from the nodes alone.
//!
//! A later run adds ranges and ports, and takes none away: pods that run may depend on them.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::model::{Resource, Subnet, VirtualNetwork};
use super::{Ports, Wanted};

/// The nodes' subnet in a network that AKS has made, where node pools name none.
const AKS_SUBNET: &str = "aks-subnet";
const FORWARDER_RULE: &str = "allow-forwarder";
const TUNNEL_RULE: &str = "allow-tunnel";

/// What the rules are made from.
pub struct Rules<'a> {
    pub subnet: Ipv4Net,
    pub nodes: &'a [Ipv4Net],
    pub ports: Ports,
}

/// Empty if nothing tells.
pub fn node_ranges(wanted: &Wanted, network: &VirtualNetwork) -> Vec<Ipv4Net> {
    if !wanted.node_ranges.is_empty() {
        return wanted.node_ranges.clone();
    }
    let is_named = |subnet: &Resource<Subnet>, name: &str| subnet.name.eq_ignore_ascii_case(name);
    let others = Vec::from_iter(network.subnets.iter().filter(|it| !is_named(it, &wanted.name)));
    let names = || wanted.clusters.node_subnets.iter().map(String::as_str).chain([AKS_SUBNET]);
    let mut nodes = others.clone();
    nodes.retain(|subnet| names().any(|name| is_named(subnet, name)));
    // The nodes can then be nowhere else.
    if nodes.is_empty() && others.len() == 1 && network.virtual_network_peerings.is_empty() {
        nodes = others;
    }
    nodes.iter().flat_map(|subnet| subnet.properties.ranges.ipv4()).collect()
}

/// The ranges that a group of ours admits.
pub fn admitted_ranges(group: &Value) -> Vec<Ipv4Net> {
    sources(group).iter().filter_map(|range| range.parse().ok()).collect()
}

/// Whether a group of ours admits a source that is no range, such as the whole virtual network.
pub fn is_wide(group: &Value) -> bool {
    sources(group).iter().any(|source| source.parse::<Ipv4Net>().is_err())
}

impl Rules<'_> {
    /// `group` with our rules brought up to date, and anybody else's as they are. `None` if that
    /// changes nothing.
    pub fn applied_to(&self, group: &Value) -> Option<Value> {
        let nodes = admitted_ranges(group).into_iter().chain(self.nodes.iter().copied());
        let nodes = BTreeSet::from_iter(nodes.map(|range| range.to_string()));
        let ports = |name, port: u16| {
            let mut ports = values(rule_named(group, name), "destinationPortRange");
            ports.insert(port.to_string());
            ports
        };
        let one = |value: &str| BTreeSet::from([value.to_owned()]);
        let (forwarder, tunnel) =
            (ports(FORWARDER_RULE, self.ports.forwarder), ports(TUNNEL_RULE, self.ports.tunnel));
        let ours = [
            rule("deny-other-pod-vms", 1000, "Deny", "*", one(&self.subnet.to_string()), one("*")),
            rule(FORWARDER_RULE, 1010, "Allow", "Tcp", nodes.clone(), forwarder),
            rule(TUNNEL_RULE, 1020, "Allow", "Udp", nodes, tunnel),
            rule("deny-other-ports", 4000, "Deny", "*", one("VirtualNetwork"), one("*")),
        ];
        let is_there = |rule: &Value| {
            let found = rule_named(group, rule["name"].as_str().unwrap_or_default());
            let members = ["sourceAddressPrefix", "destinationPortRange"];
            members.iter().all(|member| values(found, member) == values(rule, member))
        };
        if ours.iter().all(is_there) {
            return None;
        }
        let theirs = rules(group).filter(|rule| ours.iter().all(|it| it["name"] != rule["name"]));
        let all = Vec::from_iter(ours.iter().chain(theirs));
        let properties = json!({"securityRules": all});
        Some(
            json!({"location": group["location"], "tags": group["tags"], "properties": properties}),
        )
    }
}

fn rule(
    name: &str,
    priority: u16,
    access: &str,
    protocol: &str,
    sources: BTreeSet<String>,
    ports: BTreeSet<String>,
) -> Value {
    let mut properties = json!({
        "priority": priority, "direction": "Inbound", "access": access, "protocol": protocol,
        "sourcePortRange": "*", "destinationAddressPrefix": "*",
    });
    for (member, values) in [("sourceAddressPrefix", sources), ("destinationPortRange", ports)] {
        match values.len() {
            1 => properties[member] = json!(values.first()),
            _ => properties[plural(member)] = json!(values),
        }
    }
    json!({"name": name, "properties": properties})
}

fn rules(group: &Value) -> impl Iterator<Item = &Value> {
    group["properties"]["securityRules"].as_array().into_iter().flatten()
}

fn rule_named<'a>(group: &'a Value, name: &str) -> &'a Value {
    rules(group).find(|rule| rule["name"] == name).unwrap_or(&Value::Null)
}

fn sources(group: &Value) -> BTreeSet<String> {
    let of = |name| values(rule_named(group, name), "sourceAddressPrefix");
    &of(FORWARDER_RULE) | &of(TUNNEL_RULE)
}

/// A rule has one value in `member`, or several in its plural.
fn values(rule: &Value, member: &str) -> BTreeSet<String> {
    let several = rule["properties"][plural(member)].as_array().into_iter().flatten();
    let all = several.chain([&rule["properties"][member]]).filter_map(Value::as_str);
    all.filter(|value| !value.is_empty()).map(str::to_owned).collect()
}

fn plural(member: &str) -> String {
    format!("{member}{}", if member.ends_with('x') { "es" } else { "s" })
}
