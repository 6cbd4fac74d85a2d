//! What the preflight's findings do to `serve`.

use serde_json::json;

use super::assert_exit;
use crate::rig::{self, SOCKET, assert_contains};

#[test]
fn with_no_way_out_it_exits_before_it_listens_and_says_what_to_run() {
    rig::run(async |sim| {
        for way_out in ["none", "empty_nat_gateway", "blackhole"] {
            sim.scenario(json!({"way_out": way_out})).await;
            let output = sim.serve().output().await;
            assert_exit(&output, 1, &sim.setting("AZURE_SUBNET_ID"));
            assert_contains(&output.stderr, "`az network ");
            assert!(!std::fs::exists(SOCKET).unwrap());
        }
        let daemon = sim.serve().env("OUTBOUND_CHECK", "warn").start().await;
        assert_contains(&daemon.log(), "WARN preflight: outbound access");
    });
}

#[test]
fn a_public_ip_is_a_way_out_and_draws_a_warning() {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "none"})).await;
        let log = sim.serve().env("USE_PUBLIC_IP", "true").start().await.log();
        let warning = log.lines().find(|line| line.contains("WARN preflight")).unwrap();
        for words in ["for development", "exposes each pod VM", "without an NSG rule"] {
            assert_contains(warning, words);
        }
    });
}

#[test]
fn a_403_is_a_warning_that_names_the_permission() {
    rig::run(async |sim| {
        let action = "Microsoft.Network/virtualNetworks/subnets/read";
        let denied = [action, "Microsoft.Network/virtualNetworks/read"];
        sim.scenario(json!({"denied": denied})).await;
        let daemon = sim.serve().start().await;
        assert_contains(&daemon.log(), "could not check subnet");
        assert_contains(&daemon.log(), &format!("grant {action}"));
        sim.pod("web").await.run().await.check().await.unwrap();
    });
}

#[test]
fn a_passing_fault_is_retried_and_hides_nothing() {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "empty_nat_gateway"})).await;
        sim.fault(json!({"operation": "nat_gateway.get", "do": "status", "status": 503})).await;
        sim.fault(json!({"operation": "nat_gateway.get", "do": "lose"})).await;
        assert_exit(&sim.serve().output().await, 1, "no public address");
        assert_eq!(sim.requests("nat_gateway.get").await.len(), 3);
    });
}

#[test]
fn an_outage_does_not_stop_it() {
    rig::run(async |sim| {
        for operation in ["token", "nat_gateway.get"] {
            sim.fault(json!({"operation": operation, "do": "status", "status": 503, "times": 0}))
                .await;
            let mut daemon = sim.serve().start().await;
            assert_contains(&daemon.log(), "WARN preflight");
            sim.clear_faults().await;
            daemon.terminate().await;
        }
    });
}

#[test]
fn only_a_failure_that_no_pod_could_get_past_stops_it() {
    rig::run(async |sim| {
        for (setting, value, words) in [
            ("AZURE_CLIENT_SECRET", "stale", "AADSTS"),
            ("AZURE_RESOURCE_GROUP", "typo", "az group create"),
            ("AZURE_IMAGE_ID", "/CommunityGalleries/podvms/Images/plain", "image security"),
            ("AZURE_INSTANCE_SIZE", "Standard_D2as_v5", "not a confidential size"),
        ] {
            assert_exit(&sim.serve().env(setting, value).output().await, 1, words);
        }

        sim.scenario(json!({"quota": {"cores": 0}})).await;
        let sizes = "Standard_Typo,Standard_DC2as_v5";
        let daemon = sim.serve().env("AZURE_INSTANCE_SIZES", sizes).start().await;
        assert_contains(&daemon.log(), "WARN preflight: size Standard_Typo");
        assert_contains(&daemon.log(), "WARN preflight: quota Standard_DC2as_v5");
        assert_eq!(daemon.probe("/readyz").await, Some(200));
    });
}
