//! Inline NICs and their public IPs, and the addresses that they hold.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::document::{items, referenced};
use super::faults::Failure;
use super::id::Id;
use super::names::{NODE_ADDRESSES, PUBLIC_RANGE, REGION, SUBSCRIPTION, is_our_region};
use super::network::prefix;
use super::operations::Kind;
use super::state::State;
use super::wire::{Refusal, require};

/// An inline NIC as the request describes it, with the names that Azure has chosen.
#[derive(Clone)]
pub struct NicPlan {
    pub id: Id,
    pub ip_configuration: String,
    pub subnet: Id,
    pub security_group: Option<Id>,
    pub pools: Vec<Id>,
    pub delete: bool,
    pub public_ip: Option<PublicIpPlan>,
}

#[derive(Clone)]
pub struct PublicIpPlan {
    pub id: Id,
    pub sku: Option<String>,
    pub allocation: Option<String>,
    pub delete: bool,
}

pub struct Nic {
    id: Id,
    pub ip_configuration: Id,
    pub subnet: Id,
    pub address: Ipv4Addr,
    pub public_ip: Option<Id>,
    security_group: Option<Id>,
    pub pools: Vec<Id>,
    /// False while it is being made, when its id is known and a read gets 404.
    pub readable: bool,
    pub vm: Option<Id>,
    pub reserved_until: f64,
}

pub struct PublicIp {
    plan: PublicIpPlan,
    pub address: Ipv4Addr,
    pub readable: bool,
    ip_configuration: Option<Id>,
}

fn reference(id: Option<&Id>) -> Value {
    json!(id.map(|id| json!({ "id": id })))
}

impl Nic {
    /// It has no tags, whatever its VM has, and does not give the public address.
    pub fn document(&self) -> Value {
        let pools: Vec<_> = self.pools.iter().map(Some).map(reference).collect();
        json!({
            "id": self.id,
            "name": self.id.name(),
            "type": "Microsoft.Network/networkInterfaces",
            "location": REGION,
            "properties": {
                "provisioningState": "Succeeded",
                "primary": true,
                "virtualMachine": reference(self.vm.as_ref()),
                "networkSecurityGroup": reference(self.security_group.as_ref()),
                "ipConfigurations": [{
                    "id": self.ip_configuration,
                    "name": self.ip_configuration.name(),
                    "type": "Microsoft.Network/networkInterfaces/ipConfigurations",
                    "properties": {
                        "provisioningState": "Succeeded",
                        "primary": true,
                        "privateIPAddress": self.address,
                        "privateIPAddressVersion": "IPv4",
                        "privateIPAllocationMethod": "Dynamic",
                        "subnet": { "id": self.subnet },
                        "publicIPAddress": reference(self.public_ip.as_ref()),
                        "loadBalancerBackendAddressPools": (!pools.is_empty()).then_some(pools),
                    },
                }],
            },
        })
    }
}

impl PublicIp {
    pub fn document(&self) -> Value {
        let PublicIpPlan { id, sku, allocation, .. } = &self.plan;
        json!({
            "id": id,
            "name": id.name(),
            "type": "Microsoft.Network/publicIPAddresses",
            "location": REGION,
            "sku": { "name": sku.as_deref().unwrap_or("Basic"), "tier": "Regional" },
            "properties": {
                "provisioningState": "Succeeded",
                "ipAddress": self.address,
                "publicIPAddressVersion": "IPv4",
                "publicIPAllocationMethod": allocation.as_deref().unwrap_or("Dynamic"),
                "ipConfiguration": reference(self.ip_configuration.as_ref()),
            },
        })
    }
}

impl State {
    /// Checks the NIC as Network would, and finds its private and public addresses.
    pub fn check_nic(&self, plan: &NicPlan) -> Result<(Ipv4Addr, Option<Ipv4Addr>), Refusal> {
        let refuse = |code, message: &str| {
            Refusal::new(400, code, format!("Subnet {} {message}.", plan.subnet))
        };
        let subscription = plan.subnet.as_str().split('/').nth(2).unwrap_or_default();
        require(subscription.eq_ignore_ascii_case(SUBSCRIPTION), || {
            refuse("InvalidResourceReference", "is in another subscription than the NIC")
        })?;
        let subnet = self.linked(&plan.subnet, "subnets")?;
        let network = self.linked(&plan.subnet.parent(), "virtualNetworks")?;
        require(network["location"].as_str().is_some_and(is_our_region), || {
            Refusal::bad_reference(plan.subnet.as_str())
        })?;
        require(items(&subnet["properties"]["delegations"]).next().is_none(), || {
            refuse("SubnetWithExternalResourcesCannotBeUsedByOtherResources", "is delegated")
        })?;
        if let Some(group) = &plan.security_group {
            self.linked(group, "networkSecurityGroups")?;
        }
        for pool in &plan.pools {
            self.linked(pool, "backendAddressPools")?;
        }
        let mut public = None;
        if let Some(ip) = &plan.public_ip {
            let standard = self.check_public_ip_sku(ip.sku.as_deref(), ip.allocation.as_deref())?;
            require(standard || referenced(&subnet["properties"]["natGateway"]).is_none(), || {
                refuse(
                    "SubnetWithNatGatewayAndBasicSkuResourceNotAllowed",
                    "has a NAT gateway, and cannot hold a Basic public IP",
                )
            })?;
            public = Some(self.free_public_address()?);
        }

        // The lowest free address, so that a new VM gets the address of the last one to go.
        // Azure keeps the first four and the last.
        let taken: BTreeSet<_> = self.nics.values().map(|nic| nic.address).collect();
        let mut hosts = prefix(subnet).into_iter().flat_map(|range| range.hosts().skip(3));
        let private = hosts.find(|host| !taken.contains(host) && !NODE_ADDRESSES.contains(host));
        let private = private.ok_or_else(|| refuse("SubnetIsFull", "has no free address"))?;
        Ok((private, public))
    }

