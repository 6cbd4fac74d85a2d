//! A warm VM's placeholder network, and the step that puts a pod's network in its place.
//!
//! The script repeats what the image does at boot: the forwarder's set-up of the namespace `podns`,
//! and `setup-nat-for-imds.sh`. `e2e/compat/guest.py` compares the results.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::pod::{Mac, PodNetwork, Route, Step, StepName};

const LINK: &str = "eth0";
/// From the range that is reserved for documentation.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
/// The forwarder gives no link more.
const MAX_MTU: u32 = 1450;

/// The network of a VM that has no pod. The image waits for a default route before it sets up the
/// route to the metadata service.
pub fn placeholder_network(node_address: Ipv4Net, tunnel_port: u16) -> PodNetwork {
    PodNetwork {
        interface: LINK.to_owned(),
        address: ADDRESS.into(),
        mac: Mac([0x02, 0, 192, 0, 2, 2]),
        mtu: MAX_MTU,
        routes: vec![
            Route { destination: GATEWAY.into(), gateway: None },
            Route { destination: Ipv4Net::default(), gateway: Some(GATEWAY) },
        ],
        neighbours: Vec::new(),
        ipv6: None,
        other_node_address: None,
        node_address,
        tunnel_port,
    }
}

/// `None` for a network that only a cold start can give.
pub fn step(network: &PodNetwork) -> Option<Step> {
    // All else in the script is numbers. This name could end a quotation, or begin a comment.
    let name = &network.interface;
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let has_metadata_route = network.routes.iter().any(|it| it.destination == METADATA.into());
    if !is_plain || has_metadata_route {
        return None;
    }
    Some(Step::new(StepName::Network, pod_network(network) + &metadata_route(network)))
}

fn pod_network(network: &PodNetwork) -> String {
    let PodNetwork { interface: name, address, mac, .. } = network;
    let mtu = network.mtu.min(MAX_MTU);
    let mut lines = vec![
        // This also removes the link's routes, its neighbours and its IPv6 address.
        format!("link set dev {LINK} down"),
        format!("address del {ADDRESS}/32 dev {LINK}"),
        format!("link set dev {LINK} name {name} address {mac} mtu {mtu}"),
        format!("address add {address} broadcast + dev {name}"),
        format!("link set dev {name} up"),
    ];
    if address.prefix_len() < 32 {
        lines.push(format!("route del {} dev {name}", address.trunc()));
    }
    let mut routes = network.routes.clone();
    routes.sort_by_key(|route| route.gateway.is_some());
    for Route { destination, gateway } in routes {
        let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        lines.push(format!("route add {destination}{via} dev {name}"));
    }
    for it in &network.neighbours {
        lines.push(format!("neighbour add {} lladdr {} dev {name}", it.address, it.mac));
    }
    format!("echo '{}' | ip -n podns -batch -\n", lines.join("\n"))
}

/// The pod reaches the metadata service through the VM's link `veth1`, in images that have it.
fn metadata_route(network: &PodNetwork) -> String {
    let pod = network.address.addr();
    let rule = |source| format!("POSTROUTING -s {source}/32 -d {METADATA}/32 -j MASQUERADE");
    let (old_rule, new_rule) = (rule(ADDRESS), rule(pod));
    format!(
        "if [ -d /proc/sys/net/ipv4/conf/veth1 ]; then
set -- $(ip -n podns -brief link show dev veth2)
echo \"neighbour del {ADDRESS} dev veth1
route del {ADDRESS}/32 dev veth1
route add {pod}/32 dev veth1
neighbour replace {pod} lladdr $3 dev veth1\" | ip -batch -
echo '*nat
-D {old_rule}
-A {new_rule}
COMMIT' | iptables-restore -w --noflush
fi
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_reaches_the_script() {
        let named = |name: &str| {
            let network = placeholder_network(GATEWAY.into(), 4789);
            step(&PodNetwork { interface: name.to_owned(), ..network })
        };
        assert!(named("net1.100_a-b").is_some());
        for name in ["a';reboot;'", "$(reboot)", "a#", "a\"", "a\\", "-force", "é", ""] {
            assert_eq!(named(name), None, "{name}");
        }
    }
}
