//! Size, image, disk and security type must agree, and we should know before Azure says so.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::rig::volumes::{pod_with_disk, pod_with_uid};
use crate::rig::{self, Code, Launch, Sim, assert_contains};

type Settings<'a> = &'a [(&'a str, &'a str)];

const IMAGES: &str = "/CommunityGalleries/podvms/Images";
const SCSI_ONLY: &str = "/CommunityGalleries/podvms/Images/plain/Versions/1.0.0";
const PAID: &str = "/SharedGalleries/podvms/Images/podvm/Versions/1.0.0";
const LATEST: &str = "/CommunityGalleries/podvms/Images/podvm/Versions/latest";
const ORDINARY: (&str, &str) = ("DISABLECVM", "true");
const SIZE: &str = "AZURE_INSTANCE_SIZE";
const IMAGE: &str = "AZURE_IMAGE_ID";

#[derive(Debug)]
struct Case {
    settings: Settings<'static>,
    /// What `check` tells the operator to change.
    fix: &'static str,
    /// What Azure says if it is asked all the same.
    refusal: &'static str,
    /// A size that would do in its place.
    other_size: Option<&'static str>,
}

const fn of_size(settings: Settings<'static>, fix: &'static str, refusal: &'static str) -> Case {
    Case { settings, fix, refusal, other_size: Some("Standard_D4as_v5") }
}

const CASES: [Case; 7] = [
    of_size(
        &[ORDINARY, (SIZE, "Standard_D2as_v6"), (IMAGE, SCSI_ONLY)],
        "disk controller SCSI",
        "cannot boot with OS image or disk",
    ),
    of_size(&[ORDINARY, (SIZE, "Standard_DS2")], "generation V2", "Hypervisor Generation"),
    of_size(&[ORDINARY, (SIZE, "Standard_D2_v3")], "StandardSSD_LRS", "storage account type"),
    of_size(&[ORDINARY, (SIZE, "Standard_DC2as_v5")], "unset DISABLECVM", "'<NULL>' security type"),
    Case {
        other_size: Some("Standard_DC4as_v5"),
        ..of_size(&[(SIZE, "Standard_D2as_v5")], "DISABLECVM=true", "not supported for creation")
    },
    Case {
        settings: &[("ROOT_VOLUME_SIZE", "5"), (IMAGE, LATEST)],
        fix: "raise ROOT_VOLUME_SIZE to 6",
        refusal: "OperationNotAllowed",
        other_size: None,
    },
    Case {
        settings: &[(IMAGE, PAID)],
        fix: "AZURE_IMAGE_PLAN=p:p:gold",
        refusal: "VMMarketplaceInvalidInput",
        other_size: None,
    },
];

async fn add_purchase_plan(sim: &Sim) {
    let plan = json!({"purchasePlan": {"name": "gold", "publisher": "p", "product": "p"}});
    let id = "/SharedGalleries/podvms/Images/podvm";
    sim.post("/resources", json!({"id": id, "properties": plan})).await;
}

/// The daemon can then learn neither the sizes' capabilities nor the image's.
async fn hide_the_catalogue(sim: &Sim) {
    sim.scenario(json!({"denied": ["*/skus/read", "*Galleries/images/*"]})).await;
}

async fn asked(sim: &Sim) -> Vec<Value> {
    let puts = sim.requests("vm.put").await.into_iter();
    puts.map(|mut put| put.body["properties"]["hardwareProfile"]["vmSize"].take()).collect()
}

fn with_sizes(sim: &Sim, case: &Case, other: &str) -> (Launch, &'static str) {
    let size = case.settings.iter().find(|(name, _)| *name == SIZE).unwrap().1;
    (sim.serve().envs(case.settings).env("AZURE_INSTANCE_SIZES", format!("{size},{other}")), size)
}

