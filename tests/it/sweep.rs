//! The node's sweep: what cleans up after a reboot, and what it must never touch.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{self, PODS_DIR, SOCKET, Shim, Sim, eventually};

fn our_tags(sandbox: &str) -> Value {
    json!({
        "peerpod-cluster": "ours",
        "peerpod-node": "node-1",
        "peerpod-sandbox": sandbox,
        "peerpod-namespace": "default",
        "peerpod-pod": "web",
    })
}

fn serve(sim: &Sim) -> rig::Launch {
    sim.serve().env("CLUSTER_NAME", "ours").env("NODE_NAME", "node-1").env("SWEEP_INTERVAL", "20ms")
}

async fn seed_orphan(sim: &Sim, name: &str) {
    sim.post("/vms", json!({"name": name, "tags": our_tags(name), "foreign": false})).await;
}

#[test]
fn only_an_old_vm_with_exactly_our_tags_is_swept() {
    rig::run(async |sim| {
        sim.scenario(json!({"page_size": 3})).await;
        let changes = [
            ("peerpod-cluster", json!("theirs")),
            ("peerpod-cluster", json!("Ours")),
            ("peerpod-cluster", Value::Null),
            ("peerpod-node", json!("node-10")),
            ("peerpod-node", Value::Null),
            ("peerpod-sandbox", Value::Null),
            ("peerpod-sandbox", json!("../x")),
            ("peerpod-cluster-uid", json!("another-cluster-of-the-same-name")),
        ];
        for (number, (tag, value)) in changes.into_iter().enumerate() {
            let name = format!("foreign-{number}");
            let mut tags = our_tags(&name);
            tags[tag] = value;
            tags.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            sim.post("/vms", json!({"name": name, "tags": tags})).await;
        }
        sim.post("/vms", json!({"name": "untagged"})).await;
        sim.post("/vms", json!({"name": "young", "tags": our_tags("young"), "age": 0})).await;
        sim.post("/vms", json!({"name": "ageless", "tags": our_tags("ageless"), "age": null}))
            .await;
        seed_orphan(&sim, "orphan").await;

        let daemon = serve(&sim).start().await;
        sim.assert_nothing_left().await;
        assert_eq!(sim.inventory().await.foreign_vms.len(), 11);
        assert_eq!(
            daemon.metrics().await.sum("peerpod_swept_vms_total", &[("scope", "node")]),
            1.0
        );
    });
}

