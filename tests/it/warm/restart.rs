//! The pool across a restart of its daemon.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{SIZES, assert_nothing_left_after, is_warm, serve, tagged_warm, with_pool};
use crate::rig::{self, Condition, Daemon, Launch, PODS_DIR, eventually};

/// As the chart does it: the old daemon is stopped once the new one is ready.
async fn roll_out(mut old: Daemon, serve: &Launch) -> Daemon {
    let mut new = serve.spawn();
    new.wait_for_log("waiting for the journal's lock").await;
    assert!(old.terminate().await.success());
    new.wait_until_serving().await;
    new
}

#[test]
fn neither_a_rollout_nor_a_crash_buys_a_vm_and_none_serves_twice() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let serve = serve(&sim, 2).with_relay();
        let daemon = with_pool(&serve, 2).await;
        let pool = tagged_warm(&sim).await;
        let records = std::fs::read_dir(PODS_DIR).unwrap().flatten();
        let keys = records.filter_map(|it| it.path().join("warm.json").metadata().ok());
        assert_eq!(Vec::from_iter(keys.map(|it| it.permissions().mode() & 0o777)), [0o600; 2]);

        // These settings change no VM.
        let serve = serve.envs(&[SIZES, ("WARM_VMS_MAX", "3")]);
        let mut daemon = roll_out(daemon, &serve).await;
        daemon.wait_for_pool(2).await;
        assert_eq!(sim.requests("vm.put").await.len(), 2);
        let first = sim.pod("first").await;
        let (_agent, used) = first.run_with_pause().await;

        daemon.kill().await;
        let daemon = serve.start().await;
        let [unused] = Vec::from_iter(pool.iter().filter(|vm| **vm != used))[..] else {
            panic!("{used} is not one of {pool:?}");
        };
        daemon.wait_for_log(&format!("{unused} is ready")).await;
        let second = sim.pod("second").await;
        let (_agent, vm) = second.run_with_pause().await;
        assert!(is_warm(&vm) && vm != used, "{vm}");
        for pod in [first, second] {
            pod.assert_reachable().await;
            pod.stop().await.unwrap();
        }
        assert_nothing_left_after(&sim, daemon, &serve.env("WARM_VMS_MAX", "")).await;
    });
}

#[test]
fn a_vm_that_todays_settings_would_not_ask_for_is_replaced() {
    rig::run(async |sim| {
        let mut serve = serve(&sim, 1);
        let mut daemon = with_pool(&serve, 1).await;
        for (name, value) in
            [("ENABLE_SCRATCH_SPACE", "true"), ("AZURE_INSTANCE_SIZE", "Standard_DC4as_v5")]
        {
            let old = tagged_warm(&sim).await.remove(0);
            serve = serve.env(name, value);
            daemon = roll_out(daemon, &serve).await;
            eventually(name, async || !tagged_warm(&sim).await.contains(&old)).await;
            daemon.wait_for_pool(1).await;
        }
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}

#[test]
fn it_is_kept_while_the_sizes_cannot_be_read() {
    rig::run(async |sim| {
        let serve = serve(&sim, 1);
        with_pool(&serve, 1).await.kill().await;
        sim.fault(json!({"path": "/skus", "do": "status", "status": 400, "times": 0})).await;
        let _daemon = with_pool(&serve, 1).await;
        assert_eq!(sim.requests("vm.put").await.len(), 1);
    });
}

#[test]
fn it_is_deleted_if_the_next_daemon_goes_before_the_last_has_drained() {
    rig::run(async |sim| {
        // So slow that the drain outwaits the pod's start on a busy machine.
        let serve = serve(&sim, 1).envs(&[SIZES, ("TIME_SCALE", "3")]);
        let mut old = with_pool(&serve, 1).await;
        sim.set_condition("slow", Condition::PortClosed).await;
        let pod = sim.pod("slow").await.annotate("default_vcpus", "4");
        let abandon_rollout = async {
            eventually("the pod has a VM", async || sim.requests("vm.put").await.len() == 2).await;
            let mut new = serve.spawn();
            new.wait_for_log("waiting for the journal's lock").await;
            old.signal(Signal::SIGTERM);
            old.wait_for_log("shutting down").await;
            new.kill().await;
            sim.set_condition("slow", Condition::Healthy).await;
        };
        pod.create().await.unwrap();
        tokio::join!(pod.start(), abandon_rollout).0.unwrap();
        assert!(old.wait().await.success());
        assert_eq!(tagged_warm(&sim).await, [""; 0]);
    });
}
