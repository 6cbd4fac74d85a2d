//! The few parts of Azure's network resources that we read. An absent member is empty.

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource<P> {
    pub id: String,
    pub name: String,
    pub location: String,
    pub properties: P,
}

#[derive(Deserialize)]
pub struct Reference {
    pub id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VirtualNetwork {
    pub address_space: Ranges,
    pub subnets: Vec<Resource<Subnet>>,
    pub virtual_network_peerings: Vec<IgnoredAny>,
}

/// Azure uses either member, or both.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ranges {
    address_prefix: Option<String>,
    address_prefixes: Vec<String>,
}

impl Ranges {
    pub fn ipv4(&self) -> Vec<Ipv4Net> {
        let all = self.address_prefix.iter().chain(&self.address_prefixes);
        let mut ranges: Vec<_> = all.filter_map(|range| range.parse().ok()).collect();
        ranges.dedup();
        ranges
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    #[serde(flatten)]
    pub ranges: Ranges,
    pub nat_gateway: Option<Reference>,
    pub route_table: Option<Reference>,
    pub network_security_group: Option<Reference>,
    pub delegations: Vec<Resource<Delegation>>,
    pub ip_configurations: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Delegation {
    pub service_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NatGateway {
    pub provisioning_state: String,
    public_ip_addresses: Vec<IgnoredAny>,
    public_ip_prefixes: Vec<IgnoredAny>,
}

impl NatGateway {
    /// A gateway without one is `Succeeded` all the same.
    pub fn has_address(&self) -> bool {
        !(self.public_ip_addresses.is_empty() && self.public_ip_prefixes.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RouteTable {
    routes: Vec<Resource<Route>>,
}

impl RouteTable {
    pub fn default_route(&self) -> Option<&Resource<Route>> {
        let mut routes = self.routes.iter();
        routes.find(|route| route.properties.address_prefix == "0.0.0.0/0")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    address_prefix: String,
    pub next_hop_type: String,
}

impl Route {
    pub fn goes_to(&self, hops: &[&str]) -> bool {
        hops.iter().any(|hop| hop.eq_ignore_ascii_case(&self.next_hop_type))
    }

    /// Whether it hands traffic to a firewall or to another network.
    pub fn forwards(&self) -> bool {
        self.goes_to(&["VirtualAppliance", "VirtualNetworkGateway"])
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadBalancer {
    pub backend_address_pools: Vec<Reference>,
    pub outbound_rules: Vec<Resource<OutboundRule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OutboundRule {
    pub backend_address_pool: Option<Reference>,
}

/// The last part of a resource id.
pub fn name_of(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// Ranges as a message names them.
pub fn list(ranges: &[Ipv4Net]) -> String {
    let ranges: Vec<_> = ranges.iter().map(ToString::to_string).collect();
    ranges.join(" and ")
}