    /// A Standard public IP is closed unless a security group opens it. Any on the NIC counts here.
    pub fn admits_the_internet(&self, plan: &NicPlan) -> bool {
        plan.public_ip.as_ref().is_some_and(|ip| ip.sku.is_none()) || plan.security_group.is_some()
    }

    /// Returns whether the address is better than Basic.
    pub fn check_public_ip_sku(
        &self,
        sku: Option<&str>,
        allocation: Option<&str>,
    ) -> Result<bool, Refusal> {
        let standard = sku.is_some_and(|sku| sku.starts_with("Standard"));
        require(!standard || allocation == Some("Static"), || {
            let message = "A Standard public IP must have the allocation method Static.";
            Refusal::new(400, "StandardSkuPublicIPAddressesMustBeStatic", message)
        })?;
        require(standard || !self.scenario.quirks.refuses_basic_public_ips, || {
            let message = "Cannot create more than 0 IPv4 Basic SKU public IP addresses.";
            Refusal::new(400, "IPv4BasicSkuPublicIpCountLimitReached", message)
        })?;
        Ok(standard)
    }

    pub fn free_public_address(&self) -> Result<Ipv4Addr, Refusal> {
        let stored = self
            .store
            .all()
            .filter_map(|(_, ip)| ip["properties"]["ipAddress"].as_str()?.parse().ok());
        let taken: BTreeSet<_> =
            self.public_ips.values().map(|ip| ip.address).chain(stored).collect();
        let free = PUBLIC_RANGE.hosts().skip(1).find(|host| !taken.contains(host));
        free.ok_or_else(|| {
            let message = "Cannot create more public IP addresses for this subscription.";
            Refusal::new(400, "PublicIPCountLimitReached", message)
        })
    }

    /// Takes the addresses at once. Nobody can read them until [`Self::reveal_nic`].
    pub fn create_nic(&mut self, plan: &NicPlan, vm: &Id, addresses: (Ipv4Addr, Option<Ipv4Addr>)) {
        let ip_configuration = plan.id.join(&format!("ipConfigurations/{}", plan.ip_configuration));
        if let (Some(plan), Some(address)) = (&plan.public_ip, addresses.1) {
            let ip = PublicIp {
                plan: plan.clone(),
                address,
                readable: false,
                ip_configuration: Some(ip_configuration.clone()),
            };
            self.public_ips.insert(plan.id.clone(), ip);
        }
        let nic = Nic {
            id: plan.id.clone(),
            ip_configuration,
            subnet: plan.subnet.clone(),
            address: addresses.0,
            public_ip: plan.public_ip.as_ref().map(|ip| ip.id.clone()),
            security_group: plan.security_group.clone(),
            pools: plan.pools.clone(),
            readable: false,
            vm: Some(vm.clone()),
            reserved_until: 0.0,
        };
        self.nics.insert(plan.id.clone(), nic);
    }

    pub fn reveal_nic(&mut self, id: &Id) {
        let Some(nic) = self.nics.get_mut(id) else {
            return;
        };
        nic.readable = true;
        if let Some(ip) = nic.public_ip.as_ref().and_then(|ip| self.public_ips.get_mut(ip)) {
            ip.readable = true;
        }
    }

    /// The NIC's private and public addresses.
    pub fn addresses(&self, nic: &Id) -> Option<(Ipv4Addr, Option<Ipv4Addr>)> {
        let nic = self.nics.get(nic)?;
        let public = nic.public_ip.as_ref().and_then(|ip| self.public_ips.get(ip));
        Some((nic.address, public.map(|ip| ip.address)))
    }

    /// Its public IP stays, unattached.
    pub fn remove_nic(&mut self, id: &Id) {
        let ip = self.nics.remove(id).and_then(|nic| nic.public_ip);
        if let Some(ip) = ip.and_then(|ip| self.public_ips.get_mut(&ip)) {
            ip.ip_configuration = None;
        }
    }

    /// Returns the operation.
    pub fn delete_nic(&mut self, id: &Id, failure: Option<Failure>) -> Result<String, Refusal> {
        if let Some(nic) = self.nics.get(id) {
            if let Some(vm) = &nic.vm {
                let message = format!("Network interface {id} is used by existing resource {vm}.");
                return Err(Refusal::new(400, "NicInUse", message));
            }
            require(self.now() >= nic.reserved_until, || {
                let message = format!("Nic {id} is reserved for another VM for 180 seconds.");
                Refusal::new(400, "NicReservedForAnotherVm", message)
            })?;
        }
        let id = id.clone();
        Ok(self.briefly(Kind::Network, failure, move |state| state.remove_nic(&id)))
    }

    /// Returns the operation.
    pub fn delete_public_ip(
        &mut self,
        id: &Id,
        failure: Option<Failure>,
    ) -> Result<String, Refusal> {
        if let Some(user) = self.public_ips.get(id).and_then(|ip| ip.ip_configuration.as_ref()) {
            let message = format!("Public IP address {id} is still allocated to {user}.");
            return Err(Refusal::new(400, "PublicIPAddressCannotBeDeleted", message));
        }
        let id = id.clone();
        Ok(self.briefly(Kind::Network, failure, move |state| {
            state.public_ips.remove(&id);
        }))
    }
}
