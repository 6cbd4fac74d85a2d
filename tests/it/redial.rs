//! What a pod survives when its forwarder connection breaks.

use std::time::Duration;

use rcgen::generate_simple_self_signed;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::rig::{
    self, Agent, Code, Condition, Launch, Pod, Sim, Status, assert_contains, eventually,
};

/// A WaitProcess that the guest has seen.
async fn pending_wait(pod: &Pod, agent: &Agent) -> JoinHandle<Result<i32, Status>> {
    let agent = agent.clone();
    let waiting = tokio::spawn(async move { agent.wait_process("pause").await });
    seen(pod, "WaitProcess", 1).await;
    waiting
}

async fn seen(pod: &Pod, method: &str, times: u32) {
    let what = format!("the guest has had {method} {times} times");
    eventually(&what, async || pod.guest().await.calls.get(method) == Some(&times)).await;
}

async fn assert_ends_normally(
    sim: &Sim,
    pod: &Pod,
    agent: &Agent,
    waiting: JoinHandle<Result<i32, Status>>,
) {
    pod.assert_reachable().await;
    agent.signal_process("pause").await.unwrap();
    assert_eq!(waiting.await.unwrap().unwrap(), 137);
    assert_eq!(sim.requests("vm.delete").await.len(), 0);
    pod.stop().await.unwrap();
    sim.assert_nothing_left().await;
}

#[test]
fn resets_do_not_end_the_pod() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        let waiting = pending_wait(&pod, &agent).await;
        for reset in 1..=3 {
            sim.reset_connections(&pod.vm().await.name).await;
            seen(&pod, "WaitProcess", 1 + reset).await;
            assert_eq!(agent.echo(b"hello").await.unwrap(), b"hello");
        }
        assert_ends_normally(&sim, &pod, &agent, waiting).await;
    });
}

#[test]
fn during_a_redial_each_call_is_failed_answered_or_held_as_is_safe() {
    rig::run(async |sim| {
        let relay = sim.start_relay_at_scale(1).await;
        let _daemon = sim.serve().with_relay().start().await;
        let pod = sim.pod("web").await;
        let (agent, _) = pod.run_with_pause().await;
        let waiting = pending_wait(&pod, &agent).await;

        // A call that changes state, an unknown one and a health check are in flight at the break.
        sim.set_condition("web", Condition::SilentAgent).await;
        let (signal, unknown, check, ()) =
            tokio::join!(agent.signal_process("app"), agent.echo(b"once"), agent.check(), async {
                for (method, times) in [("SignalProcess", 1), ("Echo", 1), ("Check", 2)] {
                    seen(&pod, method, times).await;
                }
                // The redial lasts for as long as the agent stays silent.
                sim.reset_connections(&pod.vm().await.name).await;
            });
        assert_eq!(signal.unwrap_err().code(), Code::Unavailable);
        assert_eq!(unknown.unwrap_err().code(), Code::Unavailable);
        check.unwrap();

        // New calls wait for the guest, unless their caller has given up by then.
        let impatient = Agent(agent.0.with_timeout(Duration::from_millis(1)));
        impatient.create_container(Vec::new()).await.unwrap_err();
        let (held, ()) = tokio::join!(agent.echo(b"held"), async {
            agent.check().await.unwrap();
            assert!(!relay.log().contains("reconnected"));
            sim.set_condition("web", Condition::Healthy).await;
        });
        assert_eq!(held.unwrap(), b"held");
        let calls = pod.guest().await.calls;
        assert_eq!([calls["SignalProcess"], calls["Echo"], calls["WaitProcess"]], [1, 2, 2]);
        assert_eq!(calls["CreateContainer"], 1, "only the pause container");
        assert_ends_normally(&sim, &pod, &agent, waiting).await;
    });
}

#[test]
fn a_cut_of_ten_seconds_does_not_end_the_pod() {
    rig::run(async |sim| {
        // The kernel's retransmissions cannot be sped up, so this runs in real time.
        let _relay = sim.start_relay_at_scale(1).await;
        let _daemon = sim.serve().with_relay().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        let waiting = pending_wait(&pod, &agent).await;

        sim.set_condition("web", Condition::Unreachable).await;
        let as_the_go_shim = Agent(agent.0.with_timeout(Duration::from_secs(30)));
        let (check, ()) = tokio::join!(as_the_go_shim.check(), async {
            tokio::time::sleep(Duration::from_secs(10)).await;
            sim.set_condition("web", Condition::Healthy).await;
        });
        check.unwrap();
        assert_ends_normally(&sim, &pod, &agent, waiting).await;
    });
}

#[test]
fn a_cut_that_outlasts_the_connection_is_bridged_by_a_redial() {
    rig::run(async |sim| {
        let relay = sim.start_relay_at_scale(5).await;
        let _daemon = sim.serve().with_relay().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        let waiting = pending_wait(&pod, &agent).await;

        sim.set_condition("web", Condition::Unreachable).await;
        agent.check().await.unwrap();
        assert_contains(&relay.log(), "redialling");
        sim.set_condition("web", Condition::Healthy).await;
        seen(&pod, "WaitProcess", 2).await;
        assert_ends_normally(&sim, &pod, &agent, waiting).await;
    });
}

#[test]
fn another_vm_at_the_address_gets_no_call() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        let waiting = pending_wait(&pod, &agent).await;
        sim.set_condition("web", Condition::WrongCertificate).await;
        sim.reset_connections(&pod.vm().await.name).await;
        assert_contains(waiting.await.unwrap().unwrap_err().message(), "TLS refused");
        sim.assert_nothing_left().await;
    });
}

async fn assert_a_reset_ends_the_pod(sim: &Sim, serve: Launch) {
    let _relay = sim.start_relay().await;
    let _daemon = serve.with_relay().start().await;
    let pod = sim.pod("web").await;
    let agent = pod.run().await;
    let waiting = pending_wait(&pod, &agent).await;
    sim.reset_connections(&pod.vm().await.name).await;
    let failure = waiting.await.unwrap().unwrap_err();
    assert_eq!(failure.code(), Code::Unavailable);
    assert_contains(failure.message(), "might reach another VM");
    sim.assert_nothing_left().await;
}

#[test]
fn there_is_no_redial_with_custom_tls() {
    rig::run(async |sim| {
        let server = generate_simple_self_signed(["podvm-server".into()]).unwrap();
        let client = generate_simple_self_signed(["node".into()]).unwrap();
        let (server_cert, client_cert) = (server.cert.pem(), client.cert.pem());
        let server_key = server.signing_key.serialize_pem();
        sim.set_image(
            json!({"server_cert": server_cert, "server_key": server_key, "client_ca": client_cert}),
        )
        .await;
        let serve = (sim.serve().env_file("CACERT_FILE", &server_cert))
            .env_file("CERT_FILE", &client_cert)
            .env_file("CERT_KEY", &client.signing_key.serialize_pem());
        assert_a_reset_ends_the_pod(&sim, serve).await;
    });
}

#[test]
fn there_is_no_redial_without_tls() {
    rig::run(async |sim| {
        sim.set_image(json!({"disable_tls": true})).await;
        assert_a_reset_ends_the_pod(&sim, sim.serve().arg("--disable-tls")).await;
    });
}
