//! `vm list`, `show`, `console`, `delete` and `sweep`.

use serde_json::{Value, json};

use super::{assert_exit, json};
use crate::rig::{self, CLUSTER_UID, Kubernetes, Launch, Sim, assert_contains, file};

/// `vm ARGS`, without the settings that only a daemon needs.
pub fn vm(sim: &Sim, args: &str) -> Launch {
    let args: Vec<_> = ["vm"].into_iter().chain(args.split(' ')).collect();
    let unneeded = ["AZURE_REGION", "AZURE_SUBNET_ID", "AZURE_IMAGE_ID", "NODE_NAME"];
    let laptop = sim.command(&args).env("HOME", "/run/home");
    unneeded.iter().fold(laptop, |launch, name| launch.env(name, ""))
}

/// An hour-old VM for the pod `default/NAME` of `node-1`, with `changes` merged into that.
/// Touching it is a violation unless `foreign` is changed.
pub async fn seed(sim: &Sim, name: &str, changes: Value) {
    let mut vm = json!({"name": name, "age": 3600, "tags": {
        "peerpod-cluster": "simulated",
        "peerpod-cluster-uid": CLUSTER_UID,
        "peerpod-node": "node-1",
        "peerpod-sandbox": name,
        "peerpod-namespace": "default",
        "peerpod-pod": name,
    }});
    for (key, value) in changes.as_object().unwrap() {
        match &**key {
            "age" | "foreign" | "tags" => vm[key] = value.clone(),
            tag => vm["tags"][tag] = value.clone(),
        }
    }
    sim.post("/vms", vm).await;
}

