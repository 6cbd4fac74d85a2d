//! `selftest`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::assert_exit;
use crate::rig::{self, Condition, Launch, Sim, assert_contains};

fn selftest(sim: &Sim) -> Launch {
    sim.command(&["selftest", "--yes"])
}

async fn assert_empty(sim: &Sim) {
    assert_eq!(sim.inventory().await.resources(), [""; 0]);
}

#[test]
fn it_takes_a_vm_through_each_step_and_leaves_nothing() {
    rig::run(async |sim| {
        let shortage = json!({"zone": "1"});
        sim.scenario(json!({"shortages": [shortage], "quirks": {"cascade_fails": "always"}})).await;
        let profiles =
            "profiles: [{name: zonal, namespaces: [a], settings: {AZURE_ZONES: [1, 2]}}]";
        let test = selftest(&sim).env_file("PROFILES_FILE", profiles).arg("--profile=zonal");
        let output = test.output().await;
        assert_exit(&output, 0, "passed");
        for step in [
            "Login",
            "Preflight",
            "Create",
            "ZonalAllocationFailed",
            "Address",
            "Guest",
            "Delete",
            "Nothing left",
        ] {
            assert_contains(&output.stdout, step);
        }
        assert_empty(&sim).await;
        assert_exit(&test.arg("--profile=other").output().await, 2, "default, zonal");
    });
}

#[test]
fn it_asks_before_it_spends() {
    rig::run(async |sim| {
        let test = sim.command(&["selftest"]);
        assert_exit(&test.output().await, 1, "no VM was made");
        assert!(sim.requests("vm.put").await.is_empty());
        assert_exit(&test.output_with_input("y\n").await, 0, "Standard_DC2as_v5");
    });
}

#[test]
fn a_failure_names_its_step_and_its_cause() {
    let cases = ["secret", "role", "image", "quota", "port", "boot"];
    rig::run_each(&cases, async |sim, &case| {
        let mut test = selftest(&sim).env("PROXY_TIMEOUT", "5s");
        let (step, cause) = match case {
            "secret" => {
                test = test.env("AZURE_CLIENT_SECRET", "stale");
                ("Login", "AADSTS7000215")
            }
            "role" => {
                sim.scenario(json!({"denied": ["*/virtualMachines/delete"]})).await;
                ("Preflight", "lacks Microsoft.Compute/virtualMachines/delete")
            }
            "image" => {
                test = test.env("AZURE_IMAGE_ID", "/CommunityGalleries/podvms/Images/typo");
                ("Preflight", "does not exist")
            }
            "quota" => {
                sim.scenario(json!({"quota": {"cores": 0}})).await;
                ("Create", "Raise the quota")
            }
            "port" => {
                sim.set_condition("", Condition::Unreachable).await;
                ("Guest", "port 15150 is blocked")
            }
            _ => {
                sim.scenario(json!({"timing": {"guest": 90000}})).await;
                ("Guest", "never booted")
            }
        };
        let output = test.output().await;
        assert_exit(&output, 1, &format!("the step {step:?} failed"));
        assert_contains(&output.stderr, cause);
        assert_eq!(output.stdout.contains("Booting the simulated"), step == "Guest", "{output:#?}");
        assert_empty(&sim).await;
    });
}

#[test]
fn ctrl_c_deletes_the_vm_even_while_azure_has_not_answered_for_it() {
    rig::run_each(&["vm.put", "nic.get"], async |sim, operation| {
        sim.fault(json!({"operation": operation, "do": "hold"})).await;
        let mut test = selftest(&sim).spawn_process();
        sim.wait_until_held().await;
        test.signal(Signal::SIGINT);
        test.wait_for_log("Interrupted").await;
        sim.release_held().await;
        assert_eq!(test.wait().await.code(), Some(1));
        assert_contains(&test.log(), "Nothing left");
        assert_empty(&sim).await;
    });
}
