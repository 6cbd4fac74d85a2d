//! Admission's wiring: from the Pod, the node and Azure to a status, an event and a metric. The rules
//! have their cases beside them.

use http::Method;
use serde_json::{Value, json};

use crate::rig::volumes::pod_with_disk;
use crate::rig::{self, Code, Kubernetes, Pod, assert_contains, eventually};

/// Gives the pod a Pod object on this node.
fn describe(cluster: &Kubernetes, pod: &Pod, mut spec: Value) {
    let (name, uid) = match pod.name.split('_').collect::<Vec<_>>()[..] {
        ["k8s", name, _, uid, _] => (name, uid),
        _ => (&*pod.name, "u"),
    };
    spec["nodeName"] = "node-1".into();
    let metadata = json!({"name": name, "namespace": "default", "uid": uid});
    cluster.answer_for_pod(name, 200, json!({"metadata": metadata, "spec": spec}));
}

#[test]
fn of_two_claims_only_the_one_that_is_no_direct_volume_must_be_read_only() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let (pod, ..) = pod_with_disk(&sim, "db").await;
        let spec = |is_read_only: bool| {
            let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
            let mounts = json!([{"name": "disk"}, {"name": "share", "readOnly": is_read_only}]);
            json!({"volumes": [volume("disk"), volume("share")], "containers": [{"volumeMounts": mounts}]})
        };
        let bind = |claim: &str, status, volume: &str| {
            let path = format!("/api/v1/namespaces/default/persistentvolumeclaims/{claim}");
            cluster.answer(&path, status, json!({"metadata": {}, "spec": {"volumeName": volume}}));
        };
        describe(&cluster, &pod, spec(false));
        bind("disk", 200, "data");
        bind("share", 500, "");
        assert_eq!(pod.create().await.unwrap_err().code(), Code::Unavailable);

        bind("share", 200, "other");
        let refusal = pod.create().await.unwrap_err();
        assert_contains(
            refusal.message(),
            "CopiedVolume: the VM would get a copy of the volume share",
        );
        assert_eq!(sim.requests("vm.put").await.len(), 0);

        describe(&cluster, &pod, spec(true));
        pod.run().await;
    });
}

#[test]
fn a_disk_that_each_vm_would_format_again_is_refused() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (pod, _, disk) = pod_with_disk(&sim, "db").await;
        let (_, file) = rig::volumes::publish(&pod, "data", &disk);
        let info = json!({"device": disk, "metadata": {"encrypt-type": "luks2"}});
        std::fs::write(file, info.to_string()).unwrap();
        let refusal = pod.create().await.unwrap_err();
        assert_contains(refusal.message(), "EncryptedVolume: the direct volume data");
        sim.assert_nothing_left().await;
    });
}

const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";

#[test]
fn each_code_reaches_the_shim_the_metric_and_one_event_that_retries_add_to() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let quota = json!({"metadata": {"name": "none"}, "spec": {"hard": {"requests.kata.peerpods.io/vm": "0"}}});
        cluster.answer(QUOTAS, 200, json!({"metadata": {}, "items": [quota]}));
        let mut pod = sim.pod("web").await;
        let app = json!({"volumeMounts": [{"name": "logs"}], "resources": {"requests": {"memory": "20Gi"}}});
        describe(
            &cluster,
            &pod,
            json!({"volumes": [{"name": "logs", "hostPath": {}}], "containers": [app]}),
        );

        let codes = ["Uncounted", "CopiedVolume", "NoSize"];
        for retry in 0..3 {
            pod.id = format!("retry-{retry}");
            let refusal = pod.create().await.unwrap_err();
            assert_eq!(refusal.code(), Code::InvalidArgument);
            codes.iter().for_each(|code| assert_contains(refusal.message(), code));
        }
        let thirds =
            || cluster.bodies(&Method::PATCH, "").into_iter().filter(|it| it["count"] == 3);
        eventually("each event is counted three times", async || thirds().count() == 3).await;
        let events = cluster.bodies(&Method::POST, "/events");
        let code = |event: &Value| event["metadata"]["annotations"]["peerpod-azure/code"].clone();
        assert_eq!(Vec::from_iter(events.iter().map(code)), codes);
        assert_eq!(cluster.events("PeerPodVMFailed").len(), 3);
        let metrics = daemon.metrics().await;
        assert_eq!(metrics.sum("peerpod_refused_creates_total", &[("code", "NoSize")]), 3.0);
        assert_eq!(sim.requests("vm.put").await.len(), 0);
    });
}

