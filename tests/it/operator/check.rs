//! Each check of the preflight, passed and failed. Outbound access has a file of its own.

use serde_json::json;

use super::check;
use crate::rig::{self, assert_contains};

const ORDINARY: &str = "Standard_D2as_v5";
const SIZE: &str = "size Standard_DC2as_v5";
const QUOTA: &str = "quota Standard_DC2as_v5";

#[test]
fn a_healthy_subscription_passes_every_check() {
    rig::run(async |sim| {
        check(&sim, &[])
            .await
            .assert_all_pass()
            .assert("login", "pass", &sim.setting("AZURE_CLIENT_ID"))
            .assert("resource group", "pass", "peerpods")
            .assert("subnet", "pass", "10.225.0.0/16")
            .assert("subnet region", "pass", "eastus2")
            .assert("free addresses", "pass", "65531 of 65531")
            .assert("outbound access", "pass", "NAT gateway egress")
            .assert("image", "pass", "1.0.0")
            .assert("image security", "pass", "ConfidentialVmSupported")
            .assert(SIZE, "pass", "2 vCPUs")
            .assert(QUOTA, "pass", "standardDCASv5Family");
    });
}

#[test]
fn the_table_has_a_line_per_check_and_a_fix_per_problem_and_no_colour() {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "none"})).await;
        let output = sim.command(&["check"]).output().await;
        assert_eq!(output.code, 1);
        let mut lines = output.stdout.lines().skip_while(|line| !line.starts_with("failure"));
        assert_contains(lines.next().unwrap(), "outbound access");
        assert_contains(lines.next().unwrap(), "fix: ");
        assert_contains(&output.stdout, "11 passed, 0 warned, 1 failed");
        assert!(!output.stdout.contains('\x1b'));
        assert!(!output.stdout.contains(&sim.setting("AZURE_CLIENT_SECRET")));
    });
}

#[test]
fn the_checks_run_at_once() {
    rig::run(async |sim| {
        let first_reads = ["group.get", "subnet.get", "vnet.get", "image.get", "skus", "usages"];
        for operation in first_reads {
            sim.fault(json!({"operation": operation, "do": "hold"})).await;
        }
        let release = async {
            rig::eventually("every check has a request in flight", async || {
                sim.get::<Vec<rig::Request>>("/held").await.len() == first_reads.len()
            })
            .await;
            sim.release_held().await;
        };
        tokio::join!(check(&sim, &[]), release).0.assert_all_pass();
    });
}

#[test]
fn a_wrong_secret_or_resource_group_fails() {
    rig::run(async |sim| {
        let report = check(&sim, &[("AZURE_CLIENT_SECRET", "stale")]).await;
        report.assert("login", "failure", "AADSTS7000215");
        let report = check(&sim, &[("AZURE_RESOURCE_GROUP", "typo")]).await;
        report.assert("resource group", "failure", "az group create");
    });
}

#[test]
fn an_azure_that_cannot_be_reached_does_not_pass() {
    rig::run(async |sim| {
        for (setting, name) in
            [("AZURE_AUTHORITY_HOST", "login"), ("AZURE_ARM_ENDPOINT", "resource group")]
        {
            let report = check(&sim, &[(setting, "https://127.0.0.1:1")]).await;
            report.assert(name, "failure", "HTTPS_PROXY");
            assert_eq!(report.find("checks", name)["stops_serve"], false);
        }
    });
}

#[test]
fn a_subnet_that_is_missing_elsewhere_or_delegated_fails() {
    rig::run(async |sim| {
        let network = sim.network_id("virtualNetworks/aks-vnet");
        check(&sim, &[("AZURE_SUBNET_ID", &format!("{network}/subnets/typo"))])
            .await
            .assert("subnet", "failure", "network setup")
            .assert("outbound access", "could_not_check", "needs the subnet");

        let delegation = json!({"properties": {"serviceName": "Microsoft.Web/serverFarms"}});
        let subnet = json!({"id": sim.setting("AZURE_SUBNET_ID"), "properties": {"delegations": [delegation]}});
        sim.post("/resources", subnet).await;
        sim.post("/resources", json!({"id": network, "location": "westus"})).await;
        check(&sim, &[])
            .await
            .assert("subnet", "failure", "delegated to Microsoft.Web/serverFarms")
            .assert("subnet region", "failure", "AZURE_REGION=westus");
    });
}

