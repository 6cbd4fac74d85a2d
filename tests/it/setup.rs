//! How a pod's logins reach its guest, with and without an agent policy.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::rig::{self, Condition, Kubernetes, Pod, Sim, assert_contains, eventually};

const AUTH_JSON: &str = "/run/peerpod/auth.json";
const POLICY: &str = "io.katacontainers.config.agent.policy";
const ERASED: &str = "#cloud-config\n";

fn login() -> String {
    BASE64_STANDARD.encode("ann:'$hunter2")
}

/// A pod with a private image, and a Secret that also has a login for another registry.
async fn private_pod(sim: &Sim, cluster: &Kubernetes, annotations: Value, mount: Value) -> Pod {
    let logins = json!({"auths": {"a.test": {"auth": login()}, "other.test": {"auth": "dTpw"}}});
    let data = json!({".dockerconfigjson": BASE64_STANDARD.encode(logins.to_string())});
    let secret = json!({"metadata": {}, "data": data});
    cluster.answer("/api/v1/namespaces/default/secrets/login", 200, secret);
    let spec = json!({
        "nodeName": "node-1",
        "imagePullSecrets": [{"name": "login"}],
        "containers": [{"image": "a.test/app", "volumeMounts": [mount]}],
        "volumes": [{"name": "scratch"}],
    });
    let metadata = json!({"uid": "u", "annotations": annotations});
    cluster.answer_for_pod("web", 200, json!({"metadata": metadata, "spec": spec}));
    sim.pod("web").await
}

async fn user_data(pod: &Pod) -> String {
    String::from_utf8(BASE64_STANDARD.decode(pod.vm().await.user_data).unwrap()).unwrap()
}

async fn assert_guest_has_the_login(pod: &Pod) {
    let arrived: Value = pod.guest().await.files[AUTH_JSON].parse().unwrap();
    assert_eq!(arrived, json!({"auths": {"a.test": {"auth": login()}}}));
}

#[test]
fn no_login_is_ever_in_user_data_and_that_is_erased_by_default() {
    rig::run(async |sim| {
        let (_relay, cluster) = (sim.start_relay().await, Kubernetes::start().await);
        let _daemon = sim.serve().with_relay().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        sim.fault(json!({"operation": "vm.patch", "do": "hold"})).await;
        let pod = private_pod(&sim, &cluster, json!({}), json!({})).await;
        let _running = pod.run_with_pause().await;
        assert_guest_has_the_login(&pod).await;

        sim.wait_until_held().await;
        let sent = user_data(&pod).await;
        assert!(sent.contains("apf.json") && !sent.contains("auth.json"));
        sim.release_held().await;
        eventually("it is erased", async || user_data(&pod).await == ERASED).await;
    });
}

#[test]
fn with_a_policy_start_vm_returns_only_once_the_logins_have_left_user_data() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let daemon = serve.env("ERASE_USER_DATA", false).start().await;
        sim.set_condition("", Condition::RefusesHooks).await;
        sim.fault(json!({"operation": "vm.patch", "do": "hold"})).await;
        let pod = private_pod(&sim, &cluster, json!({POLICY: "c3RyaWN0"}), json!({})).await;

        let start = async {
            let running = pod.run_with_pause().await;
            assert_eq!(user_data(&pod).await, ERASED);
            running
        };
        let let_azure_go_on = async {
            sim.wait_until_held().await;
            daemon.wait_for_log("still waiting for Azure to erase").await;
            sim.release_held().await;
        };
        let ((_agent, vm), ()) = tokio::join!(start, let_azure_go_on);
        assert_guest_has_the_login(&pod).await;
        assert_contains(&cluster.event("PeerPodVMReady", &vm).await, "leaves out \"pull secrets\"");
    });
}

#[test]
fn a_policy_in_the_image_costs_one_sandbox_and_then_counts_like_any_other() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        sim.set_condition("", Condition::RefusesHooks).await;
        let first = private_pod(&sim, &cluster, json!({}), json!({})).await;
        first.create_pause(&first.run().await).await.unwrap_err();
        first.stop().await.unwrap();
        cluster.event("PeerPodVMFailed", "PolicyRefusesSetup: the agent's policy refused").await;

        let second = sim.pod("web").await;
        let _running = second.run_with_pause().await;
        assert_guest_has_the_login(&second).await;
        second.stop().await.unwrap();

        let part = json!({"name": "scratch", "subPath": "part"});
        let third = private_pod(&sim, &cluster, json!({}), part).await;
        assert_contains(third.create().await.unwrap_err().message(), "PolicyRefusesSetup: ");
    });
}
