//! What pods survive when `serve` or the relay goes away.

use std::collections::BTreeSet;
use std::fs;

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use crate::rig::{self, Busy, Connection, Daemon, SOCKET, Shim, Sim, eventually};

async fn vm_names(sim: &Sim) -> BTreeSet<String> {
    sim.inventory().await.vms.into_iter().map(|vm| vm.name).collect()
}

async fn running(daemon: &Daemon) -> f64 {
    daemon.metrics().await.sum("peerpod_sandboxes", &[("state", "running")])
}

#[test]
fn twenty_busy_pods_survive_twenty_restarts() {
    rig::run(async |sim| {
        let _relay = sim.start_relay_at_scale(1).await;
        let serve = sim.serve().with_relay().env("PEERPODS_LIMIT_PER_NODE", 21);
        let mut daemon = serve.start().await;
        let mut pods =
            join_all((0..20).map(async |n| Busy::start(&sim, &format!("pod{n}")).await)).await;
        let (vms, puts) = (vm_names(&sim).await, sim.requests("vm.put").await.len());

        for restart in 0..20 {
            let next = match restart % 5 {
                1 => serve.clone().env("TAGS", format!("restart={restart}")),
                2 => serve.clone().env("VXLAN_PORT", 4790).env("TLS_MIN_VERSION", "VersionTLS13"),
                3 => serve.clone().env("SWEEP_INTERVAL", "100ms").env("SWEEP_GRACE", "100ms"),
                _ => serve.clone(),
            };
            // As in a rolling update, the successor is sometimes there before the old one goes.
            let early = (restart % 4 == 0).then(|| next.spawn());
            if let Some(early) = &early {
                early.wait_for_log("waiting for the journal's lock").await;
            }
            if restart % 2 == 0 {
                assert!(daemon.terminate().await.success());
            } else {
                daemon.kill().await;
            }
            join_all(pods.iter_mut().map(Busy::assert_flowing)).await;
            daemon = early.unwrap_or_else(|| next.spawn());
            daemon.wait_until_serving().await;

            let pod = &pods[restart].pod;
            let id = pod.shim.get_info(&pod.namespace, &pod.name, false).await.unwrap();
            assert_eq!(id, pod.vm().await.id);
            assert_eq!(running(&daemon).await, 20.0);
        }
        join_all(pods.iter_mut().map(Busy::assert_flowing)).await;
        assert_eq!(vm_names(&sim).await, vms);
        assert_eq!(sim.requests("vm.put").await.len(), puts);
        assert_eq!(sim.requests("vm.delete").await.len(), 0);

        let mut new = Busy::start(&sim, "new").await;
        new.assert_flowing().await;
        join_all(pods.into_iter().chain([new]).map(Busy::finish)).await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn pods_that_ended_while_serve_was_away_are_cleaned_up() {
    rig::run(async |sim| {
        let relay = sim.start_relay().await;
        let serve = sim.serve().with_relay();
        let mut daemon = serve.start().await;
        let (left, evicted) = (sim.pod("left").await, sim.pod("evicted").await);
        let (mut stays, left_agent, _evicted_agent) =
            tokio::join!(Busy::start(&sim, "stays"), left.run(), evicted.run());
        left_agent.check().await.unwrap();

        daemon.kill().await;
        drop(left_agent);
        sim.evict(&evicted.vm().await.name).await;
        relay.wait_for_log("redialling for").await;
        let daemon = serve.start().await;

        let only = BTreeSet::from([stays.pod.vm().await.name]);
        eventually("one pod remains", async || {
            vm_names(&sim).await == only && running(&daemon).await == 1.0
        })
        .await;
        stays.assert_flowing().await;
        stays.finish().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn the_closed_agent_connection_stands_in_for_runtime_rs_lost_stop() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay();
        let mut daemon = serve.start().await;
        let mut pod = sim.pod("web").await;
        pod.shim =
            Shim::Connected(Connection::open(SOCKET).await.unwrap().with_timeout(rig::TIMEOUT));
        let agent = pod.run().await;

        daemon.terminate().await;
        let _daemon = serve.start().await;
        pod.stop().await.unwrap_err();
        agent.check().await.unwrap();
        drop(agent);
        sim.assert_nothing_left().await;
    });
}

#[test]
fn killing_the_relay_ends_its_pods_and_new_ones_start() {
    rig::run(async |sim| {
        let mut relay = sim.start_relay().await;
        let _daemon = sim.serve().with_relay().start().await;
        let agents =
            join_all(["a", "b", "c"].map(async |name| sim.pod(name).await.run().await)).await;
        for agent in &agents {
            agent.check().await.unwrap();
        }
        let old = vm_names(&sim).await;

        // A pod that starts while there is no relay waits for one.
        relay.kill().await;
        let (mut new, _relay) = tokio::join!(Busy::start(&sim, "new"), async {
            eventually("the new VM exists", async || vm_names(&sim).await != old).await;
            sim.start_relay().await
        });
        eventually("the old VMs are gone", async || vm_names(&sim).await.is_disjoint(&old)).await;
        new.assert_flowing().await;
        new.finish().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn stop_vm_needs_no_relay() {
    rig::run(async |sim| {
        let mut relay = sim.start_relay().await;
        let _daemon = sim.serve().with_relay().start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        relay.kill().await;
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_relay_that_cannot_be_reached_proves_nothing() {
    rig::run(async |sim| {
        let relay = sim.start_relay_at_scale(1).await;
        let serve =
            sim.serve().with_relay().env("SWEEP_INTERVAL", "100ms").env("SWEEP_GRACE", "2s");
        let mut daemon = serve.start().await;
        let mut busy = Busy::start(&sim, "web").await;

        // First its socket is missing, and then it is there but frozen.
        let (socket, aside) = (relay.relay_socket().await.unwrap(), "/run/aside");
        for frozen in [false, true] {
            daemon.kill().await;
            match frozen {
                true => relay.signal(Signal::SIGSTOP),
                false => fs::rename(&socket, aside).unwrap(),
            }
            daemon = serve.start().await;
            daemon.wait_for_log("does not answer").await;
            busy.pod.assert_reachable().await;
            assert_eq!(running(&daemon).await, 1.0);
            match frozen {
                true => relay.signal(Signal::SIGCONT),
                false => fs::rename(aside, &socket).unwrap(),
            }
            busy.assert_flowing().await;
        }
        assert_eq!(sim.requests("vm.delete").await.len(), 0);

        // It is watched again as soon as it is back.
        busy.hang_up();
        sim.assert_nothing_left().await;
    });
}

#[test]
fn with_the_relay_in_process_a_restart_ends_the_pods_cleanly() {
    rig::run(async |sim| {
        let mut daemon = sim.serve().start().await;
        let agent = sim.pod("web").await.run().await;
        agent.check().await.unwrap();
        daemon.terminate().await;
        assert_eq!(sim.requests("vm.delete").await.len(), 0);
        let _daemon = sim.serve().start().await;
        sim.assert_nothing_left().await;
    });
}
