//! Whether a pod VM can reach the internet, where its container images are.
//!
//! An inline NIC gets no default outbound access, so something explicit must carry the traffic.
//! Azure prefers a default route, then a NAT gateway, then the VM's public IP, then a load
//! balancer's outbound rule.

use futures_util::future::join_all;

use super::Preflight;
use super::report::{Finding, Verdict};
use crate::azure::ResourceId;
use crate::azure::network::model::{
    LoadBalancer, NatGateway, Reference, Resource, RouteTable, Subnet, name_of,
};

pub(super) async fn check(
    preflight: &Preflight<'_>,
    subnet: &Resource<Subnet>,
    setup: &str,
) -> Finding {
    let pools = preflight.options.backend_pools.iter();
    let (route, gateway, pools) = tokio::join!(
        route(preflight, subnet),
        gateway(preflight, subnet),
        join_all(pools.map(|pool| outbound_rule(preflight, pool))),
    );
    let public_ip = preflight.options.public_ip.then(|| Finding::pass("each VM's own public IP"));
    let others = [gateway, public_ip].into_iter().chain(pools);
    let others = first_that_works(others.flatten().collect());

    let finding = match (route, others) {
        // A route that we cannot see may override outbound access, or be the only one.
        (Some(mut route), Some(other)) if route.verdict == Verdict::CouldNotCheck => {
            route.detail = format!("{}. Failing a route: {}", route.detail, other.detail);
            route
        }
        (Some(finding), _) | (None, Some(finding)) => finding,
        (None, None) => none(subnet, setup),
    };
    if finding.verdict != Verdict::Failure {
        return finding;
    }
    let detail = format!("the subnet {} has no outbound access: {}", subnet.id, finding.detail);
    let fix = finding.fix.unwrap_or_default();
    if preflight.options.require_outbound {
        Finding::failure(detail, format!("{fix}. OUTBOUND_CHECK=warn goes on regardless"))
    } else {
        Finding::warning(detail, fix)
    }
}

/// The first of `ways` that passes or, failing that, may do.
fn first_that_works(ways: Vec<Finding>) -> Option<Finding> {
    let first = |verdict| ways.iter().position(|way| way.verdict == verdict);
    let best = first(Verdict::Pass).or(first(Verdict::Warning)).or(first(Verdict::CouldNotCheck));
    let (preferred, rest) = ways.split_at(best.unwrap_or(0));
    let best = rest.first()?;
    Some(match preferred.iter().find(|way| way.verdict == Verdict::Failure) {
        Some(broken) if best.verdict == Verdict::Pass => Finding::warning(
            format!("{}, but Azure prefers a way that is broken: {}", best.detail, broken.detail),
            broken.fix.clone().unwrap_or_default(),
        ),
        _ => best.clone(),
    })
}

fn none(subnet: &Resource<Subnet>, setup: &str) -> Finding {
    Finding::failure(
        "it has no NAT gateway and no default route to a firewall, and a VM with an inline NIC \
         gets no default outbound access",
        format!(
            "make a new subnet with a NAT gateway by {setup} and a new --name, or attach a gateway \
             to this one by `az network vnet subnet update --ids {} --nat-gateway GATEWAY`",
            subnet.id
        ),
    )
}

/// `None` if the subnet's routes leave the choice to the other ways.
async fn route(preflight: &Preflight<'_>, subnet: &Resource<Subnet>) -> Option<Finding> {
    let Reference { id } = subnet.properties.route_table.as_ref()?;
    let table = match preflight.read_network::<RouteTable>(id, "routeTables").await {
        Ok(table) => table,
        Err(why) if why.is_missing() => return None,
        Err(why) => return Some(why.finding()),
    };
    let Resource { id: route_id, properties: route, .. } = table.properties.default_route()?;
    let detail =
        format!("the route table {} sends 0.0.0.0/0 to {}", table.name, route.next_hop_type);
    if route.forwards() {
        return Some(Finding::pass(detail));
    }
    route.goes_to(&["None", "VnetLocal"]).then(|| {
        Finding::failure(
            format!("{detail}, which overrides every other way"),
            format!(
                "point it at a firewall, or `az network route-table route delete --ids {route_id}`"
            ),
        )
    })
}

async fn gateway(preflight: &Preflight<'_>, subnet: &Resource<Subnet>) -> Option<Finding> {
    let Reference { id } = subnet.properties.nat_gateway.as_ref()?;
    let name = format!("the NAT gateway {}", name_of(id));
    let gateway = preflight.read_network::<NatGateway>(id, "natGateways").await;
    Some(match gateway.map(|gateway| gateway.properties) {
        Err(why) => why.or_missing(|| {
            let fix = format!(
                "attach another by `az network vnet subnet update --ids {} --nat-gateway GATEWAY`",
                subnet.id
            );
            Finding::failure(format!("{name} does not exist"), fix)
        }),
        Ok(gateway) if gateway.provisioning_state.eq_ignore_ascii_case("Updating") => {
            let fix = "none is needed, unless it stays so: a gateway carries traffic meanwhile";
            Finding::warning(format!("{name} is Updating"), fix)
        }
        Ok(gateway) if !gateway.provisioning_state.eq_ignore_ascii_case("Succeeded") => {
            Finding::failure(
                format!("{name} is {}, not Succeeded", gateway.provisioning_state),
                format!(
                    "wait for it, or have Azure try again by `az network nat gateway update --ids {id}`"
                ),
            )
        }
        Ok(gateway) if !gateway.has_address() => Finding::failure(
            format!("{name} has no public address or prefix"),
            format!("`az network nat gateway update --ids {id} --public-ip-addresses ADDRESS`"),
        ),
        Ok(_) => Finding::pass(name),
    })
}

/// `None` for a pool that only takes traffic in.
async fn outbound_rule(preflight: &Preflight<'_>, pool: &ResourceId) -> Option<Finding> {
    let balancer = match preflight.load_balancer(pool).await {
        Ok(balancer) => balancer,
        Err(why) if why.is_missing() => return None,
        Err(why) => return Some(why.finding()),
    };
    let LoadBalancer { outbound_rules, .. } = &balancer.properties;
    let rule = outbound_rules.iter().find(|rule| {
        let served = rule.properties.backend_address_pool.as_ref();
        served.is_some_and(|served| served.id.eq_ignore_ascii_case(pool.as_str()))
    })?;
    let (rule, balancer) = (&rule.name, &balancer.name);
    Some(Finding::pass(format!("the outbound rule {rule} of the load balancer {balancer}")))
}
