//! Profiles: their file, which one a pod gets, and what each may refuse.

use serde_json::{Value, json};

use crate::rig::{self, Code, Kubernetes, Launch, Pod, Sim, assert_contains, eventually};

fn with(launch: Launch, profiles: &str) -> Launch {
    launch.env_file("PROFILES_FILE", profiles)
}

async fn check(sim: &Sim, profiles: &str, args: &[&str]) -> rig::Output {
    with(sim.command(&[&["check"], args].concat()), profiles)
        .env("TAGS", "env=dev,team=none")
        .output()
        .await
}

async fn pod_in(sim: &Sim, namespace: &str) -> Pod {
    let mut pod = sim.pod("web").await;
    pod.namespace = namespace.into();
    pod
}

fn put_pod(cluster: &Kubernetes, metadata: Value, limit: &str) {
    let containers = json!([{"resources": {"limits": {"kata.peerpods.io/vm": limit}}}]);
    let mut pod =
        json!({"metadata": metadata, "spec": {"nodeName": "node-1", "containers": containers}});
    pod["metadata"]["uid"] = "a".into();
    cluster.answer_for_pod("web", 200, pod);
}

const CLEAN: &str = r#"profiles:
  - name: payments
    namespaces: [payments, "payments-*"]
    settings:
      AZURE_INSTANCE_SIZE: Standard_DC4as_v5
      AZURE_ZONES: "2,1"
      AZURE_SPOT: "true"
      TAGS: "team=0047,release=1.10"
"#;

#[test]
fn the_file_gives_the_same_result_however_it_is_written() {
    let as_yaml = "# Teams\n---\nprofiles:\n- settings:\n    <<: &shared {azure_spot: true}\n    \
        AZURE_INSTANCE_SIZE: 'Standard_DC4as_v5' # large\n    AZURE_ZONES: [2, \"1\"]\n    \
        TAGS: {team: 0047, release: 1.10}\n  name: payments\n  namespaces:\n  - payments\n  - payments-*\n";
    let from_windows = format!("\u{feff}{}", as_yaml.replace('\n', "\r\n"));
    rig::run(async |sim| {
        let read = async |text: &str| {
            let output = check(&sim, text, &["--output=json"]).await;
            assert_eq!(output.code, 0, "{text}: {output:#?}");
            serde_json::from_str::<Value>(&output.stdout).unwrap()["profiles"].take()
        };
        let clean = read(CLEAN).await;
        assert_contains(
            &clean[1]["settings"].to_string(),
            "env=dev,team=none,team=0047,release=1.10",
        );
        for text in [as_yaml, &from_windows] {
            assert_eq!(read(text).await, clean);
        }
        for nothing in ["", "# none yet\n", "profiles:\n", "profiles: []", "{}"] {
            assert_eq!(read(nothing).await, json!([clean[0]]), "{nothing:?}");
        }
    });
}

#[test]
fn every_mistake_is_reported_at_once_with_its_profile_and_key() {
    let file = "profiles:
      - {name: a, namespace: [a], settings: {AZURE_SOPT: true, AZURE_REGION: westus, AZURE_CLIENT_SECRET: hunter2}}
      - {name: a, namespaces: [Pay_ments], settings: {DISABLECVM: ture, TAGS: {list: 'a,b=c'}}}
      - {name: default}
      - {name: b, settings: {AZURE_TRUSTED_LAUNCH: true, TAGS_FROM_LABELS: [peerpod-node], ALLOW_DIFFERENCES: [NoSize]}}
      - {name: c, settings: {TAGS_FROM_LABELS: [Team, team]}}";
    rig::run(async |sim| {
        let output = check(&sim, file, &[]).await;
        let expected = [
            r#"profile a: "namespace": expected one of the keys"#,
            r#"profile a: "AZURE_SOPT": expected the name of a setting; did you mean AZURE_SPOT?"#,
            r#"profile a: "AZURE_REGION": expected it in the daemon's own"#,
            r#"profile a: "AZURE_CLIENT_SECRET": expected it in the daemon's own"#,
            "profile a: its name is repeated",
            r#"not "Pay_ments""#,
            r#"profile a: DISABLECVM is "ture""#,
            r#"profile a: "TAGS": expected items"#,
            r#"profile number 3: "name""#,
            "profile b: AZURE_TRUSTED_LAUNCH",
            "profile b: TAGS_FROM_LABELS",
            "profile b: ALLOW_DIFFERENCES",
            "labels that differ as tags",
        ];
        for line in expected {
            assert_contains(&output.stderr, line);
        }
        assert_eq!((output.code, output.stderr.lines().count()), (2, expected.len() + 1));
        assert!(!output.stderr.contains("hunter2"));
    });
}

