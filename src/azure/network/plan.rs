//! Compares the subnet that is wanted with what Azure has. It only reads.

use ipnet::Ipv4Net;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::body::{self, Placement};
use super::clusters::DEFAULTS;
use super::model::{Reference, Resource, Subnet, VirtualNetwork, list, name_of};
use super::range::{first_free, overlap};
use super::security_group::{self, Rules};
use super::{Error, Ports, Range, Wanted};
use crate::azure::{Arm, Request, ResourceId, api};

/// On all that we make. Its value is `NETWORK/SUBNET`. A subnet can have no tags.
pub(super) const TAG: &str = "peerpod-subnet";
/// Room for 1,019 pods.
const DEFAULT_PREFIX_LENGTH: u8 = 22;

pub struct Plan {
    /// In the order in which they depend on each other. The subnet is the last.
    pub steps: Vec<Step>,
    pub subnet: ResourceId,
    pub security_group: Option<ResourceId>,
    /// Why the subnet will not be behind the security group's present rules, if it will not.
    pub warning: Option<String>,
}

/// What is to become of one resource.
pub struct Step {
    pub id: ResourceId,
    /// Such as `the NAT gateway NAME`.
    pub description: String,
    pub action: Action,
    pub(super) state: String,
}

pub enum Action {
    Create(Value),
    /// It is ours, and it failed. Azure tries again when it is sent as it is.
    Retry(Value),
    /// It is ours, and lacks something.
    Update {
        body: Value,
        etag: Option<String>,
    },
    /// Azure is still at work on it.
    Wait,
    Keep,
}

/// The steps to take, or the reason to take none of them.
pub async fn plan(arm: &Arm, wanted: &Wanted) -> Result<Plan, Error> {
    let request = Request::get("get_virtual_network", &wanted.network, api::NETWORK);
    let network: Resource<VirtualNetwork> =
        (arm.find(request).await?).ok_or_else(|| Error::Missing(wanted.network.clone()))?;

    let part = Part { arm, wanted, network: &network };
    let mut steps = Vec::new();
    let outbound = match &wanted.route_table {
        Some(table) => {
            let request = Request::get("get_route_table", table, api::NETWORK);
            let found = arm.find::<IgnoredAny>(request).await?;
            found.ok_or_else(|| Error::Missing(table.clone()))?;
            table.clone()
        }
        None => {
            let address = part.step("publicIPAddresses", "public IP", body::public_ip).await?;
            let body = |placement: &Placement| body::nat_gateway(placement, &address.id);
            let gateway = part.step("natGateways", "NAT gateway", body).await?;
            let id = gateway.id.clone();
            steps.extend([address, gateway]);
            id
        }
    };

    let id = wanted.subnet()?;
    let mut subnets = network.properties.subnets.iter();
    let found = subnets.find(|subnet| subnet.name.eq_ignore_ascii_case(&wanted.name));
    let found = found.map(|subnet| &subnet.properties);
    let (range, existing): (_, Option<Value>) = match found {
        Some(subnet) => (check_existing(wanted, subnet, &outbound)?, arm.find(get(&id)).await?),
        None => (choose_range(wanted, &network.properties)?, None),
    };
    let (mut security_group, mut warning) = (None, None);
    if let Some(ports) = wanted.security_group {
        let group;
        (group, warning) = part.security_group(found, range, ports).await?;
        security_group = Some(group.id.clone());
        // First, since it is free, and a policy may refuse a subnet that names none.
        steps.insert(0, group);
    }

    let description = format!("the subnet {} ({range})", wanted.name);
    let body = body::subnet(range, &outbound, security_group.as_ref());
    let mut subnet = Step::new(id.clone(), description, existing.clone(), body);
    if let (Some(read), Some(group), None) = (&existing, &security_group, &warning)
        && found.is_some_and(|subnet| subnet.network_security_group.is_none())
    {
        // A PUT replaces the whole subnet, so all else is sent back as it is.
        let mut properties = read["properties"].as_object().cloned().unwrap_or_default();
        properties.remove("ipConfigurations");
        properties.insert("networkSecurityGroup".into(), json!({"id": group.as_str()}));
        subnet.update(read, json!({"properties": properties}));
    }
    steps.push(subnet);
    Ok(Plan { steps, subnet: id, security_group, warning })
}

