//! `apf.json`, from which the VM's forwarder builds the pod's network and its TLS server.

use serde_json::{Value, json};

use super::Sandbox;
use super::tls::GuestTls;
use crate::pod::{Neighbour, Route};

pub fn config(sandbox: &Sandbox<'_>, tls: Option<&GuestTls>, external_network: bool) -> String {
    let network = sandbox.network;
    let device = &network.interface;
    let routes = network.routes.iter().map(|it| route(it, device));
    let neighbours = network.neighbours.iter().map(|it| neighbour(it, device));
    let mut config = json!({
        "pod-namespace": sandbox.pod.namespace,
        "pod-name": sandbox.pod.name,
        "pod-network": {
            "podip": network.address,
            "pod-hw-addr": network.mac.to_string(),
            "interface": device,
            "mtu": network.mtu,
            "routes": Value::from_iter(routes),
            "neighbors": Value::from_iter(neighbours),
            "tunnel-type": "vxlan",
            "worker-node-ip": network.node_address,
            "vxlan-port": network.tunnel_port,
            "vxlan-id": sandbox.vni,
            "index": 0,
            // A dedicated tunnel needs a second NIC, which pod VMs on Azure never have.
            "dedicated": false,
            "external-net-via-pod-vm": external_network,
        },
    });
    if let Some(tls) = tls {
        config["tls-client-ca"] = json!(tls.client_ca);
        if let Some(server) = &tls.server {
            config["tls-server-cert"] = json!(server.certificate);
            config["tls-server-key"] = json!(server.key.expose());
        }
        if let Some(version) = tls.min_version {
            config["tls-min-version"] = json!(version.name());
        }
        if !tls.cipher_suites.is_empty() {
            config["tls-cipher-suites"] = tls.cipher_suites.iter().map(|it| it.name()).collect();
        }
    }
    config.to_string()
}

/// Keys without a value are left out: an empty `scope` or `protocol` stops the forwarder.
fn route(route: &Route, device: &str) -> Value {
    match route.gateway {
        Some(gateway) => json!({"dst": route.destination, "dev": device, "gw": gateway}),
        None => json!({"dst": route.destination, "dev": device, "scope": "link"}),
    }
}

fn neighbour(neighbour: &Neighbour, device: &str) -> Value {
    json!({
        "ip": neighbour.address,
        "hw-addr": neighbour.mac.to_string(),
        "dev": device,
        "state": "permanent",
    })
}
