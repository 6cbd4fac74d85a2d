//! A pod's persistent disks: which are attached, where, and what the guest is told.

use std::fs;

use prost::Message;
use serde_json::{Value, json};

use crate::rig::messages::{CreateContainer, Storage};
use crate::rig::volumes::{
    DIRECT_VOLUMES, arriving_spec, disk, pod_with_disk, pod_with_uid, publish,
};
use crate::rig::{self, Code, Pod, Sim, assert_contains, eventually};

/// Each data disk's holder, by the disk's name.
async fn holders(sim: &Sim) -> Value {
    let disks = sim.inventory().await.data_disks.into_iter();
    disks.map(|disk| (disk["name"].as_str().unwrap().to_owned(), disk["holder"].clone())).collect()
}

/// The error of a pod that must fail before Azure is asked for a VM.
async fn refusal(sim: &Sim, pod: &Pod) -> String {
    let status = pod.try_run().await.err().expect("the pod started");
    pod.stop().await.unwrap();
    assert_eq!(sim.requests("vm.put").await.len(), 0);
    sim.assert_nothing_left().await;
    status.message().to_owned()
}

#[test]
fn two_pods_each_get_only_their_own_disks() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (db, plain) = (pod_with_uid(&sim, "db").await, pod_with_uid(&sim, "plain").await);
        let (cache, ..) = pod_with_disk(&sim, "cache").await;
        let ids =
            [disk(&sim, json!({"name": "db-a"})).await, disk(&sim, json!({"name": "db-b"})).await];
        publish(&db, "b", &ids[1]);
        publish(&db, "a", &ids[0]);
        let _agents = tokio::join!(db.run(), cache.run(), plain.run());

        let mut attached = db.vm().await.data_disks;
        assert_eq!(
            attached,
            [json!({"lun": 0, "name": "db-a"}), json!({"lun": 1, "name": "db-b"})]
        );
        attached = cache.vm().await.data_disks;
        assert_eq!(attached, [json!({"lun": 0, "name": "cache"})]);
        assert_eq!(plain.vm().await.data_disks.len(), 0);

        for pod in [db, cache, plain] {
            pod.stop().await.unwrap();
        }
        assert_eq!(holders(&sim).await, json!({"db-a": null, "db-b": null, "cache": null}));
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_replacement_waits_for_its_disk_while_the_old_vm_is_deleted() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (old, _, id) = pod_with_disk(&sim, "db").await;
        let agent = old.run().await;
        agent.check().await.unwrap();
        let new = pod_with_uid(&sim, "db").await;
        publish(&new, "data", &id);

        sim.fault(json!({"operation": "vm.delete", "do": "hold"})).await;
        drop(agent);
        sim.wait_until_held().await;
        let reads = sim.requests("disk.get").await.len();
        let (_agent, ()) = tokio::join!(new.run(), async {
            eventually("the disk is read again", async || {
                sim.requests("disk.get").await.len() > reads + 1
            })
            .await;
            assert_eq!(sim.requests("vm.put").await.len(), 1);
            sim.release_held().await;
        });
        assert_eq!(holders(&sim).await, json!({"db": new.vm().await.name}));

        new.stop().await.unwrap();
        sim.assert_nothing_left().await;
        let deletes = sim.requests("vm.delete").await;
        assert!(
            deletes
                .iter()
                .flat_map(|delete| &delete.query)
                .all(|query| !query.contains("forceDeletion=true"))
        );
    });
}

#[test]
fn a_disk_comes_back_from_a_start_that_failed() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (first, _, id) = pod_with_disk(&sim, "db").await;
        sim.fault(json!({"operation": "vm.put", "do": "fail_operation", "code": "OSProvisioningTimedOut"})).await;
        assert_contains(first.try_run().await.err().unwrap().message(), "OSProvisioningTimedOut");

        let second = pod_with_uid(&sim, "db").await;
        publish(&second, "data", &id);
        let _agent = second.run().await;
        assert_eq!(holders(&sim).await, json!({"db": second.vm().await.name}));
        second.stop().await.unwrap();
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_disk_with_no_zone_needs_a_vm_with_none_unless_it_is_zone_redundant() {
    rig::run(async |sim| {
        let _daemon = sim.serve().env("AZURE_ZONES", "1,2").start().await;
        for (name, zone_redundant, zone) in [("local", false, None), ("redundant", true, Some("1"))]
        {
            let pod = pod_with_uid(&sim, name).await;
            let seed =
                json!({"name": name, "zone_redundant": zone_redundant, "location": "East US 2"});
            publish(&pod, "data", &disk(&sim, seed).await);
            let _agent = pod.run().await;
            assert_eq!(pod.vm().await.zone.as_deref(), zone);
        }
    });
}