/// The id of a subnet's gateway, address or security group, and the value of its [`TAG`].
pub(super) fn part_of(
    network: &ResourceId,
    subnet: &str,
    kind: &str,
) -> Result<(ResourceId, String), Error> {
    // A name may have 80 characters. Should two be cut alike, the tag tells them apart.
    let name: String = format!("{}-{subnet}", network.name()).chars().take(80).collect();
    let path = format!("{kind}/{}", name.trim_end_matches(['-', '.']));
    let id = network.parent().and_then(|group| group.join(&path).ok());
    let mark = format!("{}/{subnet}", network.name()).to_lowercase();
    Ok((id.ok_or_else(|| Error::BadName(subnet.to_owned()))?, mark))
}

pub(super) fn get(id: &ResourceId) -> Request {
    Request::get("get", id, api::NETWORK)
}

impl Plan {
    /// What costs money though the subnet that it serves is not ready.
    pub(super) fn billed_in_vain(&self) -> Vec<&str> {
        let Some((subnet, parts)) = self.steps.split_last() else { return Vec::new() };
        let is_ready = matches!(subnet.action, Action::Keep | Action::Update { .. });
        let is_billed = |step: &&Step| {
            !is_ready
                && !matches!(step.action, Action::Create(_))
                && Some(&step.id) != self.security_group.as_ref()
        };
        parts.iter().filter(is_billed).map(|step| &*step.description).collect()
    }
}

impl Step {
    /// `read` is the resource as Azure has it. One that is not ready gets its update afterwards.
    fn update(&mut self, read: &Value, body: Value) {
        if matches!(self.action, Action::Keep) {
            self.action = Action::Update { body, etag: read["etag"].as_str().map(str::to_owned) };
        }
    }

    fn new(id: ResourceId, description: String, existing: Option<Value>, body: Value) -> Self {
        let state = existing.as_ref().and_then(|it| it["properties"]["provisioningState"].as_str());
        let state = state.unwrap_or("not there").to_owned();
        let action = match existing {
            None => Action::Create(body),
            Some(_) if state.eq_ignore_ascii_case("Succeeded") => Action::Keep,
            Some(as_it_is) if state.eq_ignore_ascii_case("Failed") => Action::Retry(as_it_is),
            Some(_) => Action::Wait,
        };
        Self { id, description, action, state }
    }
}

/// Plans the resources that stand beside the network, in its group and region.
struct Part<'a> {
    arm: &'a Arm,
    wanted: &'a Wanted,
    network: &'a Resource<VirtualNetwork>,
}

impl Part<'_> {
    async fn step(
        &self,
        kind: &str,
        noun: &str,
        body: impl FnOnce(&Placement) -> Value,
    ) -> Result<Step, Error> {
        let (id, existing, placement) = self.find(kind).await?;
        let description = format!("the {noun} {}", id.name());
        Ok(Step::new(id, description, existing, body(&placement)))
    }

    /// Also says why `subnet`, if it exists, will not be behind the rules.
    async fn security_group(
        &self,
        subnet: Option<&Subnet>,
        range: Ipv4Net,
        ports: Ports,
    ) -> Result<(Step, Option<String>), Error> {
        let Self { wanted, network, .. } = self;
        let (id, existing, placement) = self.find("networkSecurityGroups").await?;
        let group = existing.clone().unwrap_or_else(|| body::security_group(&placement));
        let mut nodes = security_group::node_ranges(wanted, &network.properties);
        nodes.extend(security_group::admitted_ranges(&group));
        nodes.sort();
        nodes.dedup();
        if nodes.is_empty() {
            return Err(Error::NodesUnknown);
        }
        if let Some(&nodes) = nodes.iter().find(|&&nodes| overlap(nodes, range)) {
            return Err(Error::NodesOverlap { nodes, subnet: range });
        }
        let changed = Rules { subnet: range, nodes: &nodes, ports }.applied_to(&group);

        let Ports { forwarder, tunnel } = ports;
        let admitted = format!("TCP {forwarder} and UDP {tunnel} from {}", list(&nodes));
        let (name, is_wide) = (&wanted.name, security_group::is_wide(&group));
        let nics = subnet.map_or(0, |subnet| subnet.ip_configurations.len());
        let attached = subnet.and_then(|subnet| subnet.network_security_group.as_ref());
        // These ports and ranges may not be the ones that running pods use.
        let must_ask = nics > 0 && !wanted.may_restrict && (attached.is_none() || is_wide);
        let warning = match attached {
            _ if must_ask => Some(format!(
                "the subnet {name} has {nics} NICs, so it stays open to the whole network. If its \
                 pods need only {admitted}, run this again with --yes"
            )),
            Some(other) if !other.id.eq_ignore_ascii_case(id.as_str()) => Some(format!(
                "the subnet {name} keeps its security group {}. Have that admit only {admitted}, \
                 or set AZURE_NSG_ID={id}",
                name_of(&other.id)
            )),
            _ => None,
        };

        let description = format!("the security group {} ({admitted})", id.name());
        let mut step = Step::new(id, description, existing, changed.clone().unwrap_or_default());
        if let Some(body) = changed.filter(|_| !(must_ask && is_wide)) {
            step.update(&group, body);
        }
        Ok((step, warning))
    }

    /// The id of our resource of that kind, what Azure has there, and where a new one would go.
    async fn find(&self, kind: &str) -> Result<(ResourceId, Option<Value>, Placement<'_>), Error> {
        let Self { arm, wanted, network } = self;
        let (id, mark) = part_of(&wanted.network, &wanted.name, kind)?;
        let existing: Option<Value> = arm.find(get(&id)).await?;
        if existing.as_ref().is_some_and(|existing| existing["tags"][TAG] != mark) {
            return Err(Error::NotOurs(id));
        }
        let mut tags = json!(wanted.tags);
        tags[TAG] = mark.into();
        Ok((id, existing, Placement { location: &network.location, tags }))
    }
}

