//! What `check` says of the login's roles, and of variables that are nearly settings.

use serde_json::json;

use super::{assert_exit, check};
use crate::rig;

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
