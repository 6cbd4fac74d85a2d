//! Warm VMs: who gets one, and what the pod then has.

mod demand;
mod failures;
mod lost_node;
mod pool;
mod restart;
mod updates;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::rig::volumes::{pod_with_disk, pod_with_uid};
use crate::rig::{self, Daemon, Kubernetes, Launch, Shape, Sim, assert_contains};

const SIZES: (&str, &str) = ("AZURE_INSTANCE_SIZES", "Standard_DC2as_v5,Standard_DC4as_v5");

fn serve(sim: &Sim, count: usize) -> Launch {
    sim.serve().env("WARM_VMS", count)
}

async fn with_pool(serve: &Launch, count: usize) -> Daemon {
    let daemon = serve.start().await;
    daemon.wait_for_pool(count).await;
    daemon
}

fn is_warm(vm: &str) -> bool {
    vm.starts_with("podvm-warm-")
}

/// The VMs that Azure knows as warm, and is not deleting.
async fn tagged_warm(sim: &Sim) -> Vec<String> {
    let vms = sim.inventory().await.vms.into_iter();
    let vms = vms.filter(|vm| vm.tags.contains_key("peerpod-warm") && vm.state != "Deleting");
    vms.map(|vm| vm.name).collect()
}

async fn misses(daemon: &Daemon, reason: &str) -> f64 {
    daemon.metrics().await.sum("peerpod_warm_misses_total", &[("reason", reason)])
}

/// A daemon with no pool finishes the deletions that the one before it began.
pub async fn assert_nothing_left_after(sim: &Sim, mut daemon: Daemon, serve: &Launch) {
    assert!(daemon.terminate().await.success());
    let _next = serve.clone().env("WARM_VMS", 0).start().await;
    sim.assert_nothing_left().await;
}

