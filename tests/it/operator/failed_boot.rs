//! What an operator learns of a guest that never answers.

use std::net::Ipv4Addr;

use futures_util::future::join_all;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::RouteType;
use serde_json::json;

use super::assert_exit;
use crate::rig::{self, Code, Condition, Kubernetes, Pod, assert_contains, eventually};

/// Long enough for a busy machine to get as far as each guest lets it.
const PROXY_TIMEOUT: &str = "6s";

async fn failure(pod: &Pod) -> String {
    pod.create().await.unwrap();
    let status = pod.start().await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded, "{status}");
    status.message().into()
}

#[test]
fn the_error_says_how_far_it_got_and_the_serial_log_is_saved() {
    rig::run(async |sim| {
        let daemon = sim.serve().env("PROXY_TIMEOUT", PROXY_TIMEOUT).start().await;
        sim.fault(json!({"operation": "nic.get", "path": "nameless", "do": "status", "status": 404, "times": 0})).await;
        let cases = [
            ("nameless", Condition::Healthy, "no address", "subnet is full"),
            ("blocked", Condition::Unreachable, "no answer", "network security group"),
            ("closed", Condition::PortClosed, "port closed", "pod VM image"),
            ("impostor", Condition::WrongCertificate, "TLS refused", "certificates"),
            ("mute", Condition::SilentAgent, "agent silent", "kata-agent"),
        ];
        join_all(cases.map(async |(name, condition, stage, cause)| {
            sim.set_condition(name, condition).await;
            let pod = sim.pod(name).await;
            let message = failure(&pod).await;
            assert_contains(&message, stage);
            assert_contains(&message, cause);
            // Only the log's end is saved, and the impostor has had much to say since it booted.
            let line = match condition {
                Condition::WrongCertificate => "TLS handshake failed",
                _ => "Booting",
            };
            let vm = format!("podvm-{name}-{}", &pod.id[..8]);
            daemon.wait_for_log(&format!("serial log of {vm}: {line}")).await;
            pod.stop().await.unwrap();
        }))
        .await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_subnet_that_the_node_cannot_reach_is_told_apart_and_secure_boot_is_named() {
    rig::run(async |sim| {
        let pod_vm_subnet = RouteMessageBuilder::<Ipv4Addr>::new()
            .destination_prefix(Ipv4Addr::new(10, 225, 0, 0), 16);
        let route = pod_vm_subnet.kind(RouteType::Unreachable).build();
        rig::netlink().route().add(route).execute().await.unwrap();

        let serve = sim.serve().env("PROXY_TIMEOUT", PROXY_TIMEOUT);
        let _daemon = serve.env("ENABLE_SECURE_BOOT", "true").start().await;
        let message = failure(&sim.pod("web").await).await;
        assert_contains(&message, "ENABLE_SECURE_BOOT is on");
        assert_contains(&message, "no route");
        assert_contains(&message, "peered");
    });
}

#[test]
fn a_kept_vm_outlives_its_pod_and_its_daemon_but_not_its_time() {
    const KEEP_SECONDS: f64 = 8.0;
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        sim.set_condition("web", Condition::PortClosed).await;
        let serve = (sim.serve().env("KUBECONFIG", &cluster.kubeconfig))
            .env("PROXY_TIMEOUT", "2s")
            .env("KEEP_FAILED_VMS", format!("{KEEP_SECONDS}s"));
        let mut daemon = serve.start().await;
        let pod = sim.pod("web").await;
        let (message, vm) = tokio::join!(failure(&pod), pod.vm());
        assert_contains(&message, &format!("vm console {}", vm.name));
        pod.stop().await.unwrap();
        eventually("the PeerPod is released", async || cluster.has_released(&vm.name)).await;
        daemon.kill().await;

        assert_exit(&sim.command(&["vm", "console", &vm.name]).output().await, 0, "");
        let _daemon = serve.start().await;
        sim.assert_nothing_left().await;
        // A slow machine can only make the deletion later.
        let log: Vec<serde_json::Value> = sim.get("/requests").await;
        let delete = log.iter().find(|request| request["operation"] == "vm.delete").unwrap();
        assert!(delete["at"].as_f64().unwrap() >= vm.created_at + KEEP_SECONDS);
    });
}

#[test]
fn a_caller_that_leaves_a_long_silent_guest_gets_the_diagnosis_as_an_event() {
    rig::run_each(&[false, true], async |sim, &with_stop_vm| {
        let cluster = Kubernetes::start().await;
        sim.set_condition("web", Condition::PortClosed).await;
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay().env("KUBECONFIG", &cluster.kubeconfig);
        let daemon = serve.env("KEEP_FAILED_VMS", "1h").start().await;
        let pod = sim.pod("web").await;
        pod.create().await.unwrap();
        tokio::select! {
            // StopVM makes this return.
            _ = pod.start() => {}
            () = async {
                // Only a wait that is longer than any boot comes with a diagnosis.
                let waiting = cluster.event("PeerPodVMWaiting", "port closed").await;
                assert_contains(&waiting, "waiting for the guest to answer");
                if with_stop_vm {
                    pod.stop().await.unwrap();
                }
            } => {}
        }

        let vm = pod.vm().await.name;
        let failure = cluster.event("PeerPodVMFailed", "never answered").await;
        assert_contains(&failure, "port closed");
        assert_contains(&failure, &format!("vm console {vm}"));
        daemon.wait_for_log(&format!("serial log of {vm}: Booting")).await;
        eventually("the VM is kept", async || {
            daemon.metrics().await.sum("peerpod_sandboxes", &[("state", "kept")]) == 1.0
        })
        .await;
        let failed = daemon.metrics().await.sum("peerpod_starts_total", &[("outcome", "failed")]);
        assert_eq!((failed, sim.requests("vm.delete").await.len()), (1.0, 0));
    });
}

#[test]
fn a_caller_that_leaves_during_a_normal_boot_gets_no_report() {
    rig::run(async |sim| {
        sim.set_condition("web", Condition::Unreachable).await;
        // At Azure's own pace, no machine is slow enough to make the boot overdue.
        let serve = sim.serve().env("TIME_SCALE", 1).env("KEEP_FAILED_VMS", "1h");
        let daemon = serve.start().await;
        let pod = sim.pod("web").await;
        pod.create().await.unwrap();
        tokio::select! {
            outcome = pod.start() => panic!("the start ended: {outcome:?}"),
            () = eventually("the guest is dialled", async || !pod.tunnel_remotes().await.is_empty()) => {}
        }
        sim.assert_nothing_left().await;
        assert!(!daemon.log().contains("never answered"));
        assert_eq!(sim.requests("serial_log").await.len(), 0);
    });
}
