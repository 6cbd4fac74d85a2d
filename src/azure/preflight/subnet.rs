//! Whether the subnet can take a pod VM's NIC.

use futures_util::future::join_all;
use serde::de::DeserializeOwned;

use super::report::{Check, Finding};
use super::{Preflight, Unread, outbound};
use crate::azure::network::model::{LoadBalancer, Resource, Subnet, VirtualNetwork, list};
use crate::azure::{Request, ResourceId, api, same_region};

/// Azure keeps the first four addresses of each range, and the last.
const RESERVED: u64 = 5;
/// Fewer than one node's default share of pods.
const FEW: u64 = 10;

impl Preflight<'_> {
    pub(super) async fn network(&self) -> Vec<Check> {
        if let Some(failure) = self.other_subscription() {
            return vec![failure.named("subnet")];
        }
        let id = self.options.subnet.as_str();
        let network_id = self.options.subnet.parent();
        let network_id = network_id.as_ref().map_or(id, ResourceId::as_str);
        let setup = format!("`peerpod-azure network setup --vnet {network_id}`");
        let (subnet, network) = tokio::join!(
            self.read_network::<Subnet>(id, "virtualNetworks/subnets"),
            self.read_network::<VirtualNetwork>(network_id, "virtualNetworks"),
        );
        // The role Virtual Machine Contributor may read a network, subnets included, but no subnet.
        let listed = network.iter().flat_map(|n| &n.properties.subnets);
        let mut listed = listed.filter(|subnet| subnet.id.eq_ignore_ascii_case(id));
        let subnet = subnet.as_ref().or_else(|why| listed.next().ok_or(why));
        if let Ok(subnet) = subnet {
            self.azure.subnets.lock().insert(id.to_lowercase(), subnet.properties.ranges.ipv4());
        }

        let region = match &network {
            Ok(network) => self.region(network),
            Err(why) => why.or_missing(|| Finding::skipped("the virtual network does not exist")),
        };
        let [usable, room, outbound] = match subnet {
            Ok(subnet) => [
                usable(subnet, &setup),
                room(&subnet.properties, &setup),
                outbound::check(self, subnet, &setup).await,
            ],
            Err(why) => {
                let missing = || {
                    let fix = format!("correct AZURE_SUBNET_ID, or create the subnet with {setup}");
                    Finding::failure(format!("{id} does not exist"), fix)
                };
                let skipped = Finding::skipped("it needs the subnet");
                [why.or_missing(missing), skipped.clone(), skipped]
            }
        };
        let mut checks = vec![
            usable.named("subnet"),
            region.named("subnet region"),
            room.named("free addresses"),
            // Scripts know the check by this name.
            outbound.named("outbound access"),
        ];
        if let (Ok(subnet), None) = (subnet, &self.options.security_group)
            && subnet.properties.network_security_group.is_none()
        {
            let detail = format!(
                "{} has none, so any machine in the network can send to pod VMs' tunnels",
                subnet.name
            );
            let fix = format!("run {setup} again if it made the subnet, or else set AZURE_NSG_ID");
            checks.push(Finding::warning(detail, fix).named("security group"));
        }
        checks
    }

    fn other_subscription(&self) -> Option<Finding> {
        let subnets = self.options.subnet.segment("subscriptions")?;
        let ours = self.options.resource_group.segment("subscriptions")?;
        (!subnets.eq_ignore_ascii_case(ours)).then(|| {
            Finding::failure(
                format!(
                    "the subnet is in the subscription {subnets} and pod VMs are in {ours}, but a \
                     VM and its network must share one"
                ),
                format!(
                    "set AZURE_SUBSCRIPTION_ID={subnets}, with an AZURE_RESOURCE_GROUP there, or \
                     use a peered network in {ours}"
                ),
            )
        })
    }

    pub(super) fn region<P>(&self, resource: &Resource<P>) -> Finding {
        let (name, location, region) = (&resource.name, &resource.location, &self.options.region);
        if same_region(location, region) {
            return Finding::pass(format!("{name} is in {region}"));
        }
        Finding::failure(
            format!("{name} is in {location}, but AZURE_REGION is {region}"),
            format!("set AZURE_REGION={location}, or name one that is in {region}"),
        )
    }

    pub(super) async fn security_group(&self) -> Option<Check> {
        let id = self.options.security_group.as_ref()?.as_str();
        let group = self.read_network::<serde_json::Value>(id, "networkSecurityGroups");
        let finding = match group.await {
            Ok(group) => self.region(&group),
            Err(why) => why.or_missing(|| {
                Finding::failure(format!("{id} does not exist"), "correct AZURE_NSG_ID")
            }),
        };
        Some(finding.named("security group"))
    }

    pub(super) async fn pools(&self) -> Vec<Check> {
        let check = async |pool: &ResourceId| {
            let missing = || {
                Finding::failure(
                    format!("{pool} does not exist"),
                    "correct AZURE_LB_BACKEND_POOL_IDS",
                )
            };
            let finding = match self.load_balancer(pool).await {
                Ok(balancer) => {
                    let mut pools = balancer.properties.backend_address_pools.iter();
                    match pools.any(|known| known.id.eq_ignore_ascii_case(pool.as_str())) {
                        true => self.region(&balancer),
                        false => missing(),
                    }
                }
                Err(why) => why.or_missing(missing),
            };
            finding.named(format!("pool {}", pool.name()))
        };
        join_all(self.options.backend_pools.iter().map(check)).await
    }

    pub(super) async fn load_balancer(
        &self,
        pool: &ResourceId,
    ) -> Result<Resource<LoadBalancer>, Unread> {
        let id = pool.parent().unwrap_or(pool.clone());
        self.read_network(id.as_str(), "loadBalancers").await
    }

    /// Reads a resource of Microsoft.Network's, of that `kind`.
    pub(super) async fn read_network<P: DeserializeOwned + Default>(
        &self,
        id: &str,
        kind: &str,
    ) -> Result<Resource<P>, Unread> {
        let request = Request::get("get_network_resource", id, api::NETWORK);
        self.read(request, &format!("Microsoft.Network/{kind}")).await
    }

    pub(super) fn public_ip(&self) -> Option<Check> {
        let warning = Finding::warning(
            "USE_PUBLIC_IP is for development: it exposes each pod VM to the internet, though a \
             Standard address admits nothing without an NSG rule",
            "unset it in production. For a node outside the virtual network, allow the forwarder's \
             and the tunnel's ports from that node alone in the group that AZURE_NSG_ID names",
        );
        self.options.public_ip.then(|| warning.named("public IP"))
    }
}

