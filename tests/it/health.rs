//! Readiness follows whether the node could start a pod. `e2e/local` has the cluster's side of it.

use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{self, Daemon, Sim, assert_contains, eventually, file};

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

fn refusal(operation: &str, status: u16, code: &str) -> Value {
    json!({"operation": operation, "do": "status", "status": status, "code": code, "times": 0})
}

/// With the line breaks on which the login library's parser trips.
fn entra_outage() -> Value {
    let description = "AADSTS90033: A transient error has occurred.\r\nTrace ID: 1";
    let body = json!({"error": "temporarily_unavailable", "error_description": description});
    json!({"operation": "token", "do": "answer", "status": 503, "body": body.to_string(), "times": 0})
}

/// Runs and stops one pod after another, as the scheduler would let it.
async fn run_pods_until_unready(sim: &Sim, daemon: &Daemon, words: &str) {
    eventually(words, async || {
        let pod = sim.pod("web").await;
        let _ = pod.try_run().await;
        let _ = pod.stop().await;
        daemon.log().lines().any(|line| line.contains("cannot start pods") && line.contains(words))
    })
    .await;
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
        entra_outage(),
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

#[test]
fn a_daemon_that_starts_during_an_entra_outage_waits_for_its_end() {
    rig::run(async |sim| {
        let mut old = sim.serve().start().await;
        sim.fault(entra_outage()).await;
        let mut new = sim.serve().spawn();
        new.wait_for_log("not taking over").await;
        assert_eq!(new.probe("/readyz").await, Some(503));
        sim.clear_faults().await;
        until_ready(&new).await;
        old.terminate().await;
        new.wait_until_serving().await;
    });
}

#[test]
fn a_lasting_refusal_of_any_code_makes_it_unready_and_then_lapses() {
    rig::run_each(&["ScopeLocked", "NeverSeenBefore"], async |sim, code| {
        let daemon = sim.serve().start().await;
        sim.fault(refusal("vm.put", 409, code)).await;
        run_pods_until_unready(&sim, &daemon, code).await;
        daemon.wait_for_log("can start pods again").await;
    });
}

#[test]
fn a_full_journal_disk_makes_it_unready() {
    rig::run(async |sim| {
        std::fs::create_dir("/run/small").unwrap();
        mount(Some("tmpfs"), "/run/small", Some("tmpfs"), MsFlags::empty(), Some("size=64k"))
            .unwrap();
        let daemon = sim.serve().env("PODS_DIR", "/run/small/pods").start().await;
        std::fs::write("/run/small/ballast", [0; 1 << 17]).unwrap_err();
        until_unready(&daemon, "JournalUnwritable").await;
        std::fs::remove_file("/run/small/ballast").unwrap();
        until_ready(&daemon).await;
    });
}

#[test]
fn a_tunnel_that_cannot_be_made_shows_at_start_up_and_stalls_a_rollout() {
    rig::run(async |sim| {
        let port = std::net::UdpSocket::bind("0.0.0.0:4789").unwrap();
        let daemon = sim.serve().start().await;
        assert_eq!(daemon.probe("/readyz").await, Some(503));
        until_unready(&daemon, "VXLAN_PORT").await;
        drop(port);
        until_ready(&daemon).await;

        let next = sim.serve().arg("--host-interface=typo").spawn();
        next.wait_for_log("not taking over from the other daemon yet: the node has no interface")
            .await;
        assert_eq!(next.probe("/readyz").await, Some(503));
    });
}

#[test]
fn a_delete_lock_on_the_group_shows_with_the_first_vm() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        sim.fault(refusal("vm.delete", 409, "ScopeLocked")).await;
        sim.pod("web").await.run().await.check().await.unwrap();
        until_unready(&daemon, "remove the lock").await;
        sim.clear_faults().await;
        until_ready(&daemon).await;
    });
}

#[test]
fn one_vm_that_cannot_be_deleted_counts_only_if_it_fills_the_limit() {
    rig::run(async |sim| {
        let daemon = sim.serve().env("PEERPODS_LIMIT_PER_NODE", 1).start().await;
        sim.fault(refusal("vm.delete", 403, "DenyAssignmentAuthorizationFailed")).await;
        sim.pod("denied").await.run().await.check().await.unwrap();
        // These take longer than a fault needs to count.
        sim.let_requests_pass("vm.delete", 8).await;
        assert!(!daemon.log().contains("cannot start pods"));

        let _agent = sim.pod("web").await.run().await;
        until_unready(&daemon, "deletions fail: delete vm podvm-denied").await;
        sim.clear_faults().await;
        until_ready(&daemon).await;
    });
}

#[test]
fn pods_namespaces_that_the_daemon_cannot_see_make_it_unready() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let mut pod = sim.pod("web").await;
        pod.netns = "/run/netns/hidden".into();
        eventually("it is unready", async || {
            pod.create().await.unwrap_err();
            daemon.probe("/readyz").await == Some(503)
        })
        .await;
        until_unready(&daemon, "mount the node's /run/netns").await;
    });
}

#[test]
fn a_size_that_a_pod_has_chosen_closes_no_node() {
    rig::run(async |sim| {
        let daemon = sim.serve().env("AZURE_INSTANCE_SIZES", "Standard_DC4as_v5").start().await;
        sim.fault(refusal("vm.put", 403, "RequestDisallowedByPolicy")).await;
        for _ in 0..10 {
            let large = sim.pod("large").await.annotate("default_vcpus", "4");
            large.try_run().await.err().unwrap();
        }
        // Were those counted, the node would be closed before the first of these.
        sim.clear_faults().await;
        sim.fault(refusal("vm.put", 400, "NeverSeenBefore")).await;
        assert_eq!(daemon.probe("/readyz").await, Some(200));
        run_pods_until_unready(&sim, &daemon, "NeverSeenBefore").await;
        assert!(!daemon.log().contains("starts keep failing: create vm podvm-large"));
    });
}

#[test]
fn a_pods_own_failure_does_not_hide_the_next_real_one() {
    rig::run(async |sim| {
        // The timed preflight would come after minutes at this pace.
        let serve = sim.serve().env("AZURE_ALLOWED_IMAGES", "/SharedGalleries/podvms");
        let daemon = serve.env("TIME_SCALE", 20).start().await;
        let with_image = async |name| {
            let image = "/SharedGalleries/podvms/Images/podvm/Versions/1.0.0";
            sim.pod(name).await.annotate("image", image).try_run().await.err().unwrap();
        };
        sim.fault(json!({"operation": "vm.put", "do": "status", "status": 400})).await;
        // The recheck reads the gateway last.
        tokio::join!(sim.let_requests_pass("nat_gateway.get", 1), with_image("faulty"));
        sim.scenario(json!({"way_out": "no_subnet"})).await;
        with_image("web").await;
        until_unready(&daemon, "subnet").await;
    });
}

#[test]
fn a_nat_gateway_that_is_being_updated_is_only_a_warning() {
    rig::run(async |sim| {
        let id = sim.network_id("natGateways/egress");
        sim.post("/resources", json!({"id": id, "properties": {"provisioningState": "Updating"}}))
            .await;
        let daemon = sim.serve().start().await;
        assert_contains(
            &daemon.log(),
            "WARN preflight: outbound access: the NAT gateway egress is Updating",
        );
        until_ready(&daemon).await;
    });
}
