//! `csi-controller`: the disks that it makes, and those that it leaves alone.

mod every_step;

use serde_json::{Value, json};
use tonic::Status;

use crate::rig::controller::{DISK_GROUP, claim, csi};
use crate::rig::{self, CLUSTER_UID, Code, Kubernetes, Sim, assert_contains};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, words: &str) {
    let status = outcome.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    assert_contains(status.message(), words);
}

async fn document(sim: &Sim, id: &str) -> Value {
    sim.get(&format!("/resources?id={id}")).await
}

#[test]
fn a_claim_gets_a_closed_and_tagged_disk_that_grows_and_goes() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let launch = sim.controller().env("KUBECONFIG", &cluster.kubeconfig);
        let controller = launch.env("TAGS", "cost=1,team=all").start_controller().await;
        let client = &controller.client;
        let parameters = [
            ("csi.storage.k8s.io/pvc/namespace", "shop"),
            ("csi.storage.k8s.io/pvc/name", "orders"),
            ("tags", "Team=shop,PEERPOD-CLAIM=forged"),
        ];
        let id = client.create(claim("pvc-1", 8, &parameters)).await.unwrap();
        assert!(id.ends_with(&format!("/{DISK_GROUP}/providers/Microsoft.Compute/disks/pvc-1")));
        let disk = document(&sim, &id).await;
        let tags = json!({
            "cost": "1", "Team": "shop", "peerpod-volume": "pvc-1", "peerpod-namespace": "shop",
            "peerpod-claim": "orders", "peerpod-cluster": "simulated", "peerpod-cluster-uid": CLUSTER_UID,
        });
        assert_eq!(disk["tags"], tags);
        assert_eq!(disk["sku"]["name"], "StandardSSD_ZRS");
        assert_eq!(disk["properties"]["networkAccessPolicy"], "DenyAll");
        assert_eq!(disk["properties"]["publicNetworkAccess"], "Disabled");

        assert_eq!(client.create(claim("pvc-1", 8, &parameters)).await.unwrap(), id);
        for (gib, parameters, words) in [
            (9, &[][..], "has 8 GiB"),
            (8, &[("skuName", "Premium_ZRS")], "is StandardSSD_ZRS"),
            (8, &[("diskEncryptionSetID", &sim.compute_id("diskEncryptionSets/k"))], "encryption"),
        ] {
            let other = client.create(claim("pvc-1", gib, parameters)).await;
            assert_refused(other, Code::AlreadyExists, words);
        }
        assert_eq!(sim.requests("disk.put").await.len(), 1);

        assert_eq!(client.grow(&id, 16).await.unwrap(), 16);
        assert_eq!(client.grow(&id, 12).await.unwrap(), 16);
        assert_eq!(sim.requests("disk.patch").await.len(), 1);
        client.delete(&id).await.unwrap();
        assert!(sim.inventory().await.data_disks.is_empty());
        client.delete(&id).await.unwrap();
        assert_refused(client.grow(&id, 32).await, Code::NotFound, "does not exist");
        assert!(sim.inventory().await.data_disks.is_empty());
    });
}

#[test]
fn the_class_sets_sku_zone_group_and_key_and_a_region_without_zrs_still_serves() {
    rig::run(async |sim| {
        let controller = sim.controller().start_controller().await;
        let client = &controller.client;
        let (set, kind) =
            (sim.compute_id("diskEncryptionSets/k"), "EncryptionAtRestWithPlatformAndCustomerKeys");
        sim.post("/resources", json!({"id": set, "properties": {"encryptionType": kind}})).await;
        let class = [
            ("skuName", "Premium_LRS"),
            ("zone", "2"),
            ("resourceGroup", "peerpods"),
            ("diskEncryptionSetID", &set),
        ];
        let id = client.create(claim("a", 1, &class)).await.unwrap();
        assert_eq!(id, sim.compute_id("disks/a"));
        assert_eq!(client.create(claim("a", 1, &class)).await.unwrap(), id);
        let disk = document(&sim, &id).await;
        assert_eq!([&disk["sku"]["name"], &disk["zones"][0]], ["Premium_LRS", "2"]);
        let encryption = json!({"diskEncryptionSetId": set, "type": kind});
        assert_eq!(disk["properties"]["encryption"], encryption);

        sim.scenario(json!({"quirks": {"no_zone_redundant_disks": true}})).await;
        let id = client.create(claim("b", 1, &[])).await.unwrap();
        assert_eq!(document(&sim, &id).await["sku"]["name"], "StandardSSD_LRS");
        assert_eq!(client.create(claim("b", 1, &[])).await.unwrap(), id);
        let named = client.create(claim("c", 1, &[("skuName", "StandardSSD_ZRS")])).await;
        assert_refused(named, Code::FailedPrecondition, "not supported");
    });
}

