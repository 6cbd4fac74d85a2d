//! What `check` says of the login's roles, and of variables that are nearly settings.

use serde_json::json;

use super::{Report, assert_exit, check};
use crate::rig::{self, Kubernetes};

#[test]
fn each_missing_action_is_named() {
    rig::run(async |sim| {
        let denied = ["*/virtualMachines/write", "*/disks/delete", "*/subnets/join/action"];
        sim.scenario(json!({"denied": denied})).await;
        (check(&sim, &[]).await)
            .assert(
                "role on group",
                "failure",
                "virtualMachines/write, Microsoft.Compute/disks/delete",
            )
            .assert("role on subnet", "failure", "subnets/join/action");

        sim.scenario(json!({"denied": ["*/images/read"]})).await;
        let image = sim.compute_id("images/podvm");
        check(&sim, &[("AZURE_IMAGE_ID", &image)]).await.assert(
            "role on image",
            "failure",
            "images/read",
        );
    });
}

#[test]
fn the_controller_needs_to_delete_disks_and_the_daemon_only_to_attach_them() {
    rig::run(async |sim| {
        const NAME: &str = "role on disk group";
        let controller = async |group: &str| {
            let check = sim.command(&["check", "--volumes"]).env("AZURE_IMAGE_ID", "");
            Report::of(check.env("AZURE_DISK_RESOURCE_GROUP", group)).await
        };
        let daemon = async |group| check(&sim, &[("AZURE_DISK_RESOURCE_GROUP", group)]).await;
        controller("peerpod-disks").await.assert_all_pass().assert(NAME, "pass", "peerpod-disks");
        controller("absent").await.assert(NAME, "failure", "az group create --name absent");
        daemon("peerpods").await.assert(NAME, "warning", "every node may delete");

        sim.scenario(json!({"denied": ["*/disks/delete"]})).await;
        controller("peerpod-disks").await.assert(NAME, "failure", "disks/delete");
        daemon("peerpod-disks").await.assert(NAME, "pass", "peerpod-disks");
        sim.scenario(json!({"denied": ["*/disks/write"]})).await;
        let report = daemon("peerpod-disks").await;
        report.assert(NAME, "failure", "disks/write");
        assert_eq!(report.find("checks", NAME)["stops_serve"], false);
        sim.scenario(json!({"denied": ["*"]})).await;
        controller("peerpod-disks").await.assert(NAME, "failure", "may have no role");
    });
}

#[test]
fn the_action_that_each_option_takes_is_named() {
    rig::run(async |sim| {
        let denied =
            ["*/join/action", "*/joinIpConfiguration/action", "*/deploy/action", "*/assign/action"];
        sim.scenario(json!({"denied": denied})).await;
        let identity =
            sim.compute_id("userAssignedIdentities/it").replace("Compute", "ManagedIdentity");
        for (setting, id, action) in [
            ("AZURE_NSG_ID", sim.network_id("networkSecurityGroups/it"), "Groups/join/"),
            (
                "AZURE_APPLICATION_SECURITY_GROUP_IDS",
                sim.network_id("applicationSecurityGroups/it"),
                "joinIp",
            ),
            (
                "AZURE_LB_BACKEND_POOL_IDS",
                sim.network_id("loadBalancers/lb/backendAddressPools/it"),
                "Pools/join/",
            ),
            (
                "AZURE_CAPACITY_RESERVATION_GROUP_ID",
                sim.compute_id("capacityReservationGroups/it"),
                "deploy",
            ),
            ("AZURE_VM_IDENTITY_ID", identity, "assign"),
        ] {
            check(&sim, &[(setting, &id)]).await.assert("role on it", "failure", action);
        }
    });
}

#[test]
fn the_installed_settings_are_held_to_the_daemons_rules() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let data = json!({"AZURE_ZONE": "1", "SUBNET_ID": "/a", "AZURE_SUBNET_ID": "/b"});
        let settings = json!({"metadata": {"namespace": "own"}, "data": data});
        cluster.answer("/api/v1/configmaps", 200, json!({"metadata": {}, "items": [settings]}));
        let file = "profiles: [{name: a, settings: {CACERT_FILE: /on/the/node}}]";
        let profiles = json!({"metadata": {}, "data": {"profiles.yaml": file}});
        cluster.answer("/api/v1/namespaces/own/configmaps/peerpod-azure-profiles", 200, profiles);

        let check =
            sim.command(&["check", "--from-cluster"]).env("KUBECONFIG", &cluster.kubeconfig);
        let output = check.envs(&[("SUBNET_ID", ""), ("AZURE_SUBNET_ID", "")]).output().await;
        assert_exit(&output, 2, "expected one of them, or the same in both");
        assert_exit(&output, 2, "did you mean AZURE_ZONES?");
        assert!(!output.stderr.contains("CACERT_FILE"), "{output:#?}");
    });
}

#[test]
fn a_login_that_may_not_ask_could_not_be_checked() {
    rig::run(async |sim| {
        sim.scenario(json!({"denied": ["Microsoft.Authorization/*"]})).await;
        let report = check(&sim, &[]).await;
        report.assert("role on group", "could_not_check", "permissions/read");
        assert_eq!(report.0["passed"], true);
    });
}

#[test]
fn a_misspelt_setting_draws_a_warning_even_when_start_up_fails_for_it() {
    rig::run(async |sim| {
        let checked = sim.command(&["check"]).env("AZURE_ZONE", 1).output().await;
        assert_exit(&checked, 0, "did you mean AZURE_ZONES?");
        sim.serve()
            .env("use_public_ip", true)
            .start()
            .await
            .wait_for_log("mean USE_PUBLIC_IP?")
            .await;
        let typo = sim.serve().env("AZURE_REGION", "").env("AZURE_REGOIN", "eastus");
        assert_exit(&typo.output().await, 2, "did you mean AZURE_REGION?");
    });
}
