//! Virtual networks, subnets, NAT gateways and their addresses: what can be read, and what a PUT may say.

use std::collections::HashSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::document::{items, merge, referenced};
use super::faults::Failure;
use super::id::Id;
use super::operations::Kind;
use super::state::State;
use super::wire::{Answer, Refusal, Reply, Request, require};
use super::{rules, sizes};

/// A subnet's IPv4 range, from either member that can hold it.
pub fn prefix(subnet: &Value) -> Option<Ipv4Net> {
    let properties = &subnet["properties"];
    let mut prefixes =
        [&properties["addressPrefix"]].into_iter().chain(items(&properties["addressPrefixes"]));
    prefixes.find_map(|prefix| prefix.as_str()?.parse().ok())
}

impl State {
    /// Adds what Network works out when it is asked: a network's subnets, and who uses a subnet.
    pub fn add_network_members(&self, id: &Id, document: &mut Value) {
        if id.is_a("virtualNetworks") {
            let subnets = self.store.list(id.join("subnets"));
            let subnets: Vec<_> = subnets.filter_map(|(id, _)| self.document(id)).collect();
            merge(document, json!({ "properties": { "subnets": subnets } }));
        } else if id.is_a("subnets") {
            let users = self.nics.values().filter(|nic| nic.subnet == *id);
            let users: Vec<_> =
                users.map(|nic| json!({ "id": nic.ip_configuration.shouted() })).collect();
            if !users.is_empty() {
                merge(document, json!({ "properties": { "ipConfigurations": users } }));
            }
        }
    }

    pub fn network_usages(&self, network: &Id) -> Answer {
        self.store.get(network).ok_or_else(|| Refusal::no_resource(network.as_str()))?;
        let usage = |(id, subnet): (&Id, &Value)| {
            let addresses = prefix(subnet).map_or(0, |prefix| 1_u64 << (32 - prefix.prefix_len()));
            json!({
                "id": id,
                "name": { "value": "SubnetSpace", "localizedValue": "Subnet size and usage" },
                "limit": addresses.saturating_sub(5),
                "currentValue": self.nics.values().filter(|nic| nic.subnet == *id).count(),
                "unit": "Count",
            })
        };
        let usages: Vec<_> = self.store.list(network.join("subnets")).map(usage).collect();
        Ok(Reply::json(200, &json!({ "value": usages })))
    }

    pub fn put_network_resource(
        &mut self,
        request: &Request,
        id: &Id,
        failure: Option<Failure>,
    ) -> Answer {
        let exists = self.store.get(id).is_some();
        require(!exists || request.header("if-none-match") != Some("*"), Refusal::exists)?;
        let mut document = Value::Object(request.json()?);
        rules::network_name(id.name())?;
        if !id.is_a("subnets") {
            sizes::check_location(document["location"].as_str().unwrap_or_default())?;
            self.check_policy(id, |name| document["tags"][name].is_string())?;
        }
        let derived = if id.is_a("subnets") {
            self.check_subnet_policy(id, &document)?;
            self.check_subnet(id, &document)?
        } else if id.is_a("natGateways") {
            self.check_gateway(id, &document)?
        } else if id.is_a("publicIPAddresses") {
            self.check_public_ip(id, &document)?
        } else if id.is_a("networkSecurityGroups") {
            check_security_rules(&document)?
        } else {
            return Err(request.unsupported());
        };
        let state =
            |id: &Id, state| json!({ "id": id, "properties": { "provisioningState": state } });
        merge(&mut document, json!({ "properties": derived }));
        merge(&mut document, state(id, "Updating"));

        if exists && !self.store.created.contains(id) {
            self.violations
                .push(format!("{id} was overwritten by a client that did not create it"));
        }
        self.store.remove(id);
        self.store.merge(document);
        self.store.created.insert(id.clone());
        let operation = self.begin(Kind::Network);
        let reply = Reply::json(if exists { 200 } else { 201 }, &json!(self.document(id)));
        let reply = self.announce(reply, request, &operation);
        let ended = state(id, if failure.is_some() { "Failed" } else { "Succeeded" });
        self.after(self.scenario.timing.network, move |state| {
            state.store.merge(ended);
            state.end(&operation, failure);
        });
        Ok(reply)
    }

    /// Returns the operation. Network refuses to delete what something else refers to.
    pub fn delete_network_resource(
        &mut self,
        id: &Id,
        failure: Option<Failure>,
    ) -> Result<String, Refusal> {
        let refers = |document: &Value| {
            let members = document["properties"].as_object().into_iter().flat_map(|it| it.values());
            let mut links = members.flat_map(|member| items(member).chain([member]));
            links.any(|link| referenced(link).as_ref() == Some(id))
        };
        let is_used = self.nics.values().any(|nic| nic.subnet == *id)
            || self.store.all().any(|(_, document)| refers(document));
        require(!is_used, || {
            let code = if id.is_a("subnets") { "InUseSubnetCannotBeDeleted" } else { "InUse" };
            Refusal::new(400, code, format!("{id} is in use and cannot be deleted."))
        })?;
        let (operation, id) = (self.begin(Kind::Network), id.clone());
        let ending = operation.clone();
        self.after(self.scenario.timing.network, move |state| {
            if failure.is_none() {
                state.store.remove(&id);
            }
            state.end(&ending, failure);
        });
        Ok(operation)
    }

