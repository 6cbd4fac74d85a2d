//! `network setup`.

use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_exit, check};
use crate::rig::{self, Launch, Sim, assert_contains, file};

const STEPS: [&str; 3] = ["public_ip.put", "nat_gateway.put", "subnet.put"];
const ADDRESS: &str = "publicIPAddresses/aks-vnet-peerpods";
const GATEWAY: &str = "natGateways/aks-vnet-peerpods";
pub const GROUP: &str = "networkSecurityGroups/aks-vnet-peerpods";
pub const SUBNET: &str = "virtualNetworks/aks-vnet/subnets/peerpods";

pub fn setup(sim: &Sim, args: &[&str]) -> Launch {
    sim.command(&[&["network", "setup"], args].concat())
}

/// Runs on a network that has no pod VM subnet.
pub fn run(body: impl AsyncFnOnce(&Sim)) {
    rig::run(async |sim| {
        sim.scenario(json!({"way_out": "no_subnet"})).await;
        body(&sim).await;
        assert_eq!(sim.get::<Vec<String>>("/violations").await, [""; 0]);
    });
}

pub async fn resource(sim: &Sim, path: &str) -> Value {
    sim.get(&format!("/resources?id={}", sim.network_id(path))).await
}

async fn puts(sim: &Sim) -> Vec<usize> {
    let mut counts = Vec::new();
    for operation in STEPS {
        counts.push(sim.requests(operation).await.len());
    }
    counts
}

async fn undo(sim: &Sim) {
    for path in [SUBNET, GATEWAY, ADDRESS, GROUP] {
        let url = format!("/resources?id={}", sim.network_id(path));
        sim.send(Method::DELETE, &url, None).await;
    }
}

#[test]
fn check_fails_then_setup_mends_it_then_a_pod_runs() {
    run(async |sim| {
        check(sim, &[]).await.assert("subnet", "failure", "network setup");

        let network = sim.network_id("virtualNetworks/aks-vnet");
        let setup = setup(sim, &["--vnet", &network, "--prefix-length", "16"]);
        let output = setup.env("AZURE_SUBNET_ID", "").output().await;
        assert_exit(&output, 0, "Creating the NAT gateway");
        let subnet = sim.network_id(SUBNET);
        assert_eq!(output.stdout, format!("SUBNET_ID={subnet}\n"));
        assert_eq!(resource(sim, ADDRESS).await["sku"]["name"], "Standard");

        let report = check(sim, &[]).await;
        report.assert_all_pass().assert("subnet", "pass", "10.225.0.0/16");

        let serve = sim.serve().env("AZURE_SUBNET_ID", "").env("SUBNET_ID", subnet);
        let _daemon = serve.start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        pod.assert_reachable().await;
    });
}

#[test]
fn a_dry_run_and_a_second_run_change_nothing() {
    run(async |sim| {
        let plan = setup(sim, &["--dry-run"]).output().await;
        assert_eq!((plan.code, plan.stdout.matches("create").count()), (0, 4));
        assert_contains(&plan.stdout, "10.225.0.0/22");
        assert_eq!(puts(sim).await, [0, 0, 0]);

        let first = setup(sim, &[]).output().await;
        let second = setup(sim, &[]).output().await;
        assert_exit(&second, 0, "already");
        assert_eq!(first.stdout, second.stdout);
        assert_eq!(puts(sim).await, [1, 1, 1]);
    });
}

#[test]
fn it_resumes_after_a_kill_or_a_failure_at_each_step() {
    run(async |sim| {
        for operation in STEPS {
            sim.fault(json!({"operation": operation, "do": "hold", "applied": true})).await;
            let mut interrupted = setup(sim, &[]).spawn_process();
            sim.wait_until_held().await;
            interrupted.kill().await;
            sim.post("/held/discard", json!({})).await;
            assert_exit(&setup(sim, &[]).output().await, 0, "the subnet peerpods");
            check(sim, &[]).await.assert_all_pass();
            undo(sim).await;
        }
        assert_eq!(puts(sim).await, [3, 3, 3]);

        for (operation, path) in STEPS.into_iter().zip([ADDRESS, GATEWAY, SUBNET]) {
            sim.fault(json!({"operation": operation, "do": "fail_operation", "code": "Mishap"}))
                .await;
            assert_exit(&setup(sim, &[]).output().await, 1, "Mishap");
            assert_exit(&setup(sim, &[]).output().await, 0, "Retrying");
            assert_eq!(resource(sim, path).await["properties"]["provisioningState"], "Succeeded");
            undo(sim).await;
        }
    });
}

