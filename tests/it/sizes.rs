//! Which VM a pod gets, and what it gets when Azure is short of that.

use serde_json::{Value, json};

use crate::rig::{self, Code, Launch, Sim, assert_contains, eventually};

const SMALL: &str = "Standard_DC2as_v5";
const SMALL_FAMILY: &str = "standardDCASv5Family";
/// The same shape, on another quota.
const TWIN: &str = "Standard_DC2ads_v5";
const GPU: &str = "Standard_NCC40ads_H100_v5";

fn serve(sim: &Sim, sizes: &[&str]) -> Launch {
    sim.serve().env("AZURE_INSTANCE_SIZES", sizes.join(","))
}

/// At this pace a hold lasts longer than any test.
fn with_lasting_holds(serve: Launch) -> Launch {
    serve.env("TIME_SCALE", 3)
}

async fn size_for(sim: &Sim, annotations: &[(&str, &str)]) -> Result<String, rig::Status> {
    let pod =
        annotations.iter().fold(sim.pod("web").await, |pod, (key, value)| pod.annotate(key, value));
    pod.try_run().await?;
    Ok(pod.vm().await.size)
}

/// The size and zone of every PUT so far.
async fn asked(sim: &Sim) -> Vec<String> {
    let describe = |put: &rig::Request| {
        let size = put.body["properties"]["hardwareProfile"]["vmSize"].as_str().unwrap();
        format!("{size}/{}", put.body["zones"][0].as_str().unwrap_or_default())
    };
    sim.requests("vm.put").await.iter().map(describe).collect()
}

#[test]
fn a_pod_gets_the_default_or_else_the_smallest_size_that_fits_from_either_list() {
    rig::run_each(&[json!([]), json!(["Microsoft.Compute/skus/read"])], async |sim, denied| {
        sim.scenario(json!({"denied": denied, "page_size": 4})).await;
        let (cpus, memory) = ("Standard_F8s_v2", "Standard_E4as_v5");
        let (default, twin) = ("Standard_D2as_v5", "Standard_D2_v3");
        let _daemon = serve(&sim, &[memory, cpus, twin, default])
            .env("AZURE_INSTANCE_SIZE", default)
            .env("AZURE_OS_DISK_TYPE", "StandardSSD_LRS")
            .env("DISABLECVM", true)
            .start()
            .await;
        let lists = sim.requests("skus").await.len();
        for (annotations, size) in [
            (&[("default_vcpus", "8"), ("default_memory", "8192")][..], cpus),
            (&[("default_vcpus", "2.1")], cpus),
            (&[("default_memory", "20000")], memory),
            (&[("default_vcpus", "1"), ("default_memory", "2048")], default),
            (&[("machine_type", "standard_e4as_v5")], memory),
            (&[], default),
        ] {
            assert_eq!(size_for(&sim, annotations).await.unwrap(), size, "{annotations:?}");
        }
        assert_eq!(sim.requests("skus").await.len(), lists, "the list is cached");

        let error = size_for(&sim, &[("default_vcpus", "16")]).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        for part in ["a pod of 16 vCPUs", "Standard_F8s_v2 (8 vCPUs, 16384 MiB"] {
            assert_contains(error.message(), part);
        }
        let error = size_for(&sim, &[("machine_type", "Standard_D8as_v5")]).await.unwrap_err();
        let upstreams = r#"requested instance type ("Standard_D8as_v5") is not part of supported instance types list"#;
        assert_contains(error.message(), upstreams);
    });
}

#[test]
fn gpu_sizes_are_kept_for_gpu_pods() {
    rig::run_each(&[json!([]), json!(["Microsoft.Compute/skus/read"])], async |sim, denied| {
        sim.scenario(json!({"denied": denied})).await;
        let _daemon = serve(&sim, &[GPU, SMALL]).start().await;
        assert_eq!(size_for(&sim, &[("default_gpus", "1")]).await.unwrap(), GPU);
        let error = size_for(&sim, &[("default_vcpus", "16")]).await.unwrap_err();
        assert_contains(error.message(), "kept for GPU pods");
    });
}

#[test]
fn restricted_sizes_and_zones_are_not_asked_for() {
    rig::run(async |sim| {
        sim.scenario(json!({"restrictions": [{"size": TWIN}, {"size": SMALL, "zones": ["1"]}]}))
            .await;
        let _daemon = serve(&sim, &[TWIN, SMALL]).env("AZURE_ZONES", "1,3").start().await;
        size_for(&sim, &[("default_vcpus", "1")]).await.unwrap();
        assert_eq!(asked(&sim).await, [format!("{SMALL}/3")]);
    });
}