#[test]
fn free_addresses_are_counted() {
    rig::run(async |sim| {
        let ranges =
            json!({"addressPrefix": null, "addressPrefixes": ["10.225.0.0/29", "fd00::/64"]});
        sim.post("/resources", json!({"id": sim.setting("AZURE_SUBNET_ID"), "properties": ranges}))
            .await;
        for (vm, verdict, free) in [("a", "warning", 2), ("b", "warning", 1), ("c", "failure", 0)] {
            sim.post("/vms", json!({"name": vm, "foreign": false})).await;
            let report = check(&sim, &[]).await;
            report.assert("free addresses", verdict, &format!("{free} of 3"));
        }
    });
}

#[test]
fn what_the_nic_would_join_must_exist() {
    rig::run(async |sim| {
        for (group, pool, verdict) in
            [("pod-vms", "kubernetes", "pass"), ("typo", "typo", "failure")]
        {
            let group_id = sim.network_id(&format!("networkSecurityGroups/{group}"));
            let pool_id =
                sim.network_id(&format!("loadBalancers/kubernetes/backendAddressPools/{pool}"));
            check(&sim, &[("AZURE_NSG_ID", &group_id), ("AZURE_LB_BACKEND_POOL_IDS", &pool_id)])
                .await
                .assert("security group", verdict, group)
                .assert(&format!("pool {pool}"), verdict, "kubernetes");
        }
    });
}

#[test]
fn an_image_must_exist_and_suit_the_security_type_in_each_kind_of_gallery() {
    rig::run(async |sim| {
        let private = sim.compute_id("galleries/podvms");
        for gallery in ["/CommunityGalleries/podvms", "/sharedgalleries/podvms", &private] {
            let image = async |path: &str, disable_cvm| {
                let id = format!("{gallery}/images/{path}");
                let size = if disable_cvm == "yes" { ORDINARY } else { "" };
                let size = ("AZURE_INSTANCE_SIZE", size);
                check(&sim, &[("AZURE_IMAGE_ID", &id), ("DISABLECVM", disable_cvm), size]).await
            };
            for good in ["podvm", "podvm/versions/latest", "podvm/versions/2.0.0"] {
                image(good, "no").await.assert_all_pass();
            }
            image("typo", "no").await.assert("image", "failure", "AZURE_IMAGE_ID");
            image("podvm/versions/9.9.9", "no").await.assert("image", "failure", "9.9.9");
            image("plain", "no").await.assert("image security", "failure", "DISABLECVM");
            image("plain", "yes").await.assert_all_pass();
        }
    });
}

#[test]
fn an_image_must_be_replicated_here_and_may_insist_on_being_confidential() {
    rig::run(async |sim| {
        let image = sim.compute_id("galleries/podvms/images/podvm");
        let version = format!("{image}/versions/1.0.0");
        let elsewhere = json!({"publishingProfile": {"targetRegions": [{"name": "West US"}]}});
        sim.post("/resources", json!({"id": version, "properties": elsewhere})).await;
        let features = json!([{"name": "SecurityType", "value": "ConfidentialVM"}]);
        sim.post("/resources", json!({"id": image, "properties": {"features": features}})).await;
        check(&sim, &[("AZURE_IMAGE_ID", &version), ("DISABLECVM", "1")])
            .await
            .assert("image", "failure", "not replicated to eastus2")
            .assert("image security", "failure", "ConfidentialVM");
    });
}

#[test]
fn a_managed_image_suits_only_ordinary_vms_in_its_own_region() {
    rig::run(async |sim| {
        let id = sim.compute_id("images/managed");
        let ordinary =
            [("AZURE_IMAGE_ID", &*id), ("DISABLECVM", "1"), ("AZURE_INSTANCE_SIZE", ORDINARY)];
        check(&sim, &ordinary).await.assert_all_pass();
        sim.post("/resources", json!({"id": id, "location": "westus"})).await;
        check(&sim, &[("AZURE_IMAGE_ID", &id)]).await.assert("image", "failure", "westus").assert(
            "image security",
            "failure",
            "DISABLECVM",
        );
    });
}

#[test]
fn each_size_must_be_offered_and_confidential() {
    rig::run(async |sim| {
        sim.scenario(json!({"restrictions": [{"size": "Standard_DC4as_v5"}]})).await;
        let sizes = "standard_dc2as_v5, Standard_DC4as_v5, Standard_DC2s_v3, Standard_Typo, Standard_DC2es_v5";
        check(&sim, &[("AZURE_INSTANCE_SIZES", sizes), ("AZURE_ZONES", "2,3")])
            .await
            .assert(SIZE, "pass", "confidential")
            .assert("size Standard_DC4as_v5", "failure", "subscription")
            .assert("size Standard_DC2s_v3", "failure", "not a confidential size")
            .assert("size Standard_Typo", "failure", "not offered in eastus2")
            .assert("size Standard_DC2es_v5", "failure", "AZURE_ZONES");
        check(&sim, &[("DISABLECVM", "true")]).await.assert(SIZE, "failure", ORDINARY);
    });
}