pub async fn names(list: Launch) -> Vec<String> {
    let listed = json(&list.arg("--output=json").output().await);
    let vms = listed.as_array().unwrap().iter();
    vms.map(|vm| vm["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_running_pods_vm_is_listed_and_shown_with_its_console() {
    rig::run(async |sim| {
        let serve = sim.serve().env("USE_PUBLIC_IP", "true").env("AZURE_ZONES", "2");
        let group = sim.network_id("networkSecurityGroups/pod-vms");
        let _daemon = serve.env("AZURE_NSG_ID", group).start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        let real = rig::eventually("the VM is provisioned", async || {
            Some(pod.vm().await).filter(|vm| vm.state == "Succeeded")
        })
        .await;
        let addresses = format!("{},{}", real.private_ip.unwrap(), real.public_ip.unwrap());

        let table = vm(&sim, "list").output().await.stdout;
        let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
        let expected =
            ["default", "web", "node-1", &real.name, &real.size, "2", &addresses, "Succeeded"];
        assert_eq!(row[..8], expected);

        for name in [&real.name, "default/web"] {
            assert_contains(&vm(&sim, &format!("show {name}")).output().await.stdout, &addresses);
            let shown = json(&vm(&sim, &format!("show {name} -o json")).output().await);
            assert_eq!(shown["sandbox"], pod.id);
            assert_eq!(shown["tags"]["peerpod-node"], "node-1");
        }
        let console = vm(&sim, "console default/web").output().await.stdout;
        assert_contains(&console, pod.guest().await.console.lines().next().unwrap());

        assert_exit(&vm(&sim, "show default/other").output().await, 1, "has no VM");
        assert_exit(&vm(&sim, "console web").output().await, 1, "NAMESPACE/POD");
    });
}

#[test]
fn the_list_is_filtered_by_cluster_node_namespace_and_tag() {
    rig::run(async |sim| {
        sim.scenario(json!({"page_size": 2})).await;
        seed(&sim, "a", json!({"Team": "shop"})).await;
        seed(&sim, "b", json!({"peerpod-node": "node-2", "team": "bank"})).await;
        seed(&sim, "c", json!({"peerpod-namespace": "other"})).await;
        seed(&sim, "d", json!({"peerpod-cluster": "elsewhere", "peerpod-cluster-uid": "third"}))
            .await;
        seed(&sim, "database", json!({"tags": {}})).await;
        for (args, expected) in [
            ("list", &["a", "b", "c"][..]),
            ("list --node node-2", &["b"]),
            ("list -n other", &["c"]),
            ("list --tag team", &["a", "b"]),
            ("list --tag TEAM=shop --tag peerpod-pod", &["a"]),
            ("list --tag team=shop --node node-2", &[]),
        ] {
            assert_eq!(names(vm(&sim, args)).await, expected, "{args}");
        }
        let all = vm(&sim, "list").env("CLUSTER_NAME", "");
        assert_eq!(names(all.clone()).await, ["a", "b", "d", "c"]);
        assert_contains(&all.output().await.stdout, "60m  elsewhere");

        sim.scenario(json!({"denied": ["Microsoft.Network/*"]})).await;
        assert_exit(&all.output().await, 0, "addresses are left out");
    });
}

#[test]
fn control_characters_from_azure_do_not_reach_the_terminal() {
    rig::run(async |sim| {
        let odd = "a\x1b[2J\x07\r\n\u{9b}1m\u{202e}b";
        seed(&sim, "odd", json!({"peerpod-pod": odd, "peerpod-node": odd, odd: odd})).await;
        let network = sim.network_id("virtualNetworks/aks-vnet");
        sim.post("/resources", json!({"id": network, "name": odd})).await;
        let fault =
            json!({"operation": "vm.console", "do": "status", "status": 400, "message": odd});
        sim.fault(fault).await;

        let commands =
            ["list", "list -ojson", "show odd", "show odd -ojson", "delete odd", "console odd"];
        let commands = commands.map(|args| vm(&sim, args)).into_iter();
        for command in commands.chain([sim.command(&["check"])]) {
            // With colour forced on, nothing is stripped on the way out, as on a terminal.
            let output = command.env("CLICOLOR_FORCE", "1").env("NO_COLOR", "").output().await;
            let text = output.stdout + &output.stderr;
            assert_contains(&text, "[2J");
            for obeyed in ["\x1b[2J", "\x07", "\r", "\u{9b}", "\u{202e}"] {
                assert!(!text.contains(obeyed), "{obeyed:?} in {text:?}");
            }
        }
        assert_eq!(json(&vm(&sim, "show odd -ojson").output().await)["pod"], odd);
    });
}

#[test]
fn delete_asks_first_and_leaves_no_part_behind() {
    rig::run(async |sim| {
        sim.scenario(json!({"quirks": {"cascade_fails": "always"}, "timing": {"nic_reserved": 0}}))
            .await;
        for name in ["a", "b"] {
            seed(&sim, name, json!({"foreign": false})).await;
        }
        for refusal in ["", "\n", "no\n"] {
            let output = vm(&sim, "delete a").output_with_input(refusal).await;
            assert_exit(&output, 1, "the pod default/a of the node node-1? [y/N]");
        }
        assert!(sim.requests("vm.delete").await.is_empty());

        sim.scenario(json!({"denied": ["*/delete"]})).await;
        assert_exit(&vm(&sim, "delete a --yes").output().await, 1, "AuthorizationFailed");
        sim.scenario(json!({"denied": []})).await;

        assert_exit(&vm(&sim, "delete a").output_with_input("Y\r\n").await, 0, "a is deleted");
        assert_exit(&vm(&sim, "delete default/b --yes").output().await, 0, "b is deleted");
        assert_eq!(sim.inventory().await.resources(), [""; 0]);
    });
}

#[test]
fn delete_refuses_what_is_not_this_clusters() {
    rig::run(async |sim| {
        let kubernetes = Kubernetes::start().await;
        let kubeconfig = kubernetes.kubeconfig.clone();
        let delete =
            |name| vm(&sim, &format!("delete {name} --yes")).env("KUBECONFIG", &kubeconfig);
        seed(&sim, "untagged", json!({"tags": {}})).await;
        seed(
            &sim,
            "elsewhere",
            json!({"peerpod-cluster": "elsewhere", "peerpod-cluster-uid": "third"}),
        )
        .await;
        seed(&sim, "namesake", json!({"peerpod-cluster-uid": "another"})).await;
        seed(&sim, "unnamed", json!({"peerpod-cluster": CLUSTER_UID, "foreign": false})).await;

        assert_exit(&delete("untagged").output().await, 1, "not a pod VM");
        assert_exit(&delete("elsewhere").output().await, 1, "not this cluster's");
        assert_exit(&delete("namesake").output().await, 1, "not this cluster's");
        let unreachable =
            std::fs::read_to_string(&kubeconfig).unwrap().replace("127.0.0.1", "127.0.0.2");
        let unsure = delete("namesake").env("KUBECONFIG", file("unreachable", unreachable));
        assert_exit(&unsure.output().await, 1, "cannot tell which cluster");
        let nameless = delete("unnamed").env("CLUSTER_NAME", "");
        assert_exit(&nameless.clone().env("KUBECONFIG", "").output().await, 2, "set CLUSTER_NAME");
        assert!(sim.requests("vm.delete").await.is_empty());

        assert_exit(&nameless.output().await, 0, "unnamed is deleted");
        assert!(kubernetes.has_released("unnamed"));
        seed(&sim, "named", json!({"foreign": false})).await;
        let by_name_alone = delete("named").env("KUBECONFIG", "/dev/null");
        assert_exit(&by_name_alone.output().await, 0, "named is deleted");
        sim.assert_nothing_left().await;
    });
}

#[test]
fn sweep_reports_and_on_request_deletes_only_vms_whose_node_and_pod_are_gone() {
    rig::run(async |sim| {
        seed(&sim, "orphan", json!({"peerpod-node": "gone", "foreign": false})).await;
        seed(&sim, "on-a-living-node", json!({})).await;
        seed(&sim, "stranded", json!({"peerpod-node": "gone"})).await;
        seed(&sim, "young", json!({"peerpod-node": "gone", "age": 0})).await;
        seed(&sim, "ageless", json!({"peerpod-node": "gone", "age": null})).await;
        seed(&sim, "namesake", json!({"peerpod-node": "gone", "peerpod-cluster-uid": "another"}))
            .await;
        seed(&sim, "untagged", json!({"tags": {}})).await;

        assert_exit(&vm(&sim, "sweep --delete").output().await, 1, "needs the cluster");
        let kubernetes = Kubernetes::start().await;
        let sweep = vm(&sim, "sweep").env("KUBECONFIG", &kubernetes.kubeconfig);
        assert_eq!(names(sweep.clone()).await, ["orphan"]);
        assert_eq!(names(sweep.clone().arg("--sweep-grace=2h")).await, [""; 0]);
        assert_exit(&sweep.output().await, 0, "--delete");
        assert!(sim.requests("vm.delete").await.is_empty());

        assert_exit(&sweep.arg("--delete").output().await, 0, "orphan is deleted");
        assert!(kubernetes.has_released("orphan"));
        sim.assert_nothing_left().await;
    });
}
