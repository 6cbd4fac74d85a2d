//! Leaving nothing in Azure: `vm delete --all`, parts with no VM, and `network teardown`.

use serde_json::json;

use super::assert_exit;
use crate::rig::{self, Launch, Sim, assert_contains};

fn command(sim: &Sim, line: &str) -> Launch {
    sim.command(&Vec::from_iter(line.split(' '))).env("HOME", "/run/home")
}

/// Leaves the VM of `kept`, and the parts of the VM of `evicted`, with no daemon.
async fn abandon_two_vms(sim: &Sim) -> String {
    sim.scenario(json!({"quirks": {"cascade_fails": "always"}})).await;
    let mut daemon = sim.serve().env("USE_PUBLIC_IP", true).start().await;
    let (kept, evicted) = (sim.pod("kept").await, sim.pod("evicted").await);
    let _agents = (kept.run().await, evicted.run().await);
    let name = evicted.vm().await.name;
    daemon.kill().await;
    sim.evict(&name).await;
    name
}

#[test]
fn parts_with_no_vm_are_listed_and_go_with_all_the_vms() {
    rig::run(async |sim| {
        let evicted = abandon_two_vms(&sim).await;
        let listed = command(&sim, "vm list").output().await.stdout;
        let (_, strays) = listed.split_once("Parts that have no VM").expect(&listed);
        assert_eq!(strays.lines().filter(|line| line.starts_with(&evicted)).count(), 3, "{strays}");
        assert!(!strays.contains("kept"));

        assert_exit(&command(&sim, "vm delete --all").output().await, 1, "nothing was deleted");
        assert_eq!(sim.inventory().await.vms.len(), 1);
        let deleted = command(&sim, "vm delete --all --yes").output().await;
        assert_exit(&deleted, 0, "still reserves the NIC");
        assert_eq!(sim.inventory().await.resources(), [""; 0]);
    });
}

#[test]
fn another_clusters_vm_stays_and_so_do_parts_that_may_be_its_clusters() {
    rig::run(async |sim| {
        let evicted = abandon_two_vms(&sim).await;
        let mut tags = sim.inventory().await.vms[0].tags.clone();
        tags.insert("peerpod-cluster".into(), "other".into());
        sim.post("/vms", json!({"name": "podvm-theirs", "tags": tags})).await;
        assert_exit(&command(&sim, "vm delete --all --yes").output().await, 0, "another cluster's");
        let left = sim.inventory().await;
        assert_eq!((left.vms.len(), left.foreign_vms.len()), (0, 1));
        assert!(left.nics.len() == 1 && left.nics[0].starts_with(&evicted), "{left:?}");
        assert_eq!(sim.get::<Vec<String>>("/violations").await, [""; 0]);
    });
}

#[test]
fn teardown_undoes_setup_once_the_subnet_is_empty() {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "no_subnet"})).await;
        assert_exit(&command(&sim, "network setup").output().await, 0, "");
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        let teardown = command(&sim, "network teardown --yes");
        assert_exit(&teardown.output().await, 1, "has 1 NICs");
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;

        let plan = command(&sim, "network teardown --dry-run").output().await.stdout;
        assert_eq!(plan.matches("delete ").count(), 4, "{plan}");
        assert_exit(&command(&sim, "network teardown").output().await, 1, "nothing was deleted");
        assert_exit(&teardown.output().await, 0, "Deleting the security group");
        assert_exit(&teardown.output().await, 0, "nothing to delete");
        let again = command(&sim, "network setup --dry-run").output().await;
        assert_eq!(again.stdout.matches("create ").count(), 4, "{again:#?}");
    });
}

#[test]
fn teardown_leaves_what_setup_did_not_make() {
    rig::run(async |sim| {
        let output = command(&sim, "network teardown --yes").output().await;
        assert_exit(&output, 0, "nothing to delete");
        assert_contains(&output.stderr, "Leaving");
        assert_eq!(sim.get::<Vec<String>>("/violations").await, [""; 0]);
    });
}

#[test]
fn a_mistyped_name_does_not_pass_for_a_finished_clean_up() {
    rig::run(async |sim| {
        abandon_two_vms(&sim).await;
        let cluster = sim.inventory().await.vms[0].tags["peerpod-cluster"].clone();
        let delete = command(&sim, "vm delete --all --yes --cluster-name typo");
        assert_exit(
            &delete.output().await,
            0,
            &format!("Leaving the VMs of the cluster {cluster:?}"),
        );

        let typo = sim.network_id("virtualNetworks/typo");
        let teardown = command(&sim, &format!("network teardown --yes --vnet {typo}"));
        assert_exit(&teardown.output().await, 0, "typo does not exist");
    });
}
