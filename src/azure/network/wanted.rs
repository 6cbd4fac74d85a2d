//! What the operator asks for.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;

use super::clusters::Clusters;
use super::error::Error;
use crate::azure::ResourceId;

/// The subnet that the operator wants.
pub struct Wanted {
    pub network: ResourceId,
    pub name: String,
    pub range: Range,
    /// In place of a NAT gateway.
    pub route_table: Option<ResourceId>,
    /// The ports that a security group is to admit, if one is wanted.
    pub security_group: Option<Ports>,
    /// If empty, they are worked out.
    pub node_ranges: Vec<Ipv4Net>,
    /// Whether traffic may be shut out of a subnet that has NICs in it.
    pub may_restrict: bool,
    pub tags: BTreeMap<String, String>,
    pub clusters: Clusters,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub forwarder: u16,
    pub tunnel: u16,
}

#[derive(Clone, Copy)]
pub enum Range {
    /// The first free one of the default size, or whatever the subnet has already.
    Any,
    OfLength(u8),
    Exactly(Ipv4Net),
}

impl Wanted {
    pub(super) fn subnet(&self) -> Result<ResourceId, Error> {
        let id = self.network.join(&format!("subnets/{}", self.name));
        id.map_err(|_| Error::BadName(self.name.clone()))
    }
}
