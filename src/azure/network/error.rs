//! Why a network cannot be made or removed.

use ipnet::Ipv4Net;

use crate::azure::{self, ResourceId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Azure(#[from] azure::Error),
    #[error("{0} does not exist")]
    Missing(ResourceId),
    #[error("{0:?} cannot be a subnet's name")]
    BadName(String),
    #[error(
        "{0} exists and was not made by this command, so it is left alone: choose another --name"
    )]
    NotOurs(ResourceId),
    #[error("the subnet {name} already exists as {ranges}: ask for that, or choose another --name")]
    OtherRange { name: String, ranges: String },
    #[error("{range} is outside the network's address space, {space}")]
    Outside { range: Ipv4Net, space: String },
    #[error("{range} overlaps the subnet {subnet}: choose another --cidr, or leave it out")]
    Overlap { range: Ipv4Net, subnet: String },
    #[error(
        "{range} overlaps {taken}, which the cluster {cluster} uses for pods or services: choose \
         another --cidr, or leave it out"
    )]
    InCluster { range: Ipv4Net, taken: Ipv4Net, cluster: String },
    #[error(
        "there is no free /{length} in {space}: give a larger --prefix-length, or add a range to \
         the network"
    )]
    Full { length: u8, space: String },
    #[error(
        "cannot tell which subnets the nodes are in, and the security group admits only them: give \
         --node-ranges RANGE,..."
    )]
    NodesUnknown,
    #[error(
        "the nodes' range {nodes} overlaps the pod VMs' {subnet}, so the security group could not \
         tell them apart: give --node-ranges with the nodes' subnets alone"
    )]
    NodesOverlap { nodes: Ipv4Net, subnet: Ipv4Net },
    #[error(
        "{cause}\nAzure bills for what is there already: {billed}. Run this command again to go \
         on, or remove it with `peerpod-azure network teardown --vnet {network} --name {name}`"
    )]
    Unfinished { cause: Box<Error>, billed: String, network: ResourceId, name: String },
    #[error("{0}, so nothing was deleted")]
    InUse(String),
    #[error("{id} is {state}: run this command again later")]
    Unsettled { id: ResourceId, state: String },
}