#[test]
fn a_claim_that_cannot_be_met_is_told_why_and_gets_no_disk() {
    rig::run(async |sim| {
        let controller = sim.controller().start_controller().await;
        let client = &controller.client;
        let mut block = claim("a", 1, &[]);
        block.volume_capabilities[0].access_type =
            Some(csi::volume_capability::AccessType::Block(Default::default()));
        let source = Some(Default::default());
        let clone =
            csi::CreateVolumeRequest { volume_content_source: source, ..claim("a", 1, &[]) };
        for (request, code, words) in [
            (block, Code::InvalidArgument, "volumeMode: Filesystem"),
            (clone, Code::InvalidArgument, "from a snapshot"),
            (claim("a", 1, &[("sku", "Premium_LRS")]), Code::InvalidArgument, "there are skuName"),
            (claim("a", 40_000, &[]), Code::OutOfRange, "32767 GiB"),
            (claim("a", 1, &[("resourceGroup", "absent")]), Code::FailedPrecondition, "correct"),
        ] {
            assert_refused(client.create(request).await, code, words);
        }
        sim.scenario(json!({"required_tag": "owner"})).await;
        assert_refused(client.create(claim("a", 1, &[])).await, Code::PermissionDenied, "TAGS");
        sim.scenario(json!({"denied": ["*/disks/write"]})).await;
        assert_refused(client.create(claim("a", 1, &[])).await, Code::PermissionDenied, "grant");
        // An earlier try may have made the disk, so the provisioner must not forget the claim.
        sim.scenario(json!({"denied": ["*/disks/*"]})).await;
        assert_refused(client.create(claim("a", 1, &[])).await, Code::Unavailable, "grant");
        assert!(sim.inventory().await.data_disks.is_empty());
    });
}

#[test]
fn no_disk_is_taken_over_or_deleted_while_it_is_attached() {
    rig::run(async |sim| {
        let controller = sim.controller().start_controller().await;
        let client = &controller.client;
        let vm = sim.post("/vms", json!({"name": "db"})).await;
        sim.post("/disks", json!({"name": "theirs", "holder": "db"})).await;
        let id = sim.compute_id("disks/theirs");
        let class = [("resourceGroup", "peerpods"), ("skuName", "Premium_LRS")];
        let same_name = client.create(claim("theirs", 30, &class)).await;
        assert_refused(same_name, Code::AlreadyExists, "peerpod-volume");
        assert_refused(client.delete(&id).await, Code::FailedPrecondition, "attached to");
        client.delete(vm["id"].as_str().unwrap()).await.unwrap();

        assert_eq!(client.grow(&id, 31).await.unwrap(), 31);
        sim.scenario(json!({"quirks": {"no_online_resize": true}})).await;
        assert_refused(client.grow(&id, 32).await, Code::FailedPrecondition, "stop the pod");
        for operation in ["disk.put", "disk.delete", "vm.delete"] {
            assert!(sim.requests(operation).await.is_empty(), "{operation}");
        }
    });
}

#[test]
fn a_second_call_for_a_disk_is_turned_away_and_one_for_another_is_not() {
    rig::run(async |sim| {
        let controller = sim.controller().start_controller().await;
        let client = &controller.client;
        sim.fault(json!({"operation": "disk.put", "do": "hold"})).await;
        let others = async {
            sim.wait_until_held().await;
            assert_refused(client.create(claim("a", 1, &[])).await, Code::Aborted, "another call");
            client.create(claim("b", 1, &[])).await.unwrap();
            sim.release_held().await;
        };
        tokio::join!(client.create(claim("a", 1, &[])), others).0.unwrap();
    });
}

#[test]
fn no_sweep_or_command_deletes_a_volumes_disk() {
    rig::run(async |sim| {
        // In the VMs' group, with the cluster's tags, and named like a lost VM's OS disk.
        let launch = sim.controller().env("AZURE_DISK_RESOURCE_GROUP", "");
        let controller = launch.env("CLUSTER_NAME", "ours").start_controller().await;
        let tags = "peerpod-node=node,peerpod-sandbox=s,peerpod-pod=web";
        let class = [("csi.storage.k8s.io/pvc/namespace", "shop"), ("tags", tags)];
        controller.client.create(claim("podvm-web-0123abcd-disk", 1, &class)).await.unwrap();

        let cluster = Kubernetes::start().await;
        let settings = [("CLUSTER_NAME", "ours"), ("NODE_NAME", "node"), ("SWEEP_GRACE", "0")];
        for command in [&["vm", "delete", "--all", "--yes"][..], &["vm", "sweep", "--delete"]] {
            let launch = sim.command(command).env("KUBECONFIG", &cluster.kubeconfig);
            let output = launch.envs(&settings).output().await;
            assert_eq!(output.code, 0, "{output:#?}");
        }
        let _daemon = sim.serve().envs(&settings).env("SWEEP_INTERVAL", "1s").start().await;
        sim.let_requests_pass("vm.list", 2).await;
        assert!(sim.requests("disk.delete").await.is_empty());
        assert_eq!(sim.inventory().await.data_disks.len(), 1);
    });
}
