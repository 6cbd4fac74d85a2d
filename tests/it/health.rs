//! Readiness follows whether the node could start a pod. `e2e/local` has the cluster's side of it.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::{self, Daemon, Kubernetes, Sim, assert_contains, eventually, file};

async fn until_ready(daemon: &Daemon) {
    eventually("it is ready", async || daemon.probe("/readyz").await == Some(200)).await;
    assert_eq!(daemon.metrics().await.sum("peerpod_ready", &[]), 1.0);
}

async fn until_unready(daemon: &Daemon, words: &str) {
    eventually("it is unready", async || daemon.probe("/readyz").await == Some(503)).await;
    assert_eq!(daemon.metrics().await.sum("peerpod_ready", &[]), 0.0);
    assert_eq!(daemon.probe("/healthz").await, Some(200));
    let said = |line: &str| line.contains("cannot start pods") && line.contains(words);
    eventually(words, async || daemon.log().lines().any(said)).await;
}

async fn change_secret(sim: &Sim, secret: &str) {
    sim.scenario(json!({"clients": {sim.setting("AZURE_CLIENT_ID"): {"secret": secret}}})).await;
}

#[test]
fn an_idle_node_finds_a_lost_role_and_its_return() {
    let cases = [
        ("*", "may have no role"),
        ("Microsoft.Compute/virtualMachines/delete", "virtualMachines/delete"),
    ];
    rig::run_each(&cases, async |sim, (denied, words)| {
        let daemon = sim.serve().start().await;
        until_ready(&daemon).await;
        sim.scenario(json!({"denied": [denied]})).await;
        until_unready(&daemon, words).await;
        sim.scenario(json!({"denied": []})).await;
        until_ready(&daemon).await;
    });
}

#[test]
fn a_failed_pod_sets_off_the_whole_preflight() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        for _ in 0..2 {
            sim.scenario(json!({"denied": ["*/subnets/join/action"]})).await;
            sim.pod("web").await.try_run().await.err().unwrap();
            until_unready(&daemon, "subnets/join/action").await;
            // Each recheck logs in. The timed one that reads the subnet would come after ten or so.
            let log: Vec<rig::Request> = sim.get("/requests").await;
            let since = log.rsplit(|it| it.operation == "vm.put").next().unwrap().iter();
            let before = since.take_while(|it| it.operation != "subnet.get");
            assert!(before.filter(|it| it.operation == "token").count() <= 4);

            // This one's alarm must not outlast the trouble, and so pass for a false one.
            sim.pod("late").await.try_run().await.err().unwrap();
            sim.scenario(json!({"denied": []})).await;
            until_ready(&daemon).await;
            sim.let_requests_pass("token", 1).await;
        }
        sim.pod("db").await.run().await.check().await.unwrap();
    });
}

#[test]
fn a_daemon_that_cannot_reach_azure_does_not_replace_one_that_can() {
    rig::run(async |sim| {
        let _good = sim.serve().start().await;
        let cut_off = sim.serve().env("AZURE_AUTHORITY_HOST", "https://127.0.0.1:9");
        let output = cut_off.output().await;
        assert_eq!(output.code, 1);
        assert_contains(&output.stderr, "cannot log in");
    });
}

#[test]
fn a_refusal_that_no_read_shows_counts_and_then_lapses() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let denial = "DenyAssignmentAuthorizationFailed";
        let fault = json!({"operation": "vm.put", "do": "status", "status": 403, "code": denial, "times": 0});
        sim.fault(fault).await;
        eventually("refusals make it unready", async || {
            sim.pod("web").await.try_run().await.err().unwrap();
            daemon.log().contains("cannot start pods")
        })
        .await;
        daemon.wait_for_log("can start pods again").await;
    });
}