#[test]
fn lost_answers_do_not_stop_it() {
    run(async |sim| {
        for operation in STEPS {
            sim.fault(json!({"operation": operation, "do": "lose", "applied": true})).await;
        }
        assert_exit(&setup(sim, &[]).output().await, 0, "Creating the subnet");
        check(sim, &[]).await.assert_all_pass();
    });
}

#[test]
fn it_touches_nothing_that_is_not_its_own() {
    run(async |sim| {
        let nodes =
            resource(sim, "virtualNetworks/aks-vnet").await["properties"]["subnets"][0].take();
        let name = nodes["name"].as_str().unwrap();
        assert_exit(&setup(sim, &["--name", name]).output().await, 1, "another --name");

        sim.post("/resources", json!({"id": sim.network_id(GATEWAY)})).await;
        assert_exit(&setup(sim, &[]).output().await, 1, "was not made by");
        assert_eq!(puts(sim).await, [0, 0, 0]);
    });
}

#[test]
fn a_namesake_that_appears_meanwhile_is_not_overwritten() {
    run(async |sim| {
        sim.fault(json!({"operation": "nat_gateway.put", "do": "hold"})).await;
        let rival = async {
            sim.wait_until_held().await;
            sim.post("/resources", json!({"id": sim.network_id(GATEWAY)})).await;
            sim.release_held().await;
        };
        let setup = setup(sim, &[]);
        assert_exit(&tokio::join!(setup.output(), rival).0, 1, "was not made by");
    });
}

#[test]
fn a_range_must_be_free_and_inside_the_network() {
    run(async |sim| {
        for (flag, value, code, words) in [
            ("--cidr", "10.224.8.0/24", 1, "overlaps"),
            ("--cidr", "192.168.0.0/24", 1, "outside"),
            ("--cidr", "10.230.0.1/24", 2, "10.230.0.0/24"),
            ("--cidr", "10.230.0.0/30", 2, "29"),
            ("--prefix-length", "/12", 1, "no free /12"),
        ] {
            assert_exit(&setup(sim, &[flag, value]).output().await, code, words);
        }
        assert_eq!(puts(sim).await, [0, 0, 0]);

        assert_exit(&setup(sim, &["--cidr", "10.230.0.0/24"]).output().await, 0, "10.230.0.0/24");
        check(sim, &[]).await.assert("subnet", "pass", "10.230.0.0/24");
        let other = setup(sim, &["--cidr", "10.231.0.0/24"]).output().await;
        assert_exit(&other, 1, "already exists as 10.230.0.0/24");
    });
}

#[test]
fn a_route_table_takes_the_gateways_place() {
    run(async |sim| {
        let table = |name: &str| sim.network_id(&format!("routeTables/{name}"));
        let with_table = async |name| setup(sim, &["--route-table", &table(name)]).output().await;
        assert_exit(&with_table("typo").await, 1, "does not exist");
        assert_exit(&with_table("firewall").await, 0, "Creating the subnet");
        assert_exit(&with_table("firewall").await, 0, "already");
        assert_eq!(puts(sim).await, [0, 0, 1]);
        check(sim, &[]).await.assert("outbound access", "pass", "route table firewall");
    });
}

#[test]
fn the_network_may_come_from_azure_json() {
    run(async |sim| {
        let bare = setup(sim, &[]).env("AZURE_SUBNET_ID", "").env("AZURE_IMAGE_ID", "");
        assert_exit(&bare.output().await, 2, "--vnet");

        let cloud = json!({
            "subscriptionId": sim.setting("AZURE_SUBSCRIPTION_ID"),
            "resourceGroup": "aks-nodes",
            "vnetName": "aks-vnet",
            "vnetResourceGroup": "",
            "subnetName": "aks-subnet",
        });
        let path = file("azure.json", cloud.to_string());
        let output = bare.arg("--cloud-config").arg(&path).output().await;
        assert_eq!(output.stdout, format!("SUBNET_ID={}\n", sim.network_id(SUBNET)));
    });
}