#[test]
fn a_pod_of_any_shape_runs_on_a_warm_vm_while_azure_answers_nothing() {
    let shapes = [(Shape::Bridge, false), (Shape::PointToPoint, true), (Shape::Neighbour, true)];
    rig::run_each(&shapes, async |sim, &(shape, has_relay)| {
        let _relay = sim.start_relay().await;
        let serve = if has_relay { serve(&sim, 1).with_relay() } else { serve(&sim, 1) };
        let daemon = with_pool(&serve, 1).await;
        let pod = sim.shaped_pod("web", shape).await;

        sim.fault(json!({"do": "hold", "times": 0})).await;
        let (_agent, vm) = pod.run_with_pause().await;
        pod.assert_reachable().await;
        assert!(is_warm(&vm), "{vm}");
        assert_contains(&pod.shim.get_info("default", "web", false).await.unwrap(), &vm);
        daemon.wait_for_log("a warm start").await;
        daemon.wait_for_log("the tunnel carries packets both ways").await;
        sim.clear_faults().await;
        sim.release_held().await;

        daemon.wait_for_pool(1).await;
        let metrics = daemon.metrics().await;
        assert_eq!(metrics.sum("peerpod_warm_hits_total", &[]), 1.0);
        assert!(metrics.sum("peerpod_warm_idle_seconds_total", &[]) > 0.0);
        pod.stop().await.unwrap();
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}

#[test]
fn pods_that_come_at_once_each_get_a_vm_of_their_own() {
    rig::run(async |sim| {
        let serve = serve(&sim, 3);
        let daemon = with_pool(&serve, 3).await;
        let pool = tagged_warm(&sim).await;
        let pods = join_all((0..5).map(async |n| sim.pod(&format!("web-{n}")).await)).await;
        let running = join_all(pods.iter().map(|pod| pod.run_with_pause())).await;

        let vms = std::collections::BTreeSet::from_iter(running.iter().map(|(_, vm)| vm));
        assert!(vms.len() == 5 && pool.iter().all(|vm| vms.contains(vm)), "{vms:?}");
        for pod in &pods {
            pod.assert_reachable().await;
            pod.stop().await.unwrap();
        }
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}

#[test]
fn a_pod_that_needs_another_request_starts_cold_and_is_told_why() {
    rig::run(async |sim| {
        let settings = [SIZES, ("AZURE_ALLOWED_IMAGES", "*")];
        let daemon = with_pool(&serve(&sim, 1).envs(&settings), 1).await;
        let initdata = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = ''";
        let image = sim.setting("AZURE_IMAGE_ID").replace("1.0.0", "latest");
        for (pod, reason, words) in [
            (
                pod_with_uid(&sim, "a").await.annotate("cc_init_data", initdata),
                "initdata",
                "its own initdata",
            ),
            (pod_with_uid(&sim, "b").await.annotate("default_vcpus", "4"), "size", "another size"),
            (pod_with_uid(&sim, "c").await.annotate("image", &image), "image", "another image"),
            (pod_with_disk(&sim, "d").await.0, "volumes", "has disks"),
        ] {
            assert!(!is_warm(&pod.run_with_pause().await.1), "{reason}");
            assert_eq!(misses(&daemon, reason).await, 1.0);
            daemon.wait_for_log(words).await;
        }
        // As the Go shim asks by default.
        let pod = pod_with_uid(&sim, "e")
            .await
            .annotate("default_vcpus", "1")
            .annotate("default_memory", "2048");
        assert!(is_warm(&pod.run_with_pause().await.1));
    });
}

#[test]
fn a_warm_guest_gets_the_pull_secrets_that_a_cold_one_does() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let logins = json!({"auths": {"registry.test": {"auth": BASE64_STANDARD.encode("a:'$b")}}});
        let data = json!({".dockerconfigjson": BASE64_STANDARD.encode(logins.to_string())});
        let secret = json!({"metadata": {}, "data": data});
        cluster.answer("/api/v1/namespaces/default/secrets/login", 200, secret);
        let spec = json!({
            "nodeName": "node-1",
            "imagePullSecrets": [{"name": "login"}],
            "containers": [{"image": "registry.test/app"}],
        });
        cluster.answer_for_pod("web", 200, json!({"metadata": {"uid": "u"}, "spec": spec}));
        let serve = serve(&sim, 1).env("KUBECONFIG", &cluster.kubeconfig).env("RUST_LOG", "trace");
        let mut daemon = with_pool(&serve, 1).await;

        let (_agent, vm) = sim.pod("web").await.run_with_pause().await;
        let arrived = &sim.guest(&vm).await.files["/run/peerpod/auth.json"];
        assert_eq!(serde_json::from_str::<Value>(arrived).unwrap(), logins);
        assert_contains(&cluster.event("PeerPodVMReady", &vm).await, "a warm start");
        assert_eq!(cluster.bodies(&http::Method::POST, "/peerpods")[0]["metadata"]["name"], vm);
        assert!(!daemon.log().contains(&BASE64_STANDARD.encode("a:'$b")));

        // A VM that has pulled an image can take no logins, so such pods get one that has not.
        daemon.kill().await;
        let serve =
            serve.env("WARM_IMAGES", "registry.test/base:1, busybox").env("WARM_VMS_MAX", 2);
        let daemon = serve.envs(&[("TIME_SCALE", "10"), ("RUST_LOG", "info")]).start().await;
        daemon.wait_for_log("has pulled busybox").await;
        let pulls = async |vm: &str| {
            let requests = sim.guest(vm).await.containers().concat();
            String::from_utf8_lossy(&requests).matches("registry.test/base:1").count()
        };
        cluster.put_pod("public", "p", json!({}));
        assert!(!is_warm(&sim.pod("web").await.run_with_pause().await.1));
        daemon.wait_for_pool(2).await;
        let (_agent, with_logins) = sim.pod("web").await.run_with_pause().await;
        let (_agent, without) = sim.pod("public").await.run_with_pause().await;
        assert!(
            is_warm(&with_logins) && pulls(&with_logins).await == 0 && pulls(&without).await > 0
        );
    });
}

#[test]
fn each_profile_has_a_pool_of_its_own_and_vm_list_marks_it() {
    rig::run(async |sim| {
        let profiles = "profiles: [{name: shop, namespaces: [shop], settings: {WARM_VMS: 1}}]";
        let _daemon = with_pool(&sim.serve().env_file("PROFILES_FILE", profiles), 1).await;
        let list = sim.command(&["vm", "list"]).output().await.stdout;
        assert!(list.contains("(warm)") && list.contains("shop"), "{list}");

        assert!(!is_warm(&sim.pod("other").await.run_with_pause().await.1));
        let mut pod = sim.pod("web").await;
        pod.namespace = "shop".into();
        assert!(is_warm(&pod.run_with_pause().await.1));
    });
}

#[test]
fn a_pool_is_refused_where_tls_cannot_tell_one_vm_from_another() {
    rig::run(async |sim| {
        let output = serve(&sim, 1).env("TLS_SKIP_VERIFY", true).output().await;
        assert_eq!(output.code, 2);
        assert_contains(&output.stderr, "WARM_VMS is \"1\": expected 0 with CACERT_FILE");
        let output = serve(&sim, 2).env("WARM_VMS_MAX", 1).output().await;
        assert_contains(&output.stderr, "expected at least WARM_VMS, which is 2");
    });
}

#[test]
fn a_static_pod_starts_cold() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        cluster.put_pod("web", "mirror", serde_json::json!({"kubernetes.io/config.mirror": "own"}));
        let daemon = with_pool(&serve(&sim, 1).env("KUBECONFIG", &cluster.kubeconfig), 1).await;
        assert!(!is_warm(&sim.pod("web").await.run_with_pause().await.1));
        assert_eq!(misses(&daemon, "static").await, 1.0);
    });
}
