//! What the guest's set-up adds to a cold start, for a pod with a pull secret.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use serde_json::json;

use crate::contender::Contender;
use crate::rig::{Kubernetes, Sim};
use crate::stats::{figures, percentile};
use crate::{Figures, crowd};

const PODS: usize = 20;

pub async fn run(sim: &Sim, contender: &Contender) -> Figures {
    let (pods, cluster) = (crowd::pods(sim, PODS).await, Kubernetes::start().await);
    let logins = json!({"auths": {"a.test": {"auth": "dTpw"}}}).to_string();
    let data = json!({".dockerconfigjson": BASE64_STANDARD.encode(logins)});
    let secret = json!({"metadata": {}, "data": data});
    cluster.answer("/api/v1/namespaces/default/secrets/login", 200, secret);
    let spec = json!({
        "nodeName": "node-1",
        "imagePullSecrets": [{"name": "login"}],
        "containers": [{"image": "a.test/app"}],
    });
    for pod in &pods {
        cluster.answer_for_pod(&pod.name, 200, json!({"metadata": {"uid": pod.id}, "spec": spec}));
    }
    let _daemon = contender.launch(sim, None).env("KUBECONFIG", &cluster.kubeconfig).start().await;
    let agents = join_all(pods.iter().map(|pod| pod.run())).await;

    // The first container has the set-up, and the second is the same call without it.
    let mut added = Vec::new();
    for (pod, agent) in pods.iter().zip(&agents) {
        let create = async || {
            let began = Instant::now();
            agent.create_container(pod.pause_container()).await.unwrap();
            began.elapsed().as_secs_f64() * 1e3
        };
        added.push(create().await - create().await);
    }
    figures([("median", percentile(added.clone(), 50)), ("slowest", percentile(added, 100))])
}