#[test]
fn a_size_that_some_zones_lack_warns_and_one_that_all_lack_fails() {
    rig::run(async |sim| {
        let size = "Standard_DC2es_v5";
        for (zones, verdict, words) in
            [("1,2", "warning", "zone 2"), ("2,3", "failure", "AZURE_ZONES")]
        {
            let settings = [("AZURE_INSTANCE_SIZE", size), ("AZURE_ZONES", zones)];
            check(&sim, &settings).await.assert(&format!("size {size}"), verdict, words);
        }
    });
}

#[test]
fn each_size_needs_quota_in_its_family_and_in_the_region() {
    rig::run(async |sim| {
        for (name, limit, spot) in [
            ("standardDCASv5Family", 1, "no"),
            ("cores", 1, "no"),
            ("virtualMachines", 0, "no"),
            ("lowPriorityCores", 1, "yes"),
        ] {
            sim.scenario(json!({"quota": {name: limit}})).await;
            check(&sim, &[("AZURE_SPOT", spot)]).await.assert(QUOTA, "failure", name);
            sim.scenario(json!({"quota": {name: 100}})).await;
        }
        // Spot VMs have a quota of their own, and draw on no other.
        sim.scenario(json!({"quota": {"standardDCASv5Family": 0}})).await;
        check(&sim, &[("AZURE_SPOT", "yes")]).await.assert(QUOTA, "pass", "room for 50");
    });
}

#[test]
fn quota_that_a_reservation_holds_or_that_spot_replaces_fails_nothing() {
    rig::run(async |sim| {
        let group = sim.compute_id("capacityReservationGroups/held");
        let reserve =
            |size| json!({"id": format!("{group}/capacityReservations/a"), "sku": {"name": size}});
        let reserved = [("AZURE_CAPACITY_RESERVATION_GROUP_ID", &*group)];
        sim.scenario(json!({"quota": {"standardDCASv5Family": 0}})).await;
        sim.post("/resources", json!({"id": group})).await;
        sim.post("/resources", reserve(ORDINARY)).await;
        check(&sim, &reserved).await.assert(QUOTA, "failure", "no room");
        sim.post("/resources", reserve("Standard_DC2as_v5")).await;
        check(&sim, &reserved).await.assert_all_pass().assert(QUOTA, "pass", "reservation");
        check(&sim, &[("AZURE_SPOT", "prefer")]).await.assert(QUOTA, "warning", "only Spot");
    });
}

#[test]
fn upstreams_image_is_known_to_be_unsigned_and_in_four_regions() {
    const IMAGE: &str = "/CommunityGalleries/cococommunity-42d8482d-92cd-415b-b332-7648bd978eff\
                         /Images/peerpod-podvm-fedora/Versions/0.17.0";
    rig::run(async |sim| {
        let key = sim.compute_id("diskEncryptionSets/key");
        let settings = [
            ("ENABLE_SECURE_BOOT", "true"),
            ("AZURE_IMAGE_ID", IMAGE),
            ("AZURE_DISK_ENCRYPTION_SET_ID", &key),
        ];
        check(&sim, &settings[..1]).await.assert("image security", "pass", "must also be signed");
        (check(&sim, &settings[..2]).await)
            .assert("image security", "failure", "unset ENABLE_SECURE_BOOT, or")
            .assert("image", "failure", "northeurope");
        check(&sim, &settings).await.assert("image security", "failure", "ENCRYPTION_SET_ID");
    });
}

#[test]
fn a_missing_permission_is_named_and_fails_nothing() {
    rig::run(async |sim| {
        for (action, name) in [
            ("Microsoft.Resources/subscriptions/resourceGroups/read", "resource group"),
            ("Microsoft.Network/virtualNetworks/read", "subnet region"),
            ("Microsoft.Network/natGateways/read", "outbound access"),
            ("Microsoft.Compute/locations/communityGalleries/images/read", "image security"),
            ("Microsoft.Compute/locations/communityGalleries/images/versions/read", "image"),
            ("Microsoft.Compute/locations/usages/read", QUOTA),
            ("Microsoft.Compute/skus/read", SIZE),
        ] {
            sim.scenario(json!({"denied": [action]})).await;
            let report = check(&sim, &[]).await;
            report.assert(name, "could_not_check", &format!("grant {action}"));
            assert_eq!(report.0["passed"], true);
        }
        // Virtual Machine Contributor cannot read a subnet, but sees it in its network.
        sim.scenario(json!({"denied": ["Microsoft.Network/virtualNetworks/subnets/read"]})).await;
        check(&sim, &[]).await.assert_all_pass();
    });
}
