//! Removes what `network setup` made. The tag proves that of all but the subnet, which cannot have one.

use serde_json::Value;

use super::model::{Resource, Subnet, VirtualNetwork};
use super::plan::{TAG, get, part_of};
use super::{Error, MOST_POLLS, POLL_INTERVAL};
use crate::azure::{Arm, Request, ResourceId, api};
use crate::clock;

#[derive(Default)]
pub struct Teardown {
    /// With their descriptions, in the order in which they can go.
    pub ours: Vec<(String, ResourceId)>,
    /// What is there and is not provably ours.
    pub left: Vec<ResourceId>,
    /// Our security group, if a subnet that stays is behind it, and that subnet's name.
    pub needed: Option<(ResourceId, String)>,
    /// Its gateway can outlive it, so that is no error.
    pub network_is_missing: bool,
}

impl Teardown {
    /// It only reads.
    pub async fn plan(arm: &Arm, network: &ResourceId, name: &str) -> Result<Self, Error> {
        let found: Option<Resource<VirtualNetwork>> = arm.find(get(network)).await?;
        let mut plan = Self { network_is_missing: found.is_none(), ..Self::default() };
        let subnets = found.map(|network| network.properties.subnets).unwrap_or_default();
        for (kind, noun) in [
            ("natGateways", "NAT gateway"),
            ("publicIPAddresses", "public IP"),
            ("networkSecurityGroups", "security group"),
        ] {
            let (id, mark) = part_of(network, name, kind)?;
            match arm.find::<Value>(get(&id)).await? {
                Some(it) if it["tags"][TAG] == mark => {
                    plan.ours.push((format!("the {noun} {}", id.name()), id));
                }
                Some(_) => plan.left.push(id),
                None => {}
            }
        }

        let has_our_gateway = |subnet: &Resource<Subnet>| {
            let gateway = subnet.properties.nat_gateway.as_ref().and_then(|it| it.id.parse().ok());
            plan.ours.iter().any(|(_, id)| Some(id) == gateway.as_ref())
        };
        let (named, others): (Vec<_>, Vec<_>) =
            subnets.iter().partition(|subnet| subnet.name.eq_ignore_ascii_case(name));
        if let Some(other) = others.into_iter().find(|subnet| has_our_gateway(subnet)) {
            return Err(Error::InUse(format!(
                "the subnet {} uses the NAT gateway too",
                other.name
            )));
        }
        let staying = Vec::from_iter(subnets.iter().filter(|subnet| !has_our_gateway(subnet)));
        if let Some(subnet) = named.first() {
            let id = network.join(&format!("subnets/{name}"));
            let id = id.map_err(|_| Error::BadName(name.to_owned()))?;
            let users = subnet.properties.ip_configurations.len();
            if users > 0 {
                let fix = "`peerpod-azure vm delete --all` deletes the pod VMs'";
                return Err(Error::InUse(format!("the subnet {name} has {users} NICs ({fix})")));
            }
            match has_our_gateway(subnet) {
                true => plan.ours.insert(0, (format!("the subnet {name}"), id)),
                false => plan.left.push(id),
            }
        }
        for subnet in staying {
            let group = subnet.properties.network_security_group.as_ref();
            let group = group.and_then(|it| it.id.parse::<ResourceId>().ok());
            if let Some(at) = plan.ours.iter().position(|(_, id)| Some(id) == group.as_ref()) {
                plan.needed = Some((plan.ours.remove(at).1, subnet.name.clone()));
            }
        }
        Ok(plan)
    }
}

/// Deletes one resource, and waits until it is gone.
pub async fn remove(arm: &Arm, id: &ResourceId) -> Result<(), Error> {
    let answer = arm.send(Request::delete("delete", id, api::NETWORK)).await?;
    if let Some(operation) = answer.operation() {
        // An operation that cannot be read is no failure: the resource itself is read next.
        arm.follow(&operation, POLL_INTERVAL).await.unwrap_or(Ok(()))?;
    }
    for _ in 0..MOST_POLLS {
        if arm.find::<Value>(get(id)).await?.is_none() {
            return Ok(());
        }
        clock::sleep(POLL_INTERVAL).await;
    }
    Err(Error::Unsettled { id: id.clone(), state: "still there".to_owned() })
}