#[test]
fn a_difference_that_is_allowed_starts_with_a_warning_on_a_size_that_holds_the_requests() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = (sim.serve().env("KUBECONFIG", &cluster.kubeconfig))
            .env("ALLOW_DIFFERENCES", "HostNamespace")
            .env("AZURE_INSTANCE_SIZES", "Standard_DC4as_v5,Standard_DC8as_v5")
            .start()
            .await;
        let pod = sim.pod("web").await;
        let app = json!({"resources": {"requests": {"cpu": "6"}}});
        describe(&cluster, &pod, json!({"hostPID": true, "containers": [app]}));
        pod.run().await;
        cluster.event("PeerPodWarning", "HostNamespace: ").await;
        assert_eq!(pod.vm().await.size, "Standard_DC8as_v5");
    });
}

#[test]
fn what_cannot_be_read_for_the_moment_is_left_to_kubelets_next_try() {
    const SCOPE: &str = "/api/v1/namespaces/default";
    let cases = [
        ("pods/web", 500),
        ("pods/web", 403),
        ("secrets/login", 500),
        ("secrets/login", 429),
        ("resourcequotas", 503),
    ];
    rig::run_each(&cases, async |sim, &(path, status)| {
        let cluster = Kubernetes::start().await;
        let _daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
        let (pod, path) = (sim.pod("web").await, format!("{SCOPE}/{path}"));
        describe(&cluster, &pod, json!({"imagePullSecrets": [{"name": "login"}]}));
        cluster.answer(&path, status, json!({"status": "Failure", "code": status}));
        assert_eq!(pod.create().await.unwrap_err().code(), Code::Unavailable);

        cluster.answer(&path, 404, json!({"status": "Failure", "reason": "NotFound", "code": 404}));
        pod.create().await.unwrap();
    });
}

#[test]
fn of_uncounted_pods_that_arrive_together_the_node_takes_only_its_limit() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let _daemon = serve.env("PEERPODS_LIMIT_PER_NODE", 3).start().await;
        let mut pods = Vec::new();
        for number in 0..6 {
            pods.push(sim.pod(&format!("web-{number}")).await);
            describe(&cluster, &pods[number], json!({}));
        }
        let outcomes = futures_util::future::join_all(pods.iter().map(Pod::create)).await;
        let refusals = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
        assert_eq!(refusals.len(), 3);
        assert_contains(refusals[0].message(), "PEERPODS_LIMIT_PER_NODE of 3");
    });
}

#[test]
fn initdata_under_its_older_name_reaches_the_vm() {
    rig::run(async |sim| {
        let (_daemon, mut pod) = (sim.serve().start().await, sim.pod("web").await);
        let toml = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = 'ours'\n";
        pod.annotations.insert("io.katacontainers.config.runtime.cc_init_data".into(), toml.into());
        pod.run().await;
        assert!(pod.guest().await.files.contains_key("/run/peerpod/initdata"));
    });
}

const MANIFESTS: &str = "
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      runtimeClassName: peerpod
      containers: [{resources: {requests: {memory: 8Gi}}}]
---
kind: StatefulSet
metadata: {name: db, namespace: data}
spec:
  volumeClaimTemplates: [{metadata: {name: files}}]
  template:
    spec:
      runtimeClassName: peerpod
      containers: [{volumeMounts: [{name: files}]}]
";

