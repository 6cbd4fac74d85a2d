//! What stands before the simulated resources: login, permissions, buckets, paging and faults.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Answer, Arm};
use crate::rig::{self, assert_contains, eventually};

#[test]
fn only_the_right_secret_gives_a_token_and_only_a_live_token_is_served() {
    rig::run(async |sim| {
        let authority =
            format!("{}/{}", sim.setting("AZURE_AUTHORITY_HOST"), sim.setting("AZURE_TENANT_ID"));
        // Microsoft's Go and Python libraries find the endpoint this way, and add OpenID scopes.
        let discovery = sim.http.get(format!("{authority}/v2.0/.well-known/openid-configuration"));
        let discovery = Answer::to(discovery).await.unwrap().body;
        let log_in = async |secret: &str| {
            let form = format!(
                "grant_type=client_credentials&client_id={}&client_secret={secret}\
                 &scope=https://management.core.windows.net//.default+openid+profile",
                sim.setting("AZURE_CLIENT_ID")
            );
            let endpoint = discovery["token_endpoint"].as_str().unwrap();
            Answer::to(sim.http.post(endpoint).body(form)).await.unwrap()
        };
        assert_eq!(log_in("wrong").await.body["error"], "invalid_client");
        assert_eq!(log_in(&sim.setting("AZURE_CLIENT_SECRET")).await.status, 200);

        let arm = Arm::new(&sim).await;
        let subnet = sim.setting("AZURE_SUBNET_ID");
        assert_eq!(arm.get(&subnet.to_uppercase()).await.status, 200);
        sim.scenario(json!({"denied": ["Microsoft.Network/*/subnets/*"]})).await;
        assert_eq!(arm.get(&subnet).await.refusal(), (403, "AuthorizationFailed"));
        let joining = arm.put(&arm.vm("vm"), &arm.body(&[])).await;
        assert_eq!(joining.refusal(), (403, "LinkedAuthorizationFailed"));
        sim.delete("/tokens").await;
        assert_eq!(arm.get(&subnet).await.refusal(), (401, "ExpiredAuthenticationToken"));
    });
}

#[test]
fn an_empty_bucket_gives_429_with_a_time_to_wait() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        // Every bucket holds one token, and takes an age to regain it.
        sim.scenario(json!({"buckets": 1e-9})).await;
        let first = arm.get(&arm.vm("vm")).await;
        assert_eq!(first.header("x-ms-ratelimit-remaining-subscription-reads"), "0");
        assert_contains(first.header("x-ms-ratelimit-remaining-resource"), "LowCostGetResource;0");
        let second = arm.get(&arm.vm("vm")).await;
        assert_eq!(second.refusal(), (429, "SubscriptionRequestsThrottled"));
        assert!(second.header("retry-after").parse::<u64>().unwrap() > 0);
        assert_eq!(arm.delete(&arm.vm("vm")).await.status, 204, "deletes have their own");
    });
}

#[test]
fn a_list_comes_in_pages() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        sim.scenario(json!({"page_size": 2})).await;
        for name in ["a", "b", "c"] {
            sim.post("/vms", json!({"name": name})).await;
        }
        let first = arm.get(arm.vm("").trim_end_matches('/')).await.body;
        let second = arm.get(first["nextLink"].as_str().unwrap()).await.body;
        let pages = [&first, &second].map(|page| page["value"].as_array().unwrap().len());
        assert_eq!((pages, &second["nextLink"]), ([2, 1], &Value::Null));
    });
}

#[test]
fn a_request_whose_answer_never_comes_takes_effect_as_ordered() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        let put = |name| Answer::to(arm.request(Method::PUT, &arm.vm(name)).json(&arm.body(&[])));
        let exists = async |name| arm.get(&arm.vm(name)).await.status == 200;

        sim.fault(json!({"operation": "vm.put", "do": "lose"})).await;
        sim.fault(json!({"operation": "vm.put", "do": "lose", "applied": true})).await;
        sim.fault(json!({"operation": "vm.put", "do": "late", "seconds": 5})).await;
        for name in ["lost", "applied", "late"] {
            put(name).await.unwrap_err();
        }
        assert_eq!([exists("lost").await, exists("applied").await], [false, true]);
        eventually("the late VM appears", async || exists("late").await).await;

        sim.fault(json!({"operation": "vm.put", "do": "hold"})).await;
        let client = tokio::spawn(put("held"));
        sim.wait_until_held().await;
        client.abort();
        assert!(!exists("held").await);
        sim.release_held().await;
        eventually("the held VM appears without its client", async || exists("held").await).await;
    });
}

#[test]
fn a_subnet_must_fit_its_network_and_refer_to_what_exists() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        let id = sim.network_id("virtualNetworks/aks-vnet/subnets/new");
        let subnet = |range: &str, gateway: &str| {
            let gateway = json!({"id": sim.network_id(&format!("natGateways/{gateway}"))});
            json!({"properties": {"addressPrefix": range, "natGateway": gateway}})
        };
        for (range, gateway, code) in [
            ("10.225.8.0/24", "egress", "NetcfgSubnetRangesOverlap"),
            ("10.0.0.0/24", "egress", "NetcfgSubnetRangeOutsideVnet"),
            ("10.226.0.1/24", "egress", "InvalidCIDRNotation"),
            ("10.226.0.0/24", "none", "InvalidResourceReference"),
        ] {
            assert_eq!(arm.put(&id, &subnet(range, gateway)).await.refusal(), (400, code));
        }
        let started = arm.put(&id, &subnet("10.226.0.0/24", "egress")).await;
        assert_eq!(started.body["properties"]["provisioningState"], "Updating");
        assert_eq!(arm.outcome(&started).await, "Succeeded");
        assert_eq!(arm.get(&id).await.body["properties"]["provisioningState"], "Succeeded");
    });
}
