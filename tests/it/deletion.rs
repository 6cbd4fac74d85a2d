//! A VM that is unwanted goes, whatever stands in the way, and nothing of anyone else's goes with it.

use std::fs;

use serde_json::json;

use crate::rig::volumes::disk;
use crate::rig::{self, Condition, Daemon, Pod, Sim, eventually};

async fn running(sim: &Sim) -> (Daemon, Pod) {
    let daemon = sim.serve().start().await;
    let pod = sim.pod("web").await;
    pod.run().await;
    (daemon, pod)
}

#[test]
fn only_arms_own_404_proves_that_a_vm_is_gone() {
    let pages = ["<html><h1>404 Not Found</h1></html>", "", r#"{"code": "NotFound"}"#];
    rig::run_each(&pages, async |sim, page| {
        let (_daemon, pod) = running(&sim).await;
        let before = sim.get::<Vec<rig::Request>>("/requests").await.len();
        sim.fault(json!({"path": "/subscriptions/", "do": "answer", "status": 404, "body": page, "times": 0})).await;
        pod.stop().await.unwrap();
        eventually("it has asked several times", async || {
            sim.get::<Vec<rig::Request>>("/requests").await.len() > before + 5
        })
        .await;
        sim.clear_faults().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_deletion_whose_operation_cannot_be_read_is_finished_by_reading_the_vm() {
    rig::run_each(&[503, 403, 404], async |sim, status| {
        let (_daemon, pod) = running(&sim).await;
        sim.scenario(json!({"quirks": {"cascade_fails": "always"}})).await;
        sim.fault(json!({"operation": "poll", "do": "status", "status": status, "times": 0})).await;
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;
    });
}

#[test]
fn nothing_is_touched_of_a_vm_that_was_retagged_as_someone_elses() {
    rig::run(async |sim| {
        let (mut daemon, pod) = running(&sim).await;
        daemon.kill().await;
        sim.give_away(&pod.vm().await.name, json!({"owner": "someone"})).await;

        let _daemon = sim.serve().start().await;
        eventually("the record is gone", async || !pod.record().exists()).await;
        for operation in ["vm.delete", "nic.delete", "disk.delete"] {
            assert_eq!(sim.requests(operation).await.len(), 0, "{operation}");
        }
        assert_eq!(sim.inventory().await.foreign_vms.len(), 1);
    });
}

#[test]
fn a_disk_that_was_attached_by_hand_gets_an_orderly_shutdown() {
    rig::run(async |sim| {
        let (_daemon, pod) = running(&sim).await;
        disk(&sim, json!({"name": "by-hand", "holder": pod.vm().await.name})).await;
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;
        let deletions = sim.requests("vm.delete").await;
        let query = deletions[0].query.as_deref().unwrap();
        assert!(!query.contains("forceDeletion=true"), "{query}");
    });
}

#[test]
fn a_lock_on_a_vm_does_not_hold_up_the_shutdown() {
    rig::run(async |sim| {
        let (mut daemon, pod) = running(&sim).await;
        sim.fault(json!({"operation": "vm.delete", "do": "status", "status": 409, "code": "ScopeLocked", "times": 0})).await;
        pod.stop().await.unwrap();
        daemon.kill().await;

        // At the real pace, a daemon that sat out its grace would outlast the rig's patience.
        let mut daemon = sim.serve().env("TIME_SCALE", 1).start().await;
        daemon.wait_for_log("ScopeLocked").await;
        assert!(daemon.terminate().await.success());

        sim.clear_faults().await;
        let _daemon = sim.serve().start().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn stop_vm_finds_the_vm_of_a_lost_or_damaged_record_however_young() {
    rig::run_each(&[None, Some("{\"version\": 1, ")], async |sim, contents| {
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay().env("SWEEP_GRACE", "2h");
        let mut daemon = serve.start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        agent.check().await.unwrap();
        daemon.kill().await;
        match contents {
            Some(damaged) => fs::write(pod.record(), damaged).unwrap(),
            None => fs::remove_file(pod.record()).unwrap(),
        }

        let _daemon = serve.start().await;
        pod.stop().await.unwrap();
        drop(agent);
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_damaged_record_goes_with_its_vm_once_its_pod_has_gone() {
    rig::run(async |sim| {
        let (mut daemon, pod) = running(&sim).await;
        daemon.kill().await;
        fs::write(pod.record(), "\0\0\0").unwrap();
        pod.remove_netns().await;
        let serve = sim.serve().env("SWEEP_GRACE", "1s").env("SWEEP_INTERVAL", "20ms");
        let _daemon = serve.start().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_deletion_does_not_wait_for_a_clock_that_was_set_back() {
    rig::run(async |sim| {
        let (mut daemon, pod) = running(&sim).await;
        sim.fault(json!({"operation": "vm.delete", "do": "status", "status": 409, "times": 0}))
            .await;
        pod.stop().await.unwrap();
        daemon.kill().await;
        // What the record looks like from a year earlier.
        let mut record: serde_json::Value =
            serde_json::from_slice(&fs::read(pod.record()).unwrap()).unwrap();
        let due = &mut record["vms"][0]["delete_at"];
        assert!(due.is_string());
        *due = json!(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(365 * 24));
        fs::write(pod.record(), record.to_string()).unwrap();

        sim.clear_faults().await;
        let _daemon = sim.serve().start().await;
        sim.assert_nothing_left().await;
    });
}

/// Starts a daemon that is allowed two VMs, and leaves it with two that are kept.
async fn with_two_kept_vms(sim: &Sim) -> Daemon {
    sim.set_condition("silent", Condition::PortClosed).await;
    let serve = sim.serve().env("PEERPODS_LIMIT_PER_NODE", 1).env("KEEP_FAILED_VMS", "1h");
    let mut daemon = serve.clone().env("PROXY_TIMEOUT", "2s").start().await;
    for name in ["silent-1", "silent-2"] {
        let pod = sim.pod(name).await;
        assert!(pod.try_run().await.is_err());
        pod.stop().await.unwrap();
    }
    assert_eq!(sim.inventory().await.vms.len(), 2);
    daemon.kill().await;
    serve.start().await
}

#[test]
fn the_oldest_kept_vm_gives_way_to_a_pod() {
    rig::run(async |sim| {
        let _daemon = with_two_kept_vms(&sim).await;
        sim.pod("web").await.run().await;
        eventually("one kept VM is left", async || sim.inventory().await.vms.len() == 2).await;
        let names: Vec<_> = sim.inventory().await.vms.into_iter().map(|vm| vm.name).collect();
        assert!(!names.iter().any(|name| name.contains("silent-1")), "{names:?}");
    });
}

#[test]
fn a_kept_vm_that_is_deleted_by_hand_stops_counting() {
    rig::run(async |sim| {
        let _daemon = with_two_kept_vms(&sim).await;
        for vm in sim.inventory().await.vms {
            sim.evict(&vm.name).await;
        }
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_vm_that_came_and_went_unseen_leaves_no_part() {
    rig::run(async |sim| {
        sim.scenario(json!({"quirks": {"cascade_fails": "always"}})).await;
        let serve = sim.serve().env("USE_PUBLIC_IP", true);
        let mut daemon = serve.start().await;
        sim.fault(json!({"operation": "vm.put", "do": "hold", "applied": true})).await;
        let pod = sim.pod("web").await;
        let (_, ()) = tokio::join!(pod.try_run(), async {
            eventually("it has its parts", async || sim.inventory().await.disks.len() == 1).await;
            daemon.kill().await;
        });
        sim.evict(&pod.vm().await.name).await;
        assert_eq!(sim.inventory().await.resources().len(), 3);

        let _daemon = serve.start().await;
        sim.assert_nothing_left().await;
    });
}
