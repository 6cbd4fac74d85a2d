//! The subnet's outbound access, in Azure's order of precedence.

use serde_json::{Value, json};

use super::check;
use crate::rig::{self, Sim};

const PUBLIC_IP: (&str, &str) = ("USE_PUBLIC_IP", "true");
const POOLS: &str = "AZURE_LB_BACKEND_POOL_IDS";

fn pool(sim: &Sim, name: &str) -> String {
    sim.network_id(&format!("loadBalancers/kubernetes/backendAddressPools/{name}"))
}

async fn change(sim: &Sim, path: &str, properties: Value) {
    let document = json!({"id": sim.network_id(path), "properties": properties});
    sim.post("/resources", document).await;
}

#[test]
fn the_way_that_azure_prefers_is_the_one_reported() {
    rig::run(async |sim| {
        let pool = pool(&sim, "AKSOUTBOUNDBACKENDPOOL");
        let all = [(POOLS, &*pool), PUBLIC_IP];
        for (way_out, settings, verdict, words) in [
            ("blackhole", &all[..], "failure", "sends 0.0.0.0/0 to None"),
            ("firewall", &all, "pass", "sends 0.0.0.0/0 to VirtualAppliance"),
            ("nat_gateway", &all, "pass", "NAT gateway egress"),
            ("empty_nat_gateway", &all, "warning", "prefers a way that is broken"),
            ("empty_nat_gateway", &[], "failure", "no public address or prefix"),
            ("none", &all, "pass", "public IP"),
            ("none", &all[..1], "pass", "outbound rule aksOutboundRule"),
            ("none", &[], "failure", "no NAT gateway"),
            ("none", &[("OUTBOUND_CHECK", "warn")], "warning", "no NAT gateway"),
        ] {
            sim.scenario(json!({"way_out": way_out})).await;
            check(&sim, settings).await.assert("outbound access", verdict, words);
        }
    });
}

#[test]
fn neither_an_inbound_pool_nor_default_outbound_access_is_a_way_out() {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "none"})).await;
        let subnet = "virtualNetworks/aks-vnet/subnets/peerpods";
        change(&sim, subnet, json!({"defaultOutboundAccess": true})).await;
        let report = check(&sim, &[(POOLS, &pool(&sim, "kubernetes"))]).await;
        report.assert("outbound access", "failure", "no default outbound access");
    });
}

#[test]
fn a_gateway_must_exist_and_have_succeeded_and_may_have_only_a_prefix() {
    rig::run(async |sim| {
        let gateway = "natGateways/egress";
        let prefix = json!([{"id": sim.network_id("publicIPPrefixes/egress")}]);
        change(&sim, gateway, json!({"publicIpAddresses": null, "publicIpPrefixes": prefix})).await;
        check(&sim, &[]).await.assert_all_pass();

        change(&sim, gateway, json!({"provisioningState": "Failed"})).await;
        check(&sim, &[]).await.assert("outbound access", "failure", "is Failed");

        sim.delete(&format!("/resources?id={}", sim.network_id(gateway))).await;
        check(&sim, &[]).await.assert("outbound access", "failure", "does not exist");
    });
}

#[test]
fn only_a_default_route_that_goes_elsewhere_overrides_the_gateway() {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "blackhole"})).await;
        for (prefix, hop, words) in [
            ("10.0.0.0/8", "None", "NAT gateway"),
            ("AzureCloud", "VirtualAppliance", "NAT gateway"),
            ("0.0.0.0/0", "Internet", "NAT gateway"),
            ("0.0.0.0/0", "VirtualNetworkGateway", "VirtualNetworkGateway"),
        ] {
            let route = json!({"properties": {"addressPrefix": prefix, "nextHopType": hop}});
            change(&sim, "routeTables/blackhole", json!({"routes": [route]})).await;
            check(&sim, &[]).await.assert("outbound access", "pass", words);
        }
    });
}

#[test]
fn what_cannot_be_read_proves_nothing_either_way() {
    rig::run(async |sim| {
        let pool = pool(&sim, "aksOutboundBackendPool");
        for (way_out, kind, pools) in [
            ("firewall", "routeTables", ""),
            ("blackhole", "routeTables", ""),
            ("none", "loadBalancers", &pool),
        ] {
            let action = format!("Microsoft.Network/{kind}/read");
            sim.scenario(json!({"way_out": way_out, "denied": [action]})).await;
            let report = check(&sim, &[(POOLS, pools)]).await;
            report.assert("outbound access", "could_not_check", &action);
        }
    });
}
