//! The security group that `network setup` gives the subnet.

use serde_json::{Value, json};

use super::network::{GROUP, SUBNET, resource, run, setup};
use super::{assert_exit, check};
use crate::rig::{Sim, assert_contains};

const NETWORK: &str = "virtualNetworks/aks-vnet";

async fn rules(sim: &Sim) -> Vec<String> {
    let summary = |rule: &Value| {
        let member = |one: &str, several: &str| match &rule["properties"][several] {
            Value::Null => rule["properties"][one].as_str().unwrap().to_owned(),
            list => list.to_string().replace('"', ""),
        };
        let sources = member("sourceAddressPrefix", "sourceAddressPrefixes");
        let ports = member("destinationPortRange", "destinationPortRanges");
        format!("{} {} {sources} {ports}", member("access", ""), member("protocol", ""))
    };
    let group = resource(sim, GROUP).await;
    group["properties"]["securityRules"].as_array().unwrap().iter().map(summary).collect()
}

async fn group_of_subnet(sim: &Sim) -> Value {
    resource(sim, SUBNET).await["properties"]["networkSecurityGroup"]["id"].take()
}

async fn change(sim: &Sim, path: &str, properties: Value) {
    sim.post("/resources", json!({"id": sim.network_id(path), "properties": properties})).await;
}

#[test]
fn a_landing_zone_gets_a_subnet_that_admits_our_ports_from_the_nodes_alone() {
    run(async |sim| {
        sim.scenario(json!({"subnets_need_security_group": true})).await;
        let output = setup(sim, &[]).env("VXLAN_PORT", 8472).output().await;
        assert_eq!(output.stdout, format!("SUBNET_ID={}\n", sim.network_id(SUBNET)));
        assert_eq!(group_of_subnet(sim).await, sim.network_id(GROUP));
        assert_eq!(sim.requests("subnet.put").await.len(), 1);
        let expected = [
            "Deny * 10.225.0.0/22 *",
            "Allow Tcp 10.224.0.0/16 15150",
            "Allow Udp 10.224.0.0/16 8472",
            "Deny * VirtualNetwork *",
        ];
        assert_eq!(rules(sim).await, expected);
        check(sim, &[]).await.assert_all_pass();
    });
}

#[test]
fn a_later_run_adds_a_new_node_pool_and_takes_nothing_away() {
    run(async |sim| {
        assert_exit(&setup(sim, &[]).env("VXLAN_PORT", 8472).output().await, 0, "");
        let mut all = resource(sim, GROUP).await["properties"]["securityRules"].take();
        all.as_array_mut().unwrap().push(json!({"name": "ssh", "properties": {
            "priority": 900, "direction": "Inbound", "access": "Allow", "protocol": "Tcp",
            "sourceAddressPrefix": "10.239.0.4", "destinationPortRange": "22",
        }}));
        change(sim, GROUP, json!({"securityRules": all})).await;
        for (name, range) in [("pool", "10.230.0.0/24"), ("databases", "10.231.0.0/24")] {
            change(sim, &format!("{NETWORK}/subnets/{name}"), json!({"addressPrefix": range}))
                .await;
        }
        let pools = json!([{"vnetSubnetID": sim.network_id(&format!("{NETWORK}/subnets/pool"))}]);
        let id = sim.compute_id("ours").replace("Compute", "ContainerService/managedClusters");
        sim.post("/resources", json!({"id": id, "properties": {"agentPoolProfiles": pools}})).await;

        assert_exit(&setup(sim, &[]).output().await, 0, "Updating the security group");
        let rules = rules(sim).await;
        assert_eq!(rules[2], "Allow Udp [10.224.0.0/16,10.230.0.0/24] [4789,8472]");
        assert_eq!(rules[4], "Allow Tcp 10.239.0.4 22");
        assert_exit(&setup(sim, &[]).output().await, 0, "Keeping the security group");
    });
}

#[test]
fn nodes_that_cannot_be_found_must_be_named() {
    run(async |sim| {
        let nodes = sim.network_id(&format!("{NETWORK}/subnets/aks-subnet"));
        sim.delete(&format!("/resources?id={nodes}")).await;
        let add = async |name, range| {
            change(sim, &format!("{NETWORK}/subnets/{name}"), json!({"addressPrefix": range})).await
        };
        add("only", "10.224.0.0/24").await;
        assert_contains(&setup(sim, &["--dry-run"]).output().await.stdout, "from 10.224.0.0/24");
        add("second", "10.224.1.0/24").await;
        assert_exit(&setup(sim, &[]).output().await, 1, "give --node-ranges");
        assert_exit(&setup(sim, &["--node-ranges", "10.0.0.0/8"]).output().await, 1, "overlaps");
        assert!(sim.requests("public_ip.put").await.is_empty());

        let named = setup(sim, &["--node-ranges", "10.224.1.9/24, 203.0.113.7"]);
        assert_exit(&named.output().await, 0, "");
        assert_eq!(rules(sim).await[1], "Allow Tcp [10.224.1.0/24,203.0.113.7/32] 15150");
        assert_exit(&setup(sim, &[]).output().await, 0, "Keeping the security group");
    });
}

#[test]
fn a_subnet_with_running_pods_goes_behind_the_group_only_on_a_yes() {
    run(async |sim| {
        assert_exit(&setup(sim, &["--no-security-group"]).output().await, 0, "");
        check(sim, &[]).await.assert("security group", "warning", "network setup");
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;

        assert_exit(&setup(sim, &[]).output().await, 0, "UDP 4789 from 10.224.0.0/16, run this");
        assert_eq!(group_of_subnet(sim).await, Value::Null);

        // As release 0.2.0 made it.
        let mut all = resource(sim, GROUP).await["properties"]["securityRules"].take();
        all[2]["properties"]["sourceAddressPrefix"] = "VirtualNetwork".into();
        change(sim, GROUP, json!({"securityRules": all})).await;
        assert_exit(&setup(sim, &[]).output().await, 0, "--yes");
        assert_eq!(rules(sim).await[2], "Allow Udp VirtualNetwork 4789");

        assert_exit(&setup(sim, &["--yes"]).output().await, 0, "Updating the subnet");
        assert_eq!(group_of_subnet(sim).await, sim.network_id(GROUP));
        assert_eq!(rules(sim).await[2], "Allow Udp 10.224.0.0/16 4789");
        check(sim, &[]).await.assert_all_pass();
    });
}

#[test]
fn a_subnet_keeps_another_group_and_teardown_keeps_ours_for_a_subnet_that_stays() {
    run(async |sim| {
        let table = sim.network_id("routeTables/firewall");
        let setup = setup(sim, &["--route-table", &table, "--security-group"]);
        assert_exit(&setup.output().await, 0, "");
        let teardown = sim.command(&["network", "teardown", "--yes"]);
        assert_exit(&teardown.output().await, 0, "the subnet peerpods is behind it");

        let theirs = sim.network_id("networkSecurityGroups/pod-vms");
        change(sim, SUBNET, json!({"networkSecurityGroup": {"id": theirs}})).await;
        let output = setup.output().await;
        assert_exit(&output, 0, "keeps its security group pod-vms");
        assert_contains(&output.stdout, &format!("AZURE_NSG_ID={}\n", sim.network_id(GROUP)));
        assert_eq!(group_of_subnet(sim).await, theirs);
        assert_exit(&teardown.output().await, 0, "Deleting the security group");
    });
}