#[test]
fn a_slip_in_the_yaml_is_named_with_its_line() {
    rig::run(async |sim| {
        for (slip, words) in [
            ("namespaces: [*]", "quotes around a value that begins with *"),
            ("namespaces: [*-prod]", "quotes around a value that begins with *"),
            ("settings: {WARM_VMS: 1, WARM_VMS: 2}", "key `WARM_VMS` is not allowed"),
        ] {
            let output = check(&sim, &format!("profiles:\n- name: a\n  {slip}"), &[]).await;
            assert_contains(&output.stderr, words);
            assert_contains(&output.stderr, "line 3");
        }
    });
}

#[test]
fn check_says_when_a_namespace_may_run_no_peer_pods() {
    let file = "profiles: [{name: a, namespaces: [a], settings: {PEERPODS_ALLOWED: false}}]";
    rig::run(async |sim| {
        let output = check(&sim, file, &["--namespace", "a"]).await;
        assert_contains(&output.stdout, "gets the profile a, which refuses peer pods");
    });
}

#[test]
fn the_daemon_does_not_start_if_only_profiles_that_no_pod_can_get_pass() {
    rig::run(async |sim| {
        let broken = json!({"AZURE_NSG_ID": sim.network_id("networkSecurityGroups/none")});
        let all = json!({"name": "all", "namespaces": ["*"], "settings": broken});
        let file = json!({"profiles": [all, {"name": "idle"}]}).to_string();
        let output = with(sim.serve(), &file).output().await;
        assert_eq!(output.code, 1);
        assert_contains(&output.stderr, "correct AZURE_NSG_ID");
    });
}