#[test]
fn a_pod_falls_back_by_zone_and_size_and_the_next_go_straight_there() {
    rig::run_each(&[false, true], async |sim, late_quota_errors| {
        let _daemon =
            with_lasting_holds(serve(&sim, &[SMALL, TWIN])).env("AZURE_ZONES", "1,2").start().await;
        sim.scenario(json!({
            "quota": {SMALL_FAMILY: 0},
            "shortages": [{"size": TWIN, "zone": "1"}],
            "quirks": {"late_quota_errors": late_quota_errors},
        }))
        .await;
        let first = sim.pod("first").await;
        first.run().await;
        first.assert_reachable().await;
        let mut expected = vec![format!("{SMALL}/1"), format!("{TWIN}/1"), format!("{TWIN}/2")];
        assert_eq!(asked(&sim).await, expected);

        futures_util::future::try_join_all((0..10).map(|_| size_for(&sim, &[]))).await.unwrap();
        expected.extend(vec![format!("{TWIN}/2"); 10]);
        assert_eq!(asked(&sim).await, expected);
        eventually("nothing is left of the failures", async || {
            sim.inventory().await.resources().len() == 11 * 3
        })
        .await;
    });
}

#[test]
fn there_is_no_falling_back_from_a_named_size_or_to_an_ordinary_one() {
    rig::run(async |sim| {
        let _daemon = serve(&sim, &[SMALL, TWIN, "Standard_D2as_v5"]).start().await;
        sim.scenario(json!({"shortages": [{"size": SMALL}]})).await;
        let error = size_for(&sim, &[("machine_type", SMALL)]).await.unwrap_err();
        assert_eq!(
            (error.code(), asked(&sim).await),
            (Code::ResourceExhausted, vec![format!("{SMALL}/")])
        );

        sim.scenario(json!({"shortages": [{}]})).await;
        let error = size_for(&sim, &[]).await.unwrap_err();
        for part in ["(1) ", "(2) ", SMALL, TWIN, "AllocationFailed", "AZURE_INSTANCE_SIZES"] {
            assert_contains(error.message(), part);
        }
        assert!(asked(&sim).await.iter().all(|put| put.contains("_DC")));
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_replaced_pod_waits_for_its_predecessors_quota() {
    rig::run(async |sim| {
        let daemon = serve(&sim, &[SMALL, TWIN]).env("TIME_SCALE", 10).start().await;
        sim.scenario(json!({"quota": {SMALL_FAMILY: 2}})).await;
        let old = sim.pod("web").await;
        old.run().await;
        sim.fault(json!({"operation": "vm.delete", "do": "hold"})).await;
        let replace = async {
            sim.wait_until_held().await;
            let release = async {
                daemon.wait_for_log("to free quota").await;
                sim.release_held().await;
            };
            tokio::join!(size_for(&sim, &[]), release).0
        };
        assert_eq!(tokio::join!(replace, old.stop()).0.unwrap(), SMALL);
    });
}

#[test]
fn a_pod_may_name_only_an_allowed_image_and_changes_nobody_elses() {
    rig::run(async |sim| {
        let _daemon =
            sim.serve().env("AZURE_ALLOWED_IMAGES", "/SharedGalleries/podvms").start().await;
        let shared = "/SharedGalleries/podvms/Images/podvm/Versions/1.0.0";
        for image in [
            "/SharedGalleries/podvms2/Images/podvm",
            "/SharedGalleries/podvms/../x/Images/i",
            "ubuntu",
        ] {
            assert_eq!(
                size_for(&sim, &[("image", image)]).await.unwrap_err().code(),
                Code::InvalidArgument
            );
        }
        size_for(&sim, &[("image", shared)]).await.unwrap();
        size_for(&sim, &[]).await.unwrap();
        let puts = sim.requests("vm.put").await;
        let images: Vec<&Value> = puts
            .iter()
            .map(|put| &put.body["properties"]["storageProfile"]["imageReference"])
            .collect();
        let default = sim.setting("AZURE_IMAGE_ID");
        assert_eq!(
            images,
            [
                &json!({"sharedGalleryImageId": shared}),
                &json!({"communityGalleryImageId": default})
            ]
        );
    });
}

#[test]
fn the_operators_shape_reaches_the_vm() {
    rig::run(async |sim| {
        let pool = sim.network_id("loadBalancers/kubernetes/backendAddressPools/kubernetes");
        let group = format!(
            "/subscriptions/{}/resourceGroups/peerpods",
            sim.setting("AZURE_SUBSCRIPTION_ID")
        );
        let identity =
            format!("{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pod-vms");
        let _daemon = (sim.serve().arg("--zone=3"))
            .env("AZURE_SPOT", true)
            .env("AZURE_OS_DISK_TYPE", "StandardSSD_LRS")
            .env("ROOT_VOLUME_SIZE", 64)
            .env("AZURE_VM_IDENTITY_ID", &identity)
            .env("AZURE_LB_BACKEND_POOL_IDS", &pool)
            .start()
            .await;
        let pod = sim.pod("web").await;
        pod.run().await;
        let vm = pod.vm().await;
        assert_eq!((vm.zone.as_deref(), vm.spot, vm.pools.len()), (Some("3"), true, 1));
        let body = sim.requests("vm.put").await.remove(0).body;
        assert_eq!(
            body["identity"],
            json!({"type": "UserAssigned", "userAssignedIdentities": {identity: {}}})
        );
        assert_eq!(body["properties"]["evictionPolicy"], "Delete");
        let disk = &body["properties"]["storageProfile"]["osDisk"];
        assert_eq!(
            (&disk["diskSizeGB"], &disk["managedDisk"]["storageAccountType"]),
            (&json!(64), &json!("StandardSSD_LRS"))
        );
    });
}

#[test]
fn fallback_keeps_the_kind_of_tee_unless_it_is_allowed_not_to() {
    const TDX: &str = "Standard_DC2es_v5";
    rig::run_each(&[json!([]), json!(["Microsoft.Compute/skus/read"])], async |sim, denied| {
        sim.scenario(json!({"denied": denied, "quota": {SMALL_FAMILY: 0}})).await;
        let mut daemon = serve(&sim, &[SMALL, TDX]).start().await;
        for annotations in [&[][..], &[("default_vcpus", "2")]] {
            let error = size_for(&sim, annotations).await.unwrap_err();
            assert_contains(error.message(), "AZURE_ALLOW_TEE_CHANGE");
        }
        assert_eq!(size_for(&sim, &[("machine_type", TDX)]).await.unwrap(), TDX);
        daemon.kill().await;

        let mut daemon = serve(&sim, &[SMALL, TDX, TWIN]).start().await;
        assert_eq!(size_for(&sim, &[]).await.unwrap(), TWIN);
        daemon.kill().await;
        let _daemon = serve(&sim, &[SMALL, TDX]).env("AZURE_ALLOW_TEE_CHANGE", true).start().await;
        assert_eq!(size_for(&sim, &[]).await.unwrap(), TDX);
    });
}

#[test]
fn a_spot_vm_that_is_evicted_while_being_made_is_followed_by_the_next_placement() {
    rig::run_each(&[json!([]), json!(["*/operations/read"])], async |sim, denied| {
        // The first VM's creation outlasts the test, and its guest stays silent.
        sim.scenario(json!({"denied": denied, "timing": {"create": [9000, 9000]}})).await;
        let daemon = sim.serve().env("AZURE_SPOT", true).env("AZURE_ZONES", "1,2").start().await;
        let pod = sim.pod("web").await;
        let evict = async {
            let vm = pod.vm().await;
            sim.scenario(json!({"timing": {"create": [24, 45]}})).await;
            sim.evict(&vm.name).await;
        };
        tokio::join!(pod.run(), evict);
        assert_eq!(asked(&sim).await, [format!("{SMALL}/1"), format!("{SMALL}/2")]);
        assert_contains(&daemon.log(), "was evicted");
    });
}

#[test]
fn a_size_that_a_policy_denies_is_passed_over() {
    rig::run(async |sim| {
        let evaluated = json!([{"path": "type"}, {"path": "properties.hardwareProfile.vmSize"}]);
        let info = json!({"evaluationDetails": {"evaluatedExpressions": evaluated}});
        let violations = json!([{"type": "PolicyViolation", "info": info}]);
        let error = json!({"code": "RequestDisallowedByPolicy", "additionalInfo": violations});
        let body = json!({"error": error}).to_string();
        let denial = json!({"operation": "vm.put", "do": "answer", "status": 403, "body": body});
        let _daemon = with_lasting_holds(serve(&sim, &[SMALL, TWIN])).start().await;
        sim.fault(denial.clone()).await;
        assert_eq!(size_for(&sim, &[]).await.unwrap(), TWIN);

        sim.fault(denial).await;
        let refusal = sim.pod("later").await.try_run().await.err().unwrap();
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert_contains(refusal.message(), "to what the policy allows");
    });
}
