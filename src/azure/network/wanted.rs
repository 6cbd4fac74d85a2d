//! What the operator asks for.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;

use super::cluster_ranges::ClusterRange;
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
    pub tags: BTreeMap<String, String>,
    pub cluster_ranges: Vec<ClusterRange>,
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