#[test]
fn a_zonal_disk_decides_the_zone() {
    rig::run(async |sim| {
        let _daemon = sim.serve().env("AZURE_ZONES", "1,2").start().await;
        let pod = pod_with_uid(&sim, "db").await;
        publish(&pod, "a", &disk(&sim, json!({"name": "anywhere", "zone_redundant": true})).await);
        publish(&pod, "b", &disk(&sim, json!({"name": "zonal", "zone": "2"})).await);
        let _agent = pod.run().await;
        assert_eq!(pod.vm().await.zone.as_deref(), Some("2"));
    });
}

#[test]
fn disks_that_no_vm_could_take_fail_the_pod_with_the_reason() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        sim.post("/vms", json!({"name": "someone-elses"})).await;
        let many: Vec<_> = (0..9).map(|n| json!({"name": format!("many{n}")})).collect();
        let cases = [
            (vec![json!({"name": "taken", "holder": "someone-elses"})], ["taken", "someone-elses"]),
            (vec![json!({"name": "abroad", "location": "japaneast"})], ["abroad", "japaneast"]),
            (
                vec![json!({"name": "one", "zone": "1"}), json!({"name": "two", "zone": "2"})],
                ["zone", "two"],
            ),
            (many, ["Standard_DC2as_v5", "9"]),
        ];
        for (disks, parts) in cases {
            let pod = pod_with_uid(&sim, "db").await;
            for (index, spec) in disks.into_iter().enumerate() {
                publish(&pod, &index.to_string(), &disk(&sim, spec).await);
            }
            let message = refusal(&sim, &pod).await;
            parts.iter().for_each(|part| assert_contains(&message, part));
        }

        let real = disk(&sim, json!({"name": "real"})).await;
        for (id, part) in
            [(real.replace("/real", "/absent"), "absent"), ("/dev/sdb".into(), "/dev/sdb")]
        {
            let pod = pod_with_uid(&sim, "db").await;
            publish(&pod, "data", &id);
            assert_contains(&refusal(&sim, &pod).await, part);
        }
    });
}

#[test]
fn a_second_pod_waits_for_the_first_and_names_it() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let (holder, _, id) = pod_with_disk(&sim, "db").await;
        let agent = holder.run().await;
        let rival = pod_with_uid(&sim, "rival").await;
        publish(&rival, "data", &id);
        let words = "is in use by the pod default/db on the node node-1";
        assert_contains(rival.try_run().await.err().unwrap().message(), words);
        assert_contains(&daemon.log(), &format!("waiting for disk db, which {words}"));
        agent.check().await.unwrap();

        let (next, reads) =
            (pod_with_uid(&sim, "next").await, sim.requests("disk.get").await.len());
        publish(&next, "data", &id);
        tokio::join!(next.run(), async {
            eventually("it waits", async || sim.requests("disk.get").await.len() > reads + 1).await;
            holder.stop().await.unwrap();
        });
    });
}

#[test]
fn of_two_pods_that_both_found_a_disk_free_azure_refuses_the_second() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (winner, _, id) = pod_with_disk(&sim, "db").await;
        let loser = pod_with_uid(&sim, "loser").await;
        publish(&loser, "data", &id);
        sim.fault(json!({"operation": "vm.put", "path": "loser", "do": "hold", "times": 0})).await;
        let (lost, _agent) = tokio::join!(loser.try_run(), async {
            sim.wait_until_held().await;
            let agent = winner.run().await;
            sim.clear_faults().await;
            sim.release_held().await;
            agent
        });
        assert_contains(lost.err().unwrap().message(), "already attached");
        assert_eq!(holders(&sim).await, json!({"db": winner.vm().await.name}));
    });
}

