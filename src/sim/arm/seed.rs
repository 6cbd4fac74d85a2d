//! What the subscription holds at the start: an AKS-like network and some images.

use serde_json::{Value, json};

use super::names::{self, compute, network};
use super::store::Store;
use super::{Scenario, WayOut};

pub fn store(scenario: &Scenario) -> Store {
    let mut store = Store::default();
    let groups = [names::VM_GROUP, names::DISK_GROUP, names::NETWORK_GROUP].map(
        |name| json!({ "id": names::group(name), "type": "Microsoft.Resources/resourceGroups" }),
    );
    let identity = json!({ "id": names::vm_identity() });
    for document in groups.into_iter().chain([identity]).chain(cluster_network()).chain(images()) {
        store.merge(document);
    }
    lay_way_out(&mut store, scenario.way_out);
    for document in &scenario.resources {
        store.merge(document.clone());
    }
    store
}

fn cluster_network() -> Vec<Value> {
    let balancer = network("loadBalancers/kubernetes");
    let outbound_pool = format!("{balancer}/backendAddressPools/aksOutboundBackendPool");
    let rule = format!("{balancer}/outboundRules/aksOutboundRule");
    let frontend = format!("{balancer}/frontendIPConfigurations/outbound");
    let child = |id: &str, mut properties: Value| {
        properties["provisioningState"] = "Succeeded".into();
        json!({ "id": id, "name": id.rsplit('/').next(), "properties": properties })
    };
    let route_table = |name: &str, route: Value| {
        let id = network(&format!("routeTables/{name}"));
        let route = child(&format!("{id}/routes/default"), route);
        json!({ "id": id, "properties": { "disableBgpRoutePropagation": false, "routes": [route] } })
    };
    vec![
        json!({
            "id": names::virtual_network(),
            "properties": { "addressSpace": { "addressPrefixes": [names::ADDRESS_SPACE] } },
        }),
        json!({
            "id": names::node_subnet(),
            "properties": { "addressPrefix": names::NODE_SUBNET, "delegations": [] },
        }),
        json!({ "id": network("networkSecurityGroups/pod-vms"), "properties": { "securityRules": [] } }),
        json!({ "id": network("networkSecurityGroups/peerpods"), "properties": { "securityRules": [] } }),
        route_table(
            "firewall",
            json!({ "addressPrefix": "0.0.0.0/0", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.224.0.250" }),
        ),
        route_table("blackhole", json!({ "addressPrefix": "0.0.0.0/0", "nextHopType": "None" })),
        standard_ip("outbound", "203.0.113.253"),
        json!({
            "id": balancer,
            "sku": { "name": "Standard", "tier": "Regional" },
            "properties": {
                "frontendIPConfigurations": [
                    child(&frontend, json!({ "publicIPAddress": { "id": network("publicIPAddresses/outbound") } })),
                ],
                "backendAddressPools": [
                    child(&outbound_pool, json!({ "outboundRules": [{ "id": rule }] })),
                    child(&format!("{balancer}/backendAddressPools/kubernetes"), json!({})),
                ],
                "outboundRules": [child(&rule, json!({
                    "protocol": "All",
                    "backendAddressPool": { "id": outbound_pool },
                    "frontendIPConfigurations": [{ "id": frontend }],
                }))],
            },
        }),
    ]
}

fn standard_ip(name: &str, address: &str) -> Value {
    json!({
        "id": network(&format!("publicIPAddresses/{name}")),
        "sku": { "name": "Standard", "tier": "Regional" },
        "properties": { "ipAddress": address, "publicIPAddressVersion": "IPv4", "publicIPAllocationMethod": "Static" },
    })
}

/// Builds the pod VM subnet and its gateway afresh.
pub fn lay_way_out(store: &mut Store, way_out: WayOut) {
    let subnet = names::pod_vm_subnet();
    let gateway = network("natGateways/egress");
    let address = network("publicIPAddresses/egress");
    for id in [&subnet, &gateway, &address] {
        store.remove(&id.as_str().into());
    }
    let (has_gateway, route_table) = match way_out {
        WayOut::NoSubnet => return,
        WayOut::NatGateway | WayOut::EmptyNatGateway => (true, None),
        WayOut::Firewall => (false, Some("routeTables/firewall")),
        WayOut::Blackhole => (true, Some("routeTables/blackhole")),
        WayOut::None => (false, None),
    };
    if has_gateway {
        let addresses = (way_out != WayOut::EmptyNatGateway).then(|| json!([{ "id": address }]));
        store.merge(standard_ip("egress", "203.0.113.254"));
        store.merge(json!({
            "id": gateway,
            "sku": { "name": "Standard", "tier": "Regional" },
            "properties": { "idleTimeoutInMinutes": 4, "publicIpAddresses": addresses },
        }));
    }
    store.merge(json!({
        "id": subnet,
        "properties": {
            "addressPrefix": names::POD_VM_SUBNET,
            "delegations": [],
            "networkSecurityGroup": { "id": network("networkSecurityGroups/peerpods") },
            "natGateway": has_gateway.then(|| json!({ "id": gateway })),
            "routeTable": route_table.map(|table| json!({ "id": network(table) })),
        },
    }));
}

/// Each kind of gallery holds `podvm`, which suits every size, and `plain`, which suits neither a
/// confidential VM nor an NVMe size. Each image has versions 1.0.0, of 4 GB, and 2.0.0, of 6 GB.
fn images() -> Vec<Value> {
    let private = compute("galleries/podvms");
    let mut documents = vec![
        json!({ "id": private }),
        json!({
            "id": compute("images/managed"),
            "properties": { "hyperVGeneration": "V2", "storageProfile": { "osDisk": { "osType": "Linux", "osState": "Generalized", "diskSizeGB": 4 } } },
        }),
    ];
    let features = json!([
        { "name": "SecurityType", "value": "ConfidentialVmSupported" },
        { "name": "DiskControllerTypes", "value": "SCSI, NVMe" },
    ]);
    for (images, versions) in [
        (format!("{private}/images"), "versions"),
        ("/CommunityGalleries/podvms/Images".into(), "Versions"),
        ("/SharedGalleries/podvms/Images".into(), "Versions"),
    ] {
        for (name, features) in [("podvm", Some(&features)), ("plain", None)] {
            documents.push(json!({
                "id": format!("{images}/{name}"),
                "properties": {
                    "osType": "Linux",
                    "osState": "Generalized",
                    "hyperVGeneration": "V2",
                    "architecture": "x64",
                    "identifier": { "publisher": "simulator", "offer": "podvm", "sku": name },
                    "features": features,
                },
            }));
            let size_member = if images.starts_with(&private) { "sizeInGB" } else { "diskSizeGB" };
            for (version, gb) in [("1.0.0", 4), ("2.0.0", 6)] {
                let publishing = json!({ "targetRegions": [{ "name": "East US 2", "regionalReplicaCount": 1 }] });
                documents.push(json!({
                    "id": format!("{images}/{name}/{versions}/{version}"),
                    "properties": {
                        "publishingProfile": images.starts_with(&private).then_some(publishing),
                        "storageProfile": { "osDiskImage": { "hostCaching": "ReadWrite", size_member: gb } },
                    },
                }));
            }
        }
    }
    documents
}