/// A subnet counts as ours if it has the NAT gateway or route table that we would give it.
fn check_existing(
    wanted: &Wanted,
    subnet: &Subnet,
    outbound: &ResourceId,
) -> Result<Ipv4Net, Error> {
    let mut links = [&subnet.nat_gateway, &subnet.route_table].into_iter().flatten();
    if !links.any(|Reference { id }| id.eq_ignore_ascii_case(outbound.as_str())) {
        return Err(Error::NotOurs(wanted.subnet()?));
    }
    let ranges = subnet.ranges.ipv4();
    let is_wanted = |range: &Ipv4Net| match wanted.range {
        Range::Any => true,
        Range::OfLength(length) => range.prefix_len() == length,
        Range::Exactly(wanted) => *range == wanted,
    };
    let found = ranges.iter().copied().find(is_wanted);
    found.ok_or_else(|| Error::OtherRange { name: wanted.name.clone(), ranges: list(&ranges) })
}

fn choose_range(wanted: &Wanted, network: &VirtualNetwork) -> Result<Ipv4Net, Error> {
    let blocks = network.address_space.ipv4();
    let space = list(&blocks);
    let ranges_of = |subnet: &Resource<Subnet>| subnet.properties.ranges.ipv4();
    let length = match wanted.range {
        Range::Any => DEFAULT_PREFIX_LENGTH,
        Range::OfLength(length) => length,
        Range::Exactly(range) if !blocks.iter().any(|block| block.contains(&range)) => {
            return Err(Error::Outside { range, space });
        }
        Range::Exactly(range) => {
            let in_the_way = |subnet: &&Resource<Subnet>| {
                ranges_of(subnet).iter().any(|&taken| overlap(taken, range))
            };
            if let Some(subnet) = network.subnets.iter().find(in_the_way) {
                return Err(Error::Overlap { range, subnet: subnet.name.clone() });
            }
            return match wanted.clusters.ranges.iter().find(|it| overlap(it.range, range)) {
                Some(it) => {
                    Err(Error::InCluster { range, taken: it.range, cluster: it.cluster.clone() })
                }
                None => Ok(range),
            };
        }
    };
    let subnets: Vec<_> = network.subnets.iter().flat_map(ranges_of).collect();
    let clusters = wanted.clusters.ranges.iter().map(|it| it.range);
    let taken: Vec<_> = subnets.iter().copied().chain(clusters).collect();
    let beside = |defaults: &[Ipv4Net]| first_free(&blocks, &[&taken, defaults].concat(), length);
    // A network may lie wholly inside a default range. No cluster has one that a subnet overlaps.
    let mut possible = DEFAULTS.to_vec();
    possible.retain(|&default| !subnets.iter().any(|&subnet| overlap(subnet, default)));
    beside(&DEFAULTS).or_else(|| beside(&possible)).ok_or(Error::Full { length, space })
}