fn usable(subnet: &Resource<Subnet>, setup: &str) -> Finding {
    let name = &subnet.name;
    let ranges = subnet.properties.ranges.ipv4();
    let fix = format!("give pod VMs a subnet of their own with {setup} and a new --name");
    match subnet.properties.delegations.first() {
        Some(delegation) => {
            let service = &delegation.properties.service_name;
            Finding::failure(format!("{name} is delegated to {service}"), fix)
        }
        None if ranges.is_empty() => Finding::failure(format!("{name} has no IPv4 range"), fix),
        None => Finding::pass(format!("{name} is {}, and not delegated", list(&ranges))),
    }
}

fn room(subnet: &Subnet, setup: &str) -> Finding {
    let ranges = subnet.ranges.ipv4();
    let sizes = ranges.iter().map(|range| 1_u64 << (32 - range.prefix_len()));
    let total: u64 = sizes.map(|size| size.saturating_sub(RESERVED)).sum();
    let free = total.saturating_sub(subnet.ip_configurations.len() as u64);
    let detail = format!("{free} of {total} are free");
    let fix = format!("each pod takes one; make a larger subnet with {setup} and a new --name");
    match free {
        // Our own pods may be what fills it, and they need the daemon.
        0 => Finding::failure(detail, fix).survivable(),
        1..FEW => Finding::warning(detail, fix),
        _ => Finding::pass(detail),
    }
}