#[test]
fn a_pod_whose_uid_is_unknown_fails_on_a_node_with_direct_volumes() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        pod_with_disk(&sim, "db").await;
        assert_contains(&refusal(&sim, &sim.pod("under-containerd").await).await, "UID");
    });
}

#[test]
fn volumes_are_looked_for_where_the_setting_says() {
    rig::run(async |sim| {
        let _daemon = sim.serve().env("DIRECT_VOLUMES_DIR", "/run/elsewhere").start().await;
        let (pod, ..) = pod_with_disk(&sim, "db").await;
        fs::rename(DIRECT_VOLUMES, "/run/elsewhere").unwrap();
        let _agent = pod.run().await;
        assert_eq!(pod.vm().await.data_disks.len(), 1);
    });
}

#[test]
fn a_damaged_file_fails_only_its_own_pod() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let damaged = pod_with_uid(&sim, "damaged").await;
        let (_, file) = publish(&damaged, "data", "");
        fs::write(&file, "{\"device\": ").unwrap();
        assert_contains(&refusal(&sim, &damaged).await, file.to_str().unwrap());

        let (sound, ..) = pod_with_disk(&sim, "sound").await;
        let _agent = sound.run().await;
        assert_eq!(sound.vm().await.data_disks.len(), 1);
    });
}

#[test]
fn create_container_is_logged_and_passes_untouched_unless_it_is_damaged() {
    rig::run(async |sim| {
        let daemon = sim.serve().env("RUST_LOG", "info,peerpod_azure=trace").start().await;
        let pod = sim.pod("web").await;
        let (agent, _) = pod.run_with_pause().await;
        let storage = Storage {
            driver: "image_guest_pull".into(),
            driver_options: vec!["password=hunter2".into()],
            mount_point: "/run/kata-containers/c0ffee/rootfs".into(),
        };
        let mut request =
            CreateContainer { storages: vec![storage], ..Default::default() }.encode_to_vec();
        // Field 99, with a number that is longer than it need be.
        request.extend([0x98, 0x06, 0x81, 0x80, 0x00]);
        agent.create_container(request.clone()).await.unwrap();

        let damaged = agent.create_container(request[..9].into()).await;
        assert_eq!(damaged.unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(pod.guest().await.containers()[1..], [request]);
        let log = daemon.log();
        assert_contains(
            &log,
            "mount_point:/run/kata-containers/c0ffee/rootfs source: fstype: driver:image_guest_pull",
        );
        assert!(!log.contains("hunter2"));
    });
}

#[test]
#[ignore = "needs root, for loop devices"]
fn a_vm_formats_its_disk_on_scsi_and_on_nvme_and_the_next_finds_that() {
    rig::run_each(&["Standard_D2as_v5", "Standard_D2as_v6"], async |sim, size| {
        let serve = sim.serve().env("AZURE_INSTANCE_SIZE", size).env("DISABLECVM", true);
        let _daemon = serve.start().await;
        let id = disk(&sim, json!({"name": "db", "gib": 1})).await;
        for (access, refusal) in [("ro", Some("the disk db is blank")), ("rw", None), ("ro", None)]
        {
            let pod = pod_with_uid(&sim, "db").await;
            let (source, file) = publish(&pod, "data", &id);
            fs::write(file, json!({"device": id, "options": [access]}).to_string()).unwrap();
            let agent = pod.run().await;
            let created = pod.create_pause(&agent).await;
            if let Some(words) = refusal {
                assert_contains(created.unwrap_err().message(), words);
            } else {
                created.unwrap();
                let mounts = arriving_spec(&pod, &agent, &[&source, "/other"]).await.mounts;
                let sources = Vec::from_iter(mounts.into_iter().map(|it| it.source));
                assert_eq!(sources, ["/run/peerpod/volumes/data", "/other"]);
            }
            pod.stop().await.unwrap();
        }
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_pod_that_poses_as_anothers_mirror_gets_none_of_its_disks() {
    rig::run(async |sim| {
        let cluster = rig::Kubernetes::start().await;
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let (victim, ..) = pod_with_disk(&sim, "db").await;
        let uid = victim.name.split('_').nth(3).unwrap();
        cluster.put_pod("web", "its-own", json!({"kubernetes.io/config.mirror": uid}));
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        assert!(pod.vm().await.data_disks.is_empty());
    });
}