    /// A resource that a PUT refers to, which must be of that kind and ready.
    pub fn linked(&self, id: &Id, kind: &str) -> Result<&Value, Refusal> {
        let document = self.store.get(id).filter(|_| id.is_a(kind));
        let document = document.ok_or_else(|| Refusal::bad_reference(id.as_str()))?;
        require(document["properties"]["provisioningState"] == "Succeeded", || {
            Refusal::busy("ReferencedResourceNotProvisioned")
        })?;
        Ok(document)
    }

    // Each of these checks returns the properties that Network adds to the resource.

    fn check_subnet(&self, id: &Id, subnet: &Value) -> Result<Value, Refusal> {
        let refuse =
            |code, message: &str| Refusal::new(400, code, format!("Subnet {id} {message}."));
        let network = self.store.get(&id.parent());
        let network = network.ok_or_else(|| Refusal::no_resource(id.parent().as_str()))?;
        let range = prefix(subnet)
            .filter(|range| *range == range.trunc() && range.prefix_len() <= 29)
            .ok_or_else(|| refuse("InvalidCIDRNotation", "has no valid address prefix"))?;
        let mut spaces = items(&network["properties"]["addressSpace"]["addressPrefixes"])
            .filter_map(|space| space.as_str()?.parse::<Ipv4Net>().ok());
        require(spaces.any(|space| space.contains(&range)), || {
            refuse("NetcfgSubnetRangeOutsideVnet", "is outside the virtual network's address space")
        })?;
        for (other, document) in self.store.list(id.collection()) {
            require(document["properties"]["provisioningState"] != "Updating", || {
                let message = "Another operation on this or a dependent resource is in progress.";
                Refusal::new(409, "AnotherOperationInProgress", message)
            })?;
            let overlaps =
                prefix(document).is_some_and(|p| p.contains(&range) || range.contains(&p));
            require(other == id || !overlaps, || {
                refuse("NetcfgSubnetRangesOverlap", &format!("overlaps {}", other.name()))
            })?;
        }
        for member in ["natGateway", "routeTable", "networkSecurityGroup"] {
            if let Some(linked) = referenced(&subnet["properties"][member]) {
                self.permit_link(&format!("Microsoft.Network/{member}s/join/action"), &linked)?;
                self.linked(&linked, &format!("{member}s"))?;
            }
        }
        Ok(json!({ "delegations": [] }))
    }

    fn check_gateway(&self, id: &Id, gateway: &Value) -> Result<Value, Refusal> {
        let sku = &gateway["sku"]["name"];
        require(sku == "Standard" || sku == "StandardV2", || {
            Refusal::invalid("sku", "A NAT gateway needs the SKU Standard or StandardV2.")
        })?;
        let addresses = |gateway| items(gateway).filter_map(referenced);
        for address in addresses(&gateway["properties"]["publicIpAddresses"]) {
            require(self.linked(&address, "publicIPAddresses")?["sku"]["name"] == *sku, || {
                let message = format!("{address} and the NAT gateway have different SKUs.");
                Refusal::new(400, "NatGatewaySkuAndPublicIpSkuMismatch", message)
            })?;
            let taken = self.store.all().any(|(other, document)| {
                other != id
                    && addresses(&document["properties"]["publicIpAddresses"]).any(|a| a == address)
            });
            require(!taken, || {
                let message = format!("{address} is in use by another NAT gateway.");
                Refusal::new(400, "PublicIPAddressInUse", message)
            })?;
        }
        Ok(json!({}))
    }

    fn check_public_ip(&self, id: &Id, ip: &Value) -> Result<Value, Refusal> {
        let allocation = ip["properties"]["publicIPAllocationMethod"].as_str();
        self.check_public_ip_sku(ip["sku"]["name"].as_str(), allocation)?;
        let address = match self.store.get(id) {
            Some(known) => known["properties"]["ipAddress"].clone(),
            None => json!(self.free_public_address()?),
        };
        Ok(json!({ "ipAddress": address }))
    }
}

fn check_security_rules(group: &Value) -> Result<Value, Refusal> {
    let mut taken = HashSet::new();
    for rule in items(&group["properties"]["securityRules"]) {
        let rule = &rule["properties"];
        let priority = rule["priority"].as_u64().filter(|priority| (100..=4096).contains(priority));
        require(
            priority.is_some() && taken.insert((priority, rule["direction"].as_str())),
            || {
                let message =
                    "Each rule of a direction needs a priority of its own, from 100 to 4096.";
                Refusal::new(400, "SecurityRuleConflict", message)
            },
        )?;
    }
    Ok(json!({}))
}
