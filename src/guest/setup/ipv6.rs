//! A dual-stack pod's IPv6 addresses and routes, which the forwarder's configuration cannot hold.

use crate::pod::{Ipv6Route, PodNetwork, Step, StepName};
use crate::shell::quote;

/// `None` unless the pod is dual-stack.
pub fn step(network: &PodNetwork) -> Option<Step> {
    let ipv6 = network.ipv6.as_ref()?;
    // The CNI has given the addresses to this pod alone, and has chosen its routes.
    let addresses = ipv6.addresses.iter().map(|it| format!("address add {it} nodad noprefixroute"));
    let routes = ipv6.routes.iter().map(|Ipv6Route { destination, gateway }| match gateway {
        Some(gateway) => format!("route replace {destination} via {gateway}"),
        None => format!("route replace {destination}"),
    });
    let neighbours = ipv6.neighbours.iter();
    let neighbours = neighbours.map(|(ip, mac)| format!("neighbour replace {ip} lladdr {mac}"));
    // A link's name has no white space, so whatever else it has, it cannot begin a command.
    let lines = addresses.chain(routes).chain(neighbours);
    let batch = Vec::from_iter(lines.map(|line| format!("{line} dev {}", network.interface)));
    let script = format!("printf '%s\\n' {} | ip -n podns -batch -\n", quote(&batch.join("\n")));
    Some(Step::new(StepName::Ipv6, script))
}