#[test]
fn the_clusters_pod_and_service_ranges_are_avoided() {
    run(async |sim| {
        let network = sim.network_id("virtualNetworks/aks-vnet");
        let planned_in = async |space: &[&str]| {
            let space = json!({"addressSpace": {"addressPrefixes": space}});
            sim.post("/resources", json!({"id": network, "properties": space})).await;
            setup(sim, &["--dry-run"]).output().await.stdout
        };
        assert_contains(&planned_in(&["10.244.0.0/15"]).await, "10.245.0.0/22");
        // The nodes' subnet is in no default range, so those are still possible.
        assert_eq!(planned_in(&["10.0.0.0/16"]).await, "");
        assert_contains(&planned_in(&["10.0.0.0/8"]).await, "10.1.0.0/22");

        let cluster = |name: &str, subnet: &str, services: &str| {
            let id = sim.compute_id(name).replace("Compute", "ContainerService/managedClusters");
            let ranges = json!({"serviceCidr": services, "podCidrs": ["10.2.0.0/16", "fd00::/64"]});
            let pools = json!([{"vnetSubnetID": subnet}]);
            json!({"id": id, "properties": {"agentPoolProfiles": pools, "networkProfile": ranges}})
        };
        sim.post("/resources", cluster("ours", &format!("{network}/subnets/a"), "10.1.0.0/16"))
            .await;
        sim.post("/resources", cluster("other", &format!("{network}2/subnets/a"), "10.3.0.0/16"))
            .await;
        assert_contains(&planned_in(&["10.0.0.0/8"]).await, "10.3.0.0/22");
        assert_exit(&setup(sim, &["--cidr", "10.1.4.0/24"]).output().await, 1, "the cluster ours");

        sim.scenario(json!({"denied": ["*/managedClusters/read"]})).await;
        assert_exit(&setup(sim, &["--dry-run"]).output().await, 0, "only AKS's default ones");
    });
}

#[test]
fn a_network_that_lies_inside_a_default_range_still_has_room() {
    run(async |sim| {
        let network = sim.network_id("virtualNetworks/aks-vnet");
        let space = json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}});
        sim.post("/resources", json!({"id": network, "properties": space})).await;
        let nodes = json!({"addressPrefix": "10.0.0.0/24"});
        sim.post("/resources", json!({"id": format!("{network}/subnets/a"), "properties": nodes}))
            .await;
        assert_contains(&setup(sim, &["--dry-run"]).output().await.stdout, "10.0.4.0/22");
    });
}

#[test]
fn it_tags_all_that_it_makes() {
    run(async |sim| {
        sim.scenario(json!({"required_tag": "team"})).await;
        assert_exit(&setup(sim, &[]).output().await, 1, "Require the tag team");

        let setup = setup(sim, &["--tags", "team=a"]);
        assert_exit(&setup.env("TAGS", "team=b,env=dev").output().await, 0, "");
        for path in [ADDRESS, GATEWAY, GROUP] {
            let tags = json!({"team": "a", "env": "dev", "peerpod-subnet": "aks-vnet/peerpods"});
            assert_eq!(resource(sim, path).await["tags"], tags);
        }
    });
}

#[test]
fn a_run_that_fails_half_way_says_what_is_billed_and_how_to_remove_it() {
    run(async |sim| {
        sim.scenario(json!({"subnets_need_security_group": true})).await;
        let output = setup(sim, &["--no-security-group"]).output().await;
        assert_exit(&output, 1, "Subnets should have a Network Security Group");
        let billed =
            "already: the public IP aks-vnet-peerpods and the NAT gateway aks-vnet-peerpods";
        assert_contains(&output.stderr, billed);

        let line = output.stderr.rsplit('`').nth(1).unwrap();
        let teardown = sim.command(&Vec::from_iter(line.split(' ').skip(1).chain(["--yes"])));
        assert_eq!(teardown.output().await.stderr.matches("Deleting").count(), 2);
        assert_exit(&teardown.output().await, 0, "nothing to delete");
    });
}
