//! What only the clusters in a network can tell of it: their ranges, and where their nodes are.

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::Value;

use super::model::Resource;
use crate::azure::{Arm, Error, Request, ResourceId, api};

/// What a cluster has for services and for pods unless it was told otherwise.
pub(super) const DEFAULTS: [Ipv4Net; 2] = [
    Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 0, 0, 0), 16),
    Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 244, 0, 0), 16),
];

#[derive(Default)]
pub struct Clusters {
    /// For pods and services. They are no subnets.
    pub ranges: Vec<ClusterRange>,
    /// The names of those that node pools name.
    pub node_subnets: Vec<String>,
}

pub struct ClusterRange {
    pub cluster: String,
    pub range: Ipv4Net,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cluster {
    node_resource_group: Option<String>,
    agent_pool_profiles: Option<Vec<Pool>>,
    network_profile: Value,
}

#[derive(Deserialize)]
struct Pool {
    #[serde(rename = "vnetSubnetID")]
    subnet: Option<String>,
}

impl Cluster {
    /// A network that AKS made is in the node resource group. Any other is named by a pool.
    fn is_in(&self, network: &ResourceId) -> bool {
        let groups = self.node_resource_group.as_ref().zip(network.segment("resourceGroups"));
        groups.is_some_and(|(its, networks)| its.eq_ignore_ascii_case(networks))
            || self.subnets_in(network).next().is_some()
    }

    fn subnets_in(&self, network: &ResourceId) -> impl Iterator<Item = ResourceId> {
        let subnets = self.agent_pool_profiles.iter().flatten().flat_map(|pool| &pool.subnet);
        let subnets = subnets.filter_map(|id| id.parse::<ResourceId>().ok());
        subnets.filter(|subnet| subnet.is_within(network.as_str()))
    }

    fn ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        let member = |name| &self.network_profile[name];
        let lists = ["serviceCidrs", "podCidrs"].map(|name| member(name).as_array());
        let all =
            lists.into_iter().flatten().flatten().chain(["serviceCidr", "podCidr"].map(member));
        all.filter_map(|range| range.as_str()?.parse().ok())
    }
}

/// Every cluster in `network` that the login may read.
pub async fn clusters(arm: &Arm, network: &ResourceId) -> Result<Clusters, Error> {
    let subscription = network.segment("subscriptions").unwrap_or_default();
    let path = format!(
        "/subscriptions/{subscription}/providers/Microsoft.ContainerService/managedClusters"
    );
    let clusters: Vec<Resource<Cluster>> =
        arm.list(Request::get("list_clusters", path, api::CLUSTERS)).await?;
    let ours = clusters.iter().filter(|cluster| cluster.properties.is_in(network));
    let ranges = ours.flat_map(|Resource { name, properties, .. }| {
        properties.ranges().map(|range| ClusterRange { cluster: name.clone(), range })
    });
    let subnets = clusters.iter().flat_map(|cluster| cluster.properties.subnets_in(network));
    let node_subnets = subnets.map(|subnet| subnet.name().to_owned()).collect();
    Ok(Clusters { ranges: ranges.collect(), node_subnets })
}
