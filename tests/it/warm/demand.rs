//! A pool that follows its pods: other shapes, VMs that still boot, and the node's label.

use http::Method;
use serde_json::{Value, json};

use super::{SIZES, is_warm, misses, serve, tagged_warm, with_pool};
use crate::rig::{self, Condition, Kubernetes, eventually};

const NODE: &str = "/api/v1/nodes/node-1";

#[test]
fn the_second_pod_of_each_shape_starts_warm_on_a_vm_of_that_shape() {
    rig::run(async |sim| {
        // So slow that no shape is forgotten.
        let settings = [("WARM_VMS_MAX", "3"), ("AZURE_ALLOWED_IMAGES", "*"), ("TIME_SCALE", "10")];
        let daemon = sim.serve().envs(&settings).envs(&[SIZES]).start().await;
        let initdata = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = ''";
        let image = sim.setting("AZURE_IMAGE_ID").replace("1.0.0", "latest");
        let shapes = [("default_vcpus", "4"), ("cc_init_data", initdata), ("image", &image)];
        let run = async |name: &str, (key, value): (&str, &str)| {
            let (agent, vm) = sim.pod(name).await.annotate(key, value).run_with_pause().await;
            let puts = sim.requests("vm.put").await;
            let body = &puts.iter().find(|put| put.path.ends_with(&vm)).unwrap().body["properties"];
            let initdata = sim.guest(&vm).await.files.remove("/run/peerpod/initdata");
            let image = &body["storageProfile"]["imageReference"];
            (agent, is_warm(&vm), json!([body["hardwareProfile"]["vmSize"], image, initdata]))
        };
        let first =
            futures_util::future::join_all((0..3).map(|n| run(["a", "b", "c"][n], shapes[n])))
                .await;
        daemon.wait_for_pool(3).await;

        let with_policy = format!("{initdata}\n'policy.rego' = 'package agent_policy'");
        let pod = sim.pod("strict").await.annotate("cc_init_data", &with_policy);
        assert!(!is_warm(&pod.run_with_pause().await.1));
        assert_eq!(misses(&daemon, "policy").await, 1.0);
        for (index, (_, was_warm, cold)) in first.iter().enumerate().rev() {
            let (_agent, is_warm, made) = run(&format!("second-{index}"), shapes[index]).await;
            assert_eq!((*was_warm, is_warm, &made), (false, true, cold));
        }
    });
}

#[test]
fn a_pod_that_finds_no_vm_ready_takes_one_that_is_booting() {
    rig::run(async |sim| {
        sim.set_condition("warm", Condition::PortClosed).await;
        // So slow that the boot is never overdue.
        let daemon = serve(&sim, 1).env("TIME_SCALE", 3).start().await;
        sim.let_requests_pass("nic.get", 1).await;
        let booting = tagged_warm(&sim).await.remove(0);
        let pod = sim.pod("web").await;
        let finish_boot = async {
            eventually("it is being replaced", async || tagged_warm(&sim).await.len() == 2).await;
            sim.set_condition("warm", Condition::Healthy).await;
        };
        let ((_agent, vm), ()) = tokio::join!(pod.run_with_pause(), finish_boot);
        assert_eq!((vm, misses(&daemon, "booting").await), (booting, 1.0));
        pod.assert_reachable().await;
    });
}

#[test]
fn a_vm_that_booted_while_the_sizes_were_unknown_serves_no_pod_that_needs_more() {
    rig::run(async |sim| {
        sim.fault(json!({"path": "/skus", "do": "status", "status": 400, "times": 0})).await;
        let _daemon = with_pool(&serve(&sim, 1), 1).await;
        sim.clear_faults().await;
        eventually("the large pod is refused for its size", async || {
            let large = sim.pod("large").await.annotate("default_memory", "65536");
            large.create().await.unwrap_err().message().contains("no allowed VM size fits")
        })
        .await;
        let small = sim.pod("small").await.annotate("default_memory", "2048");
        assert!(is_warm(&small.run_with_pause().await.1));
    });
}

#[test]
fn a_node_that_cannot_reach_azure_offers_its_warm_vms_and_is_labelled_while_it_has_one() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let put_node = |labels: Value| {
            let node = json!({"metadata": {"name": "node-1", "uid": "uid", "labels": labels}});
            cluster.answer(&format!("{NODE}/status"), 200, node.clone());
            cluster.answer(NODE, 200, node);
        };
        put_node(json!({}));
        let label_becomes = async |value: Value| {
            let patch = json!({"metadata": {"labels": {"peerpod-azure/warm": value}}});
            eventually("the label is set", async || {
                cluster.bodies(&Method::PATCH, NODE).contains(&patch)
            })
            .await;
            put_node(
                patch["metadata"]["labels"]
                    .as_object()
                    .filter(|_| value.is_string())
                    .cloned()
                    .into(),
            );
        };
        let serve = serve(&sim, 1)
            .env("KUBECONFIG", &cluster.kubeconfig)
            .env("PEERPODS_LIMIT_PER_NODE", 10);
        let mut daemon = with_pool(&serve, 1).await;
        label_becomes("true".into()).await;

        daemon.kill().await;
        let daemon = with_pool(&serve.env("HTTPS_PROXY", "http://127.0.0.1:9"), 1).await;
        daemon.wait_for_log("AzureUnreachable").await;
        eventually("it offers one pod", async || {
            let patches = cluster.bodies(&Method::PATCH, "/node-1/status");
            patches.iter().any(|it| it["status"]["capacity"]["kata.peerpods.io/vm"] == "1")
        })
        .await;
        let pod = sim.pod("web").await;
        assert!(is_warm(&pod.run_with_pause().await.1));
        label_becomes(Value::Null).await;
    });
}
