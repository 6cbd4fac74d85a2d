//! The requests that make a subnet, its outbound access and its security group.

use azure_mgmt_network::package_2024_03::models::{
    IpAllocationMethod, IpVersion, NatGateway, NatGatewayPropertiesFormat, NatGatewaySku,
    PublicIpAddress, PublicIpAddressPropertiesFormat, PublicIpAddressSku, Resource, RouteTable,
    SubResource, Subnet, SubnetPropertiesFormat, nat_gateway_sku, public_ip_address_sku,
};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::azure::ResourceId;

/// Where a resource goes, and the tags that say it is ours.
pub struct Placement<'a> {
    pub location: &'a str,
    pub tags: Value,
}

impl Placement<'_> {
    fn resource(&self) -> Resource {
        Resource {
            location: Some(self.location.to_owned()),
            tags: Some(self.tags.clone()),
            ..Resource::default()
        }
    }
}

pub fn public_ip(placement: &Placement) -> Value {
    json!(PublicIpAddress {
        resource: placement.resource(),
        sku: Some(PublicIpAddressSku {
            name: Some(public_ip_address_sku::Name::Standard),
            tier: None,
        }),
        properties: Some(Box::new(PublicIpAddressPropertiesFormat {
            public_ip_allocation_method: Some(IpAllocationMethod::Static),
            public_ip_address_version: Some(IpVersion::IPv4),
            ..PublicIpAddressPropertiesFormat::default()
        })),
        ..PublicIpAddress::default()
    })
}

pub fn nat_gateway(placement: &Placement, address: &ResourceId) -> Value {
    json!(NatGateway {
        resource: placement.resource(),
        sku: Some(NatGatewaySku { name: Some(nat_gateway_sku::Name::Standard) }),
        properties: Some(NatGatewayPropertiesFormat {
            public_ip_addresses: vec![reference(address)],
            ..NatGatewayPropertiesFormat::default()
        }),
        ..NatGateway::default()
    })
}

/// `outbound` is a NAT gateway or a route table.
pub fn subnet(range: Ipv4Net, outbound: &ResourceId, group: Option<&ResourceId>) -> Value {
    let is_gateway = outbound.is_a("Microsoft.Network/natGateways");
    let route_table = RouteTable {
        resource: Resource { id: Some(outbound.to_string()), ..Resource::default() },
        ..RouteTable::default()
    };
    let mut subnet = json!(Subnet {
        properties: Some(SubnetPropertiesFormat {
            address_prefix: Some(range.to_string()),
            nat_gateway: is_gateway.then(|| reference(outbound)),
            route_table: (!is_gateway).then_some(route_table),
            default_outbound_access: Some(false),
            ..SubnetPropertiesFormat::default()
        }),
        ..Subnet::default()
    });
    if let Some(group) = group {
        subnet["properties"]["networkSecurityGroup"] = json!(reference(group));
    }
    subnet
}

/// It has no rules yet.
pub fn security_group(placement: &Placement) -> Value {
    json!(placement.resource())
}

fn reference(id: &ResourceId) -> SubResource {
    SubResource { id: Some(id.to_string()) }
}
