//! `image import`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{assert_exit, check};
use crate::rig::{self, Launch, Sim, assert_contains};

const MIB: u64 = 1 << 20;
const FILE: &str = "/run/podvm.raw";

/// A disk that is zeros but for the two ends of its GPT, and `data` across the edge of a chunk.
fn write_image(size: u64, data: &[u8]) {
    let file = File::create(FILE).unwrap();
    file.set_len(size).unwrap();
    let last_sector = (size / 512 - 1).to_le_bytes();
    let gpt = b"EFI PART";
    for (at, bytes) in
        [(512, &gpt[..]), (544, &last_sector), (size - 512, gpt), (4 * MIB - 2, data)]
    {
        file.write_all_at(bytes, at).unwrap();
    }
}

fn import(sim: &Sim) -> Launch {
    sim.command(&["image", "import", FILE]).env("AZURE_IMAGE_ID", "")
}

/// Imports the file, and checks that the version is that file and all that is left.
async fn assert_imports(sim: &Sim, launch: Launch) -> String {
    let output = launch.output().await;
    assert_exit(&output, 0, "is ready");
    assert!(!output.stderr.contains("simulated-signature"), "{output:#?}");
    let id = output.stdout.strip_prefix("AZURE_IMAGE_ID=").unwrap().trim_end().to_owned();

    let mut disk = std::fs::read(FILE).unwrap();
    disk.resize(disk.len().next_multiple_of(MIB as usize).max(20 * MIB as usize), 0);
    let hash = digest(&SHA256, &disk);
    let sha256 = hash.as_ref().iter().fold(String::new(), |hex, it| format!("{hex}{it:02x}"));
    let version: Value = sim.get(&format!("/resources?id={id}")).await;
    assert_eq!(version["properties"]["simulatedSha256"], sha256);
    assert_eq!(version["properties"]["provisioningState"], "Succeeded");

    assert!(sim.inventory().await.data_disks.is_empty());
    let image = version["properties"]["storageProfile"]["source"]["id"].as_str().unwrap();
    let url = format!("{}/resources?id={image}", sim.setting("SIM_CONTROL"));
    assert_eq!(sim.http.get(url).send().await.unwrap().status(), 404);
    assert_eq!(sim.get::<Value>("/violations").await, json!([]));
    id
}

#[test]
fn an_imported_image_is_the_file_and_starts_a_pod() {
    rig::run(async |sim| {
        write_image(33 * MIB + 512, &vec![7; 5 * MIB as usize]);
        let id = assert_imports(&sim, import(&sim)).await;
        assert_eq!(id, sim.compute_id("galleries/peerpod_eastus2/images/podvm/versions/1.0.0"));
        // The GPT's two ends, three parts of the data, and the footer.
        assert_eq!(sim.requests("pages.put").await.len(), 6);
        assert_eq!(assert_imports(&sim, import(&sim)).await, id);
        assert_eq!(sim.requests("disk.put").await.len(), 1);

        // This size is confidential, and has only NVMe.
        let settings = [("AZURE_IMAGE_ID", &*id), ("AZURE_INSTANCE_SIZE", "Standard_DC2es_v6")];
        check(&sim, &settings).await.assert_all_pass();
        let _daemon = sim.serve().envs(&settings).start().await;
        sim.pod("web").await.run().await.check().await.unwrap();

        write_image(5 * MIB, b"another");
        let taken = import(&sim).arg("--image-version=1.0.0").output().await;
        assert_exit(&taken, 1, "made from another file");
        assert_contains(&assert_imports(&sim, import(&sim)).await, "/versions/2.0.0");
    });
}

#[test]
fn a_bad_file_or_a_name_in_use_stops_it_before_any_upload() {
    rig::run(async |sim| {
        std::fs::write(FILE, b"QFI\xfb").unwrap();
        assert_exit(&import(&sim).output().await, 2, "podvm.raw is a qcow2 image; convert it");
        write_image(5 * MIB, b"");
        let plain = import(&sim).arg("--gallery=podvms").arg("--name=plain");
        assert_exit(&plain.output().await, 1, "give another --name");
        assert!(sim.requests("disk.put").await.is_empty());
    });
}

#[test]
fn an_import_that_is_killed_at_any_step_is_finished_by_the_next() {
    // Each request that changes something: its operation, and how many of that come before it.
    let steps = [
        ("gallery.put", 0),
        ("image.put", 0),
        ("disk.put", 0),
        ("disk.open", 0),
        ("pages.put", 1),
        ("pages.put", 4),
        ("disk.close", 0),
        ("image.put", 1),
        ("image_version.put", 0),
        ("disk.delete", 0),
        ("image.delete", 0),
    ];
    // Killed before a request has its effect, it leaves what it would after the one before.
    rig::run_each(&steps, async |sim, &(operation, skip)| {
        write_image(5 * MIB, b"data");
        sim.fault(json!({"operation": operation, "skip": skip, "do": "hold", "applied": true}))
            .await;
        let mut killed = import(&sim).spawn_process();
        sim.wait_until_held().await;
        killed.kill().await;
        assert_contains(&assert_imports(&sim, import(&sim)).await, "/versions/1.0.0");
        assert_eq!(sim.requests("disk.put").await.len(), 1);
        if (operation, skip) == ("pages.put", 4) {
            assert_eq!(sim.requests(operation).await.len(), 6, "only the footer is sent again");
        }
    });
}

#[test]
fn passing_faults_are_outlasted_and_a_version_that_fails_is_made_by_the_next_run() {
    rig::run(async |sim| {
        write_image(5 * MIB, b"data");
        let failure =
            json!({"operation": "image_version.put", "do": "fail_operation", "code": "Oops"});
        sim.fault(failure).await;
        sim.fault(json!({"operation": "pages.put", "do": "status", "status": 503})).await;
        sim.fault(json!({"operation": "disk.close", "do": "lose", "applied": true})).await;
        let failed = import(&sim).output().await;
        assert_exit(&failed, 1, "Oops");
        assert_exit(&failed, 1, "named peerpod-import-eastus2-");
        assert_contains(&assert_imports(&sim, import(&sim)).await, "/versions/1.0.0");
        assert_eq!(sim.requests("disk.open").await.len(), 1);
    });
}