#[test]
fn check_gives_each_workload_of_a_manifest_its_size_or_its_refusal() {
    rig::run(async |sim| {
        let check = |args: &[&str]| {
            sim.command(&[&["check", "--pod"], args].concat())
                .env("AZURE_INSTANCE_SIZES", "Standard_DC4as_v5")
        };
        let output = check(&["-", "--namespace", "shop"]).output_with_input(MANIFESTS).await;
        assert_eq!(output.code, 1, "{}", output.stderr);
        let table = Vec::from_iter(output.stdout.split_whitespace()).join(" ");
        assert_contains(&table, "Deployment shop/web starts Standard_DC4as_v5");
        assert_contains(
            &table,
            "StatefulSet data/db refused no VM, with the profile default CopiedVolume",
        );

        // A workload that is no peer pod fails nothing.
        let (web, db) = MANIFESTS.split_once("---").unwrap();
        let file =
            rig::file("pods.yaml", format!("{web}---{}", db.replace("runtimeClassName", "#")));
        let output = check(&[&file, "--output=json"]).output().await;
        let result: Value = output.stdout.parse().unwrap();
        assert_eq!(
            (output.code, &result["workloads"][0]["size"]),
            (0, &json!("Standard_DC4as_v5"))
        );
        assert_eq!(result["workloads"][1]["findings"][0]["code"], "CopiedVolume");

        assert_contains(&check(&["/dev/zero"]).output().await.stderr, "16 MiB");
    });
}

#[test]
fn check_lists_the_running_peer_pods_that_would_be_refused() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let list = |items: Value| json!({"metadata": {}, "items": items});
        let settings = json!({"metadata": {"name": "peer-pods-cm", "namespace": "own"}});
        cluster.answer("/api/v1/configmaps", 200, list(json!([settings])));
        let absent = json!({"status": "Failure", "reason": "NotFound", "code": 404});
        cluster.answer("/api/v1/namespaces/own/configmaps/peerpod-azure-profiles", 404, absent);
        let class = json!({"metadata": {"name": "confidential"}, "handler": "kata-remote"});
        cluster.answer("/apis/node.k8s.io/v1/runtimeclasses", 200, list(json!([class])));
        let pod = |name: &str, class: &str, phase: &str, attributes: Value| {
            let claim = json!({"metadata": {}, "spec": {"volumeName": name}});
            cluster.answer(
                &format!("/api/v1/namespaces/shop/persistentvolumeclaims/{name}"),
                200,
                claim,
            );
            let volume = json!({"metadata": {}, "spec": {"csi": {"driver": "a", "volumeAttributes": attributes}}});
            cluster.answer(&format!("/api/v1/persistentvolumes/{name}"), 200, volume);
            let spec = json!({
                "runtimeClassName": class,
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
                "containers": [{"volumeMounts": [{"name": "data"}]}],
            });
            json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec, "status": {"phase": phase}})
        };
        let pods = json!([
            pod("copied", "confidential", "Running", json!({})),
            pod("encrypted", "kata-remote", "Running", json!({"encrypt-type": "luks2"})),
            pod("direct", "kata-remote", "Running", json!({"cloud-volume-path": "a"})),
            pod("ended", "kata-remote", "Succeeded", json!({})),
            pod("ordinary", "gvisor", "Running", json!({})),
        ]);
        cluster.answer("/api/v1/pods", 200, list(pods));

        let check = sim.command(&["check", "--from-cluster", "--output=json"]);
        let check = check.env("KUBECONFIG", &cluster.kubeconfig);
        let output = check.output().await;
        let result: Value = output.stdout.parse().expect(&output.stderr);
        let refused = result["refused_pods"].as_array().unwrap().iter();
        let refused =
            Value::from_iter(refused.map(|it| json!([it["name"], it["findings"][0]["code"]])));
        assert_eq!(refused, json!([["copied", "CopiedVolume"], ["encrypted", "EncryptedVolume"]]));
        assert_eq!(output.code, 1);

        cluster.answer("/api/v1/pods", 200, list(json!([])));
        assert_eq!(check.output().await.code, 0);
        cluster.answer("/api/v1/pods", 403, json!({"status": "Failure", "code": 403}));
        assert_eq!(check.output().await.code, 1);
    });
}