#[test]
fn after_a_reboot_the_tags_find_what_the_journal_lost_and_spare_what_it_knows() {
    rig::run(async |sim| {
        let mut daemon = serve(&sim).env("USE_PUBLIC_IP", true).start().await;
        let before = sim.pod("before").await;
        before.run().await;
        daemon.kill().await;
        fs::remove_dir_all(PODS_DIR).unwrap();
        before.remove_netns().await;
        sim.scenario(json!({"quirks": {"cascade_fails": "always"}})).await;

        let _daemon = serve(&sim).env("SWEEP_GRACE", "2s").start().await;
        let after = sim.pod("after").await;
        let agent = after.run().await;
        seed_orphan(&sim, "marker").await;
        let only_after =
            async || sim.inventory().await.resources().iter().all(|name| name.contains("after"));
        eventually("the orphans are gone", only_after).await;
        sim.let_requests_pass("vm.list", 11).await;
        agent.check().await.unwrap();
        after.stop().await.unwrap();
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_list_that_fails_half_way_deletes_nothing_until_one_succeeds() {
    rig::run(async |sim| {
        sim.scenario(json!({"page_size": 1})).await;
        seed_orphan(&sim, "a").await;
        seed_orphan(&sim, "b").await;
        sim.fault(
            json!({"operation": "vm.list", "skip": 1, "times": 0, "do": "status", "status": 403}),
        )
        .await;
        let daemon = serve(&sim).start().await;
        daemon.wait_for_log("cannot sweep").await;
        eventually("it has tried again", async || sim.requests("vm.list").await.len() > 3).await;
        assert!(sim.requests("vm.delete").await.is_empty());
        sim.clear_faults().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn without_a_cluster_name_there_is_no_sweep_and_the_log_says_why() {
    rig::run(async |sim| {
        let daemon = serve(&sim).env("CLUSTER_NAME", "").start().await;
        daemon.wait_for_log("Set CLUSTER_NAME").await;
        assert!(sim.requests("vm.list").await.is_empty());
    });
}

#[test]
fn a_role_that_cannot_read_public_ips_can_finish_a_sweep() {
    rig::run(async |sim| {
        sim.scenario(json!({"denied": ["Microsoft.Network/publicIPAddresses/*"]})).await;
        seed_orphan(&sim, "orphan").await;
        let _daemon = serve(&sim).start().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_running_pod_keeps_its_vm_when_its_record_is_lost_and_gives_it_up_when_it_ends() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let mut daemon = serve(&sim).with_relay().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        agent.check().await.unwrap();
        daemon.kill().await;
        fs::remove_file(pod.record()).unwrap();

        let _daemon = serve(&sim).with_relay().env("SWEEP_GRACE", "1ms").start().await;
        sim.let_requests_pass("vm.list", 3).await;
        assert_eq!(sim.requests("vm.delete").await.len(), 0);
        agent.check().await.unwrap();

        drop(agent);
        pod.remove_netns().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_relay_that_does_not_answer_proves_no_vm_unused() {
    rig::run_each(&["stopped", "out of reach"], async |sim, &how| {
        let relay = sim.start_relay().await;
        let mut daemon = serve(&sim).with_relay().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;
        agent.check().await.unwrap();
        daemon.kill().await;
        fs::remove_file(pod.record()).unwrap();
        let socket = relay.relay_socket().await.unwrap();
        match how {
            "stopped" => relay.signal(Signal::SIGSTOP),
            _ => fs::rename(&socket, "/run/aside").unwrap(),
        }

        let _daemon = serve(&sim).with_relay().env("SWEEP_GRACE", "1ms").start().await;
        sim.let_requests_pass("vm.list", 2).await;
        assert_eq!(sim.requests("vm.delete").await.len(), 0);
        match how {
            "stopped" => relay.signal(Signal::SIGCONT),
            _ => fs::rename("/run/aside", &socket).unwrap(),
        }
        agent.check().await.unwrap();
        drop(agent);
        pod.remove_netns().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn after_a_reboot_it_sweeps_before_a_failed_preflight_ends_it() {
    rig::run(async |sim| {
        seed_orphan(&sim, "orphan").await;
        sim.scenario(json!({"way_out": "none"})).await;
        assert_eq!(serve(&sim).spawn().wait().await.code(), Some(1));
        assert_eq!(sim.leftovers().await, [""; 0]);
    });
}

#[test]
fn many_orphans_are_deleted_a_few_at_a_time() {
    rig::run(async |sim| {
        for number in 0..120 {
            seed_orphan(&sim, &format!("orphan-{number}")).await;
        }
        for operation in ["vm.get", "vm.delete"] {
            sim.fault(json!({"operation": operation, "do": "hold", "times": 0})).await;
        }
        // At the real pace, so that no held request runs out of time and makes room for another.
        let mut daemon = serve(&sim).env("TIME_SCALE", 1).start().await;
        sim.wait_until_held().await;
        // The next sweep is about a minute away at this pace, but StopVM for a stranger waits for one.
        for stranger in ["a", "b", "c"] {
            Shim::go(SOCKET).stop_vm(stranger).await.unwrap();
        }
        let at_once = sim.get::<Vec<Value>>("/held").await.len();
        assert!(at_once <= 36, "{at_once}");

        daemon.kill().await;
        sim.clear_faults().await;
        sim.post("/held/discard", json!({})).await;
        let _daemon = serve(&sim).start().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn in_a_large_cluster_a_restart_lists_no_vms_but_a_reboot_does() {
    rig::run(async |sim| {
        sim.scenario(json!({"page_size": 1})).await;
        for node in 0..25 {
            let tags = json!({
                "peerpod-cluster": "simulated", "peerpod-node": format!("other-{node}"),
                "peerpod-sandbox": "a", "peerpod-namespace": "default", "peerpod-pod": "web",
            });
            sim.post("/vms", json!({"name": format!("podvm-{node}"), "tags": tags})).await;
        }
        let pages = async || sim.requests("vm.list").await.len();
        let mut daemon = sim.serve().start().await;
        let note = format!("{PODS_DIR}/.next-sweep");
        eventually("the first sweep ends", async || fs::read(&note)).await;
        daemon.terminate().await;
        assert_eq!(pages().await, 25);

        // With a failed preflight it exits only once the sweep has had its say.
        let broken = sim.serve().env("AZURE_INSTANCE_SIZE", "Standard_D2as_v5");
        assert_eq!((broken.output().await.code, pages().await), (1, 25));
        fs::remove_dir_all(PODS_DIR).unwrap();
        assert_eq!((broken.output().await.code, pages().await), (1, 50));
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_sweep_of_many_orphans_costs_as_much_for_each_as_one_of_few() {
    rig::run_for(std::time::Duration::from_secs(1800), async |sim| {
        sim.scenario(json!({"buckets": 0, "page_size": 1000, "quota": {"cores": 100_000}})).await;
        let mut costs = Vec::new();
        for orphans in [500, 5000] {
            for number in 0..orphans {
                seed_orphan(&sim, &format!("orphan-{orphans}-{number}")).await;
            }
            let serve = serve(&sim).env("SWEEP_INTERVAL", "1h");
            let mut daemon = serve.start().await;
            let began = std::time::Instant::now();
            // It takes longer than `eventually` allows, and each scrape costs the daemon time.
            loop {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                let metrics = daemon.metrics().await;
                let swept = metrics.sum("peerpod_swept_vms_total", &[]);
                if (swept, metrics.sum("peerpod_pending_deletions", &[])) == (orphans.into(), 0.0) {
                    break;
                }
            }
            let (cpu, peak) = (daemon.cpu_time(), daemon.status_kib("VmHWM"));
            println!("{orphans} orphans: {:.1?}, {cpu:.1?} of CPU, {peak} KiB", began.elapsed());
            costs.push((cpu / orphans, peak / u64::from(orphans)));
            daemon.terminate().await;
            sim.assert_nothing_left().await;
        }
        let [(cpu, memory), (cpu_of_many, memory_of_many)] = costs[..] else { unreachable!() };
        assert!(cpu_of_many < 2 * cpu && memory_of_many <= memory, "{costs:?}");
    });
}