#[test]
fn aliases_cannot_make_the_file_larger_than_its_limit() {
    let wide = format!("profiles: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(20));
    let levels = (1..12).map(|n| format!("&n{n} [{}]", vec![format!("*n{}", n - 1); 9].join(",")));
    let deep = format!("profiles: [&n0 x, {}]", Vec::from_iter(levels).join(", "));
    rig::run(async |sim| {
        for file in [&wide, &deep] {
            let output = with(sim.command(&["check"]), file).capped().output().await;
            assert_eq!(output.code, 2);
            assert_contains(&output.stderr, "aliases included");
        }
    });
}

#[test]
fn check_says_which_profile_a_namespace_gets_and_which_none_does() {
    rig::run(async |sim| {
        let file =
            format!("{CLEAN}  - {{name: eu, namespaces: [payments-eu]}}\n  - {{name: idle}}");
        let output = check(&sim, &file, &["--namespace", "payments-eu"]).await;
        for part in ["gets the profile payments", "Standard_DC4as_v5", "may choose the profile eu"]
        {
            assert_contains(&output.stdout, part);
        }
        assert_contains(&output.stderr, "no namespace reaches the profile eu unless");
        assert_contains(&output.stderr, "no namespace can reach the profile idle");
        assert_contains(
            &check(&sim, &file, &["-n", "shop"]).await.stdout,
            "gets the profile default",
        );
        assert_contains(&check(&sim, &file, &[]).await.stdout, "Profile idle");
    });
}

#[test]
fn two_hundred_profiles_read_what_they_share_once() {
    rig::run(async |sim| {
        let profile = |n: usize| {
            let image =
                format!("/CommunityGalleries/podvms/Images/podvm/Versions/{}.0.0", n % 2 + 1);
            json!({"name": format!("p{n}"), "namespaces": [format!("n{n}")], "settings": {"AZURE_IMAGE_ID": image}})
        };
        let file = json!({"profiles": Value::from_iter((0..200).map(profile))}).to_string();
        let _daemon = with(sim.serve(), &file).start().await;
        for (operation, reads) in [
            ("token", 1),
            ("subnet.get", 1),
            ("nat_gateway.get", 1),
            ("image_version.get", 2),
            ("usages", 1),
        ] {
            assert_eq!(sim.requests(operation).await.len(), reads, "{operation}");
        }
    });
}

#[test]
fn a_vm_has_its_profiles_shape_and_tags_and_its_time_is_counted() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay().env("TAGS", "env=dev,team=none");
        let mut daemon = with(serve.clone(), CLEAN).start().await;
        let (paying, other) = (pod_in(&sim, "payments-eu").await, pod_in(&sim, "shop").await);
        let _agents = tokio::join!(paying.run(), other.run());
        let summary = |vm: rig::Vm| {
            let tags = ["peerpod-profile", "team", "env"].map(|name| &*vm.tags[name]);
            format!("{} {:?} {} {tags:?}", vm.size, vm.zone, vm.spot)
        };
        assert_eq!(
            summary(paying.vm().await),
            r#"Standard_DC4as_v5 Some("2") true ["payments", "0047", "dev"]"#
        );
        assert_eq!(
            summary(other.vm().await),
            r#"Standard_DC2as_v5 None false ["default", "none", "dev"]"#
        );
        let ready = [("profile", "payments"), ("outcome", "ready")];
        assert_eq!(daemon.metrics().await.sum("peerpod_starts_total", &ready), 1.0);
        let listed = sim.command(&["vm", "list", "-n", "payments-eu"]).output().await.stdout;
        assert!(listed.trim_end().ends_with(" payments"), "{listed}");

        // The profile is removed under its running pod.
        daemon.kill().await;
        let daemon = serve.start().await;
        let billed = [("profile", "payments"), ("size", "Standard_DC4as_v5"), ("spot", "true")];
        let is_counted =
            async || daemon.metrics().await.sum("peerpod_vm_seconds_total", &billed) > 0.0;
        eventually("its time is counted", is_counted).await;
        for pod in [paying, other] {
            pod.assert_reachable().await;
            pod.stop().await.unwrap();
        }
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_broken_profile_refuses_its_own_pods_until_it_is_mended() {
    rig::run(async |sim| {
        let group = sim.network_id("networkSecurityGroups/late");
        let file = format!(
            "profiles: [{{name: a, namespaces: [a], settings: {{AZURE_NSG_ID: {group}}}}}]"
        );
        let daemon = with(sim.serve(), &file).start().await;
        assert_eq!(daemon.probe("/readyz").await, Some(200));
        sim.pod("web").await.run().await;
        let refusal = pod_in(&sim, "a").await.create().await.unwrap_err();
        assert_contains(refusal.message(), "the profile a takes no pods");
        assert_contains(refusal.message(), "correct AZURE_NSG_ID");

        sim.post("/resources", json!({"id": group})).await;
        let retried = pod_in(&sim, "a").await;
        eventually("its pods are taken", async || retried.create().await).await;
        retried.start().await.unwrap();
        assert_contains(&daemon.log(), "the preflight passes");
    });
}

#[test]
fn a_pod_gets_the_profile_that_it_names_under_the_guards_of_its_first() {
    let file = "profiles:
      - {name: first, namespaces: [default], settings: {ALLOW_POD_INITDATA: false}}
      - {name: second, namespaces: ['*']}";
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let _daemon = with(sim.serve(), file).env("KUBECONFIG", &cluster.kubeconfig).start().await;
        put_pod(&cluster, json!({"annotations": {"peerpod-azure/profile": "second"}}), "1");
        let escaping = sim.pod("web").await.annotate("cc_init_data", "algorithm = 'sha256'");
        assert_eq!(escaping.create().await.unwrap_err().code(), Code::InvalidArgument);
        cluster.event("PeerPodVMFailed", "its profile first has ALLOW_POD_INITDATA=false").await;

        let pod = sim.pod("web").await;
        pod.run().await;
        assert_eq!(pod.vm().await.tags["peerpod-profile"], "second");
    });
}

#[test]
fn labels_become_tags_but_override_none() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let labels = json!({"app.kubernetes.io/name": "shop", "Team": "forged", "unlisted": "x"});
        put_pod(&cluster, json!({"labels": labels}), "1");
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).env("TAGS", "team=a");
        let _daemon =
            serve.env("TAGS_FROM_LABELS", "app.kubernetes.io/name,Team,absent").start().await;
        let pod = sim.pod("web").await;
        pod.run().await;
        let mut tags = pod.vm().await.tags;
        tags.retain(|name, _| !name.starts_with("peerpod-"));
        assert_eq!(json!(tags), json!({"app.kubernetes.io_name": "shop", "team": "a"}));
    });
}

#[test]
fn the_most_tags_allowed_leave_room_for_those_of_a_warm_vm() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let tags = Vec::from_iter((0..42).map(|n| format!("t{n}=x"))).join(",");
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).env("WARM_VMS", 1);
        let daemon = serve.env("TAGS", tags).start().await;
        daemon.wait_for_pool(1).await;
        assert_eq!(sim.inventory().await.vms[0].tags.len(), 50);
    });
}