#[test]
fn check_fails_with_the_fix_where_azure_would_refuse() {
    rig::run_each(&CASES, async |sim, case| {
        add_purchase_plan(&sim).await;
        let report = sim.command(&["check"]).envs(case.settings).output().await;
        assert_eq!(report.code, 1);
        assert_contains(&report.stdout, case.fix);
        assert_eq!(sim.serve().envs(case.settings).spawn().wait().await.code(), Some(1));

        hide_the_catalogue(&sim).await;
        let _daemon = sim.serve().envs(case.settings).start().await;
        // The second pod must get Azure's words too, and not only "skipped".
        for name in ["first", "second"] {
            let error = sim.pod(name).await.try_run().await.err().unwrap();
            assert_eq!(error.code(), Code::FailedPrecondition, "{error}");
            assert_contains(error.message(), case.refusal);
        }
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_size_that_cannot_work_is_never_tried_or_else_only_once() {
    rig::run_each(&CASES[..5], async |sim, case| {
        let other = case.other_size.unwrap();
        let (serve, size) = with_sizes(&sim, case, other);
        let mut daemon = serve.start().await;
        sim.pod("known").await.run().await;
        assert_eq!(asked(&sim).await, [other]);
        daemon.kill().await;

        hide_the_catalogue(&sim).await;
        let _daemon = serve.env("AZURE_ZONES", "1,2").start().await;
        for name in ["first", "second"] {
            sim.pod(name).await.run().await;
        }
        assert_eq!(asked(&sim).await, [other, size, other, other]);
    });
}

#[test]
fn a_pods_own_image_is_checked_and_takes_no_size_from_other_pods() {
    rig::run(async |sim| {
        add_purchase_plan(&sim).await;
        let (nvme, scsi) = ("Standard_D2as_v6", "Standard_D4as_v5");
        let serve = sim.serve().envs(&[ORDINARY, (SIZE, nvme), ("AZURE_INSTANCE_SIZES", scsi)]);
        let serve = serve.env("AZURE_ALLOWED_IMAGES", "*");
        let mut daemon = serve.start().await;
        let paid = sim.pod("paid").await.annotate("image", PAID);
        assert_contains(paid.create().await.unwrap_err().message(), "purchase plan");
        sim.pod("known").await.annotate("image", SCSI_ONLY).run().await;
        daemon.kill().await;

        hide_the_catalogue(&sim).await;
        let _daemon = serve.start().await;
        sim.pod("unknown").await.annotate("image", SCSI_ONLY).run().await;
        sim.pod("usual").await.run().await;
        assert_eq!(asked(&sim).await, [scsi, nvme, scsi, nvme]);
    });
}

#[test]
fn a_pod_with_a_disk_gets_a_size_that_can_use_it_or_is_told_why_not() {
    rig::run(async |sim| {
        let (size, why) = ("Standard_D2_v3", "without Premium disks");
        let other = "Standard_D4as_v5";
        let serve =
            sim.serve().envs(&[ORDINARY, (SIZE, size), ("AZURE_OS_DISK_TYPE", "Standard_LRS")]);
        let _daemon = serve.env("AZURE_INSTANCE_SIZES", format!("{size},{other}")).start().await;
        pod_with_disk(&sim, "db").await.0.run().await;
        let named = pod_with_disk(&sim, "named").await.0.annotate("machine_type", size);
        assert_contains(named.try_run().await.err().unwrap().message(), why);
        pod_with_uid(&sim, "web").await.run().await;
        assert_eq!(asked(&sim).await, [other, size]);
    });
}

#[test]
fn a_subnet_in_another_subscription_fails_the_check() {
    rig::run(async |sim| {
        let theirs = "11111111-1111-4111-8111-111111111111";
        let subnet =
            sim.setting("AZURE_SUBNET_ID").replace(&sim.setting("AZURE_SUBSCRIPTION_ID"), theirs);
        let report = sim.command(&["check"]).env("AZURE_SUBNET_ID", subnet).output().await;
        assert_eq!(report.code, 1);
        assert_contains(&report.stdout, &format!("set AZURE_SUBSCRIPTION_ID={theirs}"));
    });
}

fn draw_settings(sim: &Sim, rng: &mut Rng) -> Vec<(&'static str, String)> {
    let mut pick = |choices: &[&str]| rng.choice(choices).unwrap().to_string();
    let disable_cvm = pick(&["true", "false"]);
    // Mostly a size of the right kind, or few combinations would get as far as a pod.
    let size = match &*disable_cvm {
        "true" => ["D2as_v5", "D2as_v6", "D2_v3", "DS2", "D2ps_v5", "B1ls", "F8s_v2", "DC2as_v5"],
        _ => [
            "DC2as_v5",
            "DC2es_v5",
            "DC2es_v6",
            "DC2as_v6",
            "DC4ads_v5",
            "EC4as_v5",
            "DC4es_v6",
            "DC2s_v3",
        ],
    };
    let (private, managed) =
        (sim.compute_id("galleries/podvms/images"), sim.compute_id("images/managed"));
    let gallery = pick(&[IMAGES, IMAGES, "/SharedGalleries/podvms/Images", &private]);
    let image = pick(&["podvm", "podvm", "plain"]);
    let in_gallery = format!("{gallery}/{image}/Versions/{}", pick(&["1.0.0", "2.0.0", "latest"]));
    vec![
        ("DISABLECVM", disable_cvm),
        (SIZE, format!("Standard_{}", pick(&size))),
        (IMAGE, pick(&[&in_gallery, &in_gallery, &in_gallery, &in_gallery, &managed])),
        (
            "AZURE_OS_DISK_TYPE",
            pick(&["Premium_LRS", "Premium_ZRS", "StandardSSD_LRS", "Standard_LRS"]),
        ),
        ("ROOT_VOLUME_SIZE", pick(&["0", "0", "5", "30"])),
        ("ENABLE_SECURE_BOOT", pick(&["true", "false"])),
        ("AZURE_SPOT", pick(&["true", "false"])),
    ]
}

#[test]
fn whatever_check_passes_starts_a_pod() {
    rig::run_each(&[1, 2, 3, 4], async |sim, &seed| {
        let mut rng = Rng::with_seed(seed);
        add_purchase_plan(&sim).await;
        let security = ["ConfidentialVM", "TrustedLaunch", "ConfidentialVmSupported", ""];
        let features = json!([{"name": "SecurityType", "value": security[seed as usize - 1]}]);
        let generation = if seed == 4 { "V1" } else { "V2" };
        let properties = json!({"features": features, "hyperVGeneration": generation});
        let plain = format!("{IMAGES}/plain");
        sim.post("/resources", json!({"id": plain, "properties": properties})).await;

        let mut passed = 0;
        for _ in 0..20 {
            let settings = draw_settings(&sim, &mut rng);
            let with = |launch: Launch| settings.iter().fold(launch, |it, (k, v)| it.env(k, v));
            if with(sim.command(&["check"])).output().await.code == 0 {
                passed += 1;
                let mut daemon = with(sim.serve()).start().await;
                let started = sim.pod("web").await.try_run().await;
                assert!(started.is_ok(), "{settings:?}: {:?}", started.err());
                daemon.kill().await;
            }
        }
        assert!((3..18).contains(&passed), "{passed}");
    });
}