#[test]
fn a_daemon_with_no_role_stays_up_unready_but_does_not_replace_a_good_one() {
    rig::run(async |sim| {
        let client = "33333333-3333-4333-8333-333333333333";
        let roleless = json!({"secret": "other", "denied_actions": ["*"]});
        sim.scenario(json!({"clients": {client: roleless}})).await;
        let bad = sim.serve().env("AZURE_CLIENT_ID", client).env("AZURE_CLIENT_SECRET", "other");
        let mut good = sim.serve().start().await;
        assert_eq!(bad.spawn().wait().await.code(), Some(1));
        good.terminate().await;
        until_unready(&bad.start().await, "RoleMissing").await;
    });
}

#[test]
fn an_expired_secret_shows_while_the_token_lasts_and_a_rotated_file_mends_it() {
    rig::run(async |sim| {
        let path = file("secret", format!("\u{feff}{}\r\n", sim.setting("AZURE_CLIENT_SECRET")));
        let serve = sim.serve().env("AZURE_CLIENT_SECRET", "stale");
        let daemon = serve.env("AZURE_CLIENT_SECRET_FILE", &path).start().await;
        change_secret(&sim, "second").await;
        until_unready(&daemon, "AADSTS7000215").await;
        std::fs::write(&path, "second\n").unwrap();
        until_ready(&daemon).await;
    });
}

#[test]
fn a_secret_that_works_is_not_given_up_for_a_mistyped_one() {
    rig::run(async |sim| {
        let path = file("secret", sim.setting("AZURE_CLIENT_SECRET"));
        let daemon = sim.serve().env("AZURE_CLIENT_SECRET_FILE", &path).start().await;
        std::fs::write(&path, "typo").unwrap();
        sim.let_requests_pass("token", 2).await;
        assert!(sim.requests("token").await.iter().all(|request| request.status != Some(401)));
        assert_eq!(daemon.probe("/readyz").await, Some(200));
    });
}

#[test]
fn a_secret_that_is_rotated_in_time_fails_no_pod() {
    rig::run(async |sim| {
        let path = file("secret", sim.setting("AZURE_CLIENT_SECRET"));
        // At this pace no recheck comes first.
        let serve = sim.serve().env("TIME_SCALE", 1).env("AZURE_CLIENT_SECRET", "");
        sim.scenario(json!({"token_lifetime": 60})).await;
        let daemon = serve.env("AZURE_CLIENT_SECRET_FILE", &path).start().await;
        std::fs::write(&path, "second").unwrap();
        change_secret(&sim, "second").await;
        sim.pod("web").await.run().await.check().await.unwrap();
        assert!(!daemon.log().contains("AADSTS"), "{}", daemon.log());
    });
}

#[test]
fn a_relay_that_is_gone_or_frozen_makes_it_unready() {
    rig::run(async |sim| {
        let daemon = sim.serve().with_relay().start().await;
        assert_eq!(daemon.probe("/readyz").await, Some(503));
        until_unready(&daemon, "RelayDown").await;
        let relay = sim.start_relay().await;
        until_ready(&daemon).await;
        relay.signal(Signal::SIGSTOP);
        until_unready(&daemon, "relay").await;
        relay.signal(Signal::SIGCONT);
        until_ready(&daemon).await;
    });
}

#[test]
fn azures_own_troubles_are_not_ill_health() {
    let cases = [
        json!({"operation": "permissions.list", "do": "status", "status": 500, "times": 0}),
        json!({"operation": "permissions.list", "do": "status", "status": 429, "retry_after": 1, "times": 0}),
        json!({"operation": "token", "do": "status", "status": 503, "times": 0}),
    ];
    rig::run_each(&cases, async |sim, fault| {
        let daemon = sim.serve().start().await;
        sim.scenario(json!({"shortages": [{}]})).await;
        sim.fault(fault.clone()).await;
        sim.pod("web").await.try_run().await.err().unwrap();
        // Each recheck begins with a login.
        sim.let_requests_pass("token", 3).await;
        assert_eq!(daemon.probe("/readyz").await, Some(200));
        assert!(!daemon.log().contains("cannot start pods"));
    });
}
