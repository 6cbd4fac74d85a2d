//! Settings as people type them, and `azure.json`.

use serde_json::{Value, json};

use super::{Report, assert_exit, check};
use crate::rig::{self, Launch, SSH_KEY, Sim, assert_contains, file};

/// The request for a pod's VM, in lower case and without what differs from pod to pod.
async fn request_made_by(sim: &Sim, serve: Launch) -> String {
    let mut daemon = serve.start().await;
    let mut pod = sim.pod("web").await;
    pod.id = "a".repeat(64);
    pod.run().await;
    pod.stop().await.unwrap();
    sim.assert_nothing_left().await;
    daemon.terminate().await;
    let mut body = sim.requests("vm.put").await.pop().unwrap().body;
    body["properties"]["userData"].take();
    body.to_string().to_lowercase()
}

#[test]
fn untidy_settings_make_the_same_vm_as_clean_ones() {
    rig::run(async |sim| {
        let group = sim.network_id("networkSecurityGroups/pod-vms");
        let key = file("clean.pub", SSH_KEY);
        let clean = [
            ("AZURE_NSG_ID", &*group),
            ("AZURE_INSTANCE_SIZE", "Standard_DC4as_v5"),
            ("AZURE_INSTANCE_SIZES", "Standard_DC4as_v5,Standard_DC8as_v5"),
            ("AZURE_ZONES", "2,1"),
            ("AZURE_SPOT", "true"),
            ("ENABLE_SECURE_BOOT", "true"),
            ("AZURE_OS_DISK_TYPE", "StandardSSD_LRS"),
            ("ROOT_VOLUME_SIZE", "64"),
            ("TAGS", "team=shop,env=dev"),
        ];
        let clean = sim.serve().envs(&clean).arg("--ssh-key-path").arg(&key);

        let pad = |name, before, after| (name, format!("{before}{}{after}", sim.setting(name)));
        let spaced = SSH_KEY.replace(' ', "  ");
        file("untidy.pub", format!("\u{feff}{spaced} me@laptop\r\n\r\n"));
        let untidy = [
            pad("AZURE_CLIENT_SECRET", "", "\n"),
            pad("AZURE_CLIENT_ID", " ", "\r\n"),
            pad("AZURE_TENANT_ID", "{", "}"),
            pad("AZURE_SUBSCRIPTION_ID", "\"", "\""),
            pad("AZURE_RESOURCE_GROUP", "'", "' "),
            ("AZURE_SUBNET_ID", sim.setting("AZURE_SUBNET_ID").to_uppercase() + "/"),
            ("AZURE_IMAGE_ID", sim.setting("AZURE_IMAGE_ID").to_lowercase() + "/"),
            ("AZURE_NSG_ID", group.to_lowercase()),
        ];
        let untidy = untidy.iter().map(|(name, value)| (*name, &**value)).chain([
            ("AZURE_REGION", "East US 2"),
            ("AZURE_INSTANCE_SIZE", "standard_dc4AS_V5"),
            ("AZURE_INSTANCE_SIZES", "STANDARD_DC4AS_V5, standard_dc8as_v5,"),
            ("AZURE_ZONES", "2, 1,"),
            ("AZURE_SPOT", "yes"),
            ("ENABLE_SECURE_BOOT", "True"),
            ("ENABLE_SCRATCH_SPACE", "on"),
            ("DISABLECVM", "0"),
            ("AZURE_OS_DISK_TYPE", "standardssd_lrs"),
            ("ROOT_VOLUME_SIZE", " 64\r"),
            ("PROXY_TIMEOUT", "1h30m"),
            ("TAGS", " team = shop , env=\"dev\","),
            ("KEYS", "/run"),
        ]);
        let untidy =
            sim.serve().envs(&untidy.collect::<Vec<_>>()).arg("-ssh-key-path=$KEYS/untidy.pub");

        let expected = request_made_by(&sim, clean).await;
        for part in ["dc4as_v5", "\"spot\"", "standardssd", "\"shop\"", &SSH_KEY.to_lowercase()] {
            assert_contains(&expected, part);
        }
        assert_eq!(request_made_by(&sim, untidy).await, expected);
    });
}

#[test]
fn bad_settings_are_reported_together_with_name_value_and_expectation() {
    rig::run(async |sim| {
        let network = sim.network_id("virtualNetworks/aks-vnet");
        let bad = [
            ("PROXY_TIMEOUT", "300", "a duration with a unit"),
            ("DISABLECVM", "ture", "true or false"),
            ("TAGS", "team=a,production", "name=value pairs"),
            ("AZURE_SUBNET_ID", &network, "a subnet's id, but this is a virtual network's"),
            ("VXLAN_PORT", "10x", "a whole number from 1 to 65535"),
            ("AZURE_ARM_ENDPOINT", "http://127.0.0.1", "https://"),
            ("SSH_USERNAME", "root", "a user name that Azure does not reserve"),
            ("CACERT_FILE", "/run/absent.pem", "a file that can be read"),
            ("RUST_LOG", "degub", "error, warn, info"),
        ];
        let settings = bad.map(|(name, value, _)| (name, value));
        let serve = sim.serve().envs(&settings).env("AZURE_REGION", "").env("INITDATA", "hunter2");
        let output = serve.arg("-vxlan-min-id=0").output().await;

        for (name, value, expected) in bad {
            assert_exit(&output, 2, &format!("{name} is {value:?}: expected {expected}"));
        }
        assert_contains(&output.stderr, "AZURE_REGION (--region) is not set");
        assert_contains(&output.stderr, "INITDATA is <hidden>: expected");
        assert_contains(&output.stderr, "--vxlan-min-id is \"0\"");
        assert_eq!(output.stderr.lines().count(), 1 + bad.len() + 3);
        assert!(sim.get::<Vec<Value>>("/requests").await.is_empty());

        let port = sim.serve().env("VXLAN_PORT", "70000").output().await;
        assert_exit(&port, 2, "VXLAN_PORT is \"70000\": expected a whole number from 1 to 65535");
        let label = sim.serve().env("TAGS", "app.kubernetes.io/name=web").output().await;
        assert_exit(&label, 2, "Azure refuses");
    });
}

fn cloud_file(sim: &Sim) -> Value {
    json!({
        "cloud": "AzurePublicCloud",
        "tenantId": sim.setting("AZURE_TENANT_ID"),
        "subscriptionId": sim.setting("AZURE_SUBSCRIPTION_ID"),
        "aadClientId": sim.setting("AZURE_CLIENT_ID"),
        "aadClientSecret": sim.setting("AZURE_CLIENT_SECRET"),
        "useManagedIdentityExtension": false,
        "resourceGroup": "peerpods",
        "location": "eastus2",
        "vnetName": "aks-vnet",
        "vnetResourceGroup": "aks-nodes",
        "subnetName": "peerpods",
        "cloudProviderRateLimit": {"qps": 10},
    })
}

/// `check`, with nothing in the environment that `azure.json` can say.
fn check_with_file(sim: &Sim, contents: impl AsRef<[u8]>) -> Launch {
    let names = "TENANT_ID SUBSCRIPTION_ID CLIENT_ID CLIENT_SECRET RESOURCE_GROUP REGION SUBNET_ID";
    let launch = sim.command(&["check", "--cloud-config", &file("azure.json", contents)]);
    names.split(' ').fold(launch, |launch, name| launch.env(&format!("AZURE_{name}"), ""))
}

#[test]
fn azure_json_is_read_however_it_was_saved() {
    rig::run(async |sim| {
        let cloud = cloud_file(&sim);
        let pretty = format!("{cloud:#}\n");
        let entries = || cloud.as_object().unwrap().iter();
        let yaml: String =
            entries().map(|(key, value)| format!("{key}: {value} # why\n")).collect();
        let shouted: Value =
            entries().map(|(key, value)| (key.to_uppercase(), value.clone())).collect();
        let windows = format!("\u{feff}{}", pretty.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let trailing_comma = pretty.replace("\n}", ",\n}");

        let expected = check(&sim, &[]).await;
        let texts = [pretty, yaml.replace('"', ""), shouted.to_string(), windows, trailing_comma];
        for contents in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let report = Report::of(check_with_file(&sim, contents)).await;
            assert_eq!(report.assert_all_pass().0["checks"], expected.0["checks"]);
        }

        let broken = check_with_file(&sim, "{\n\"aadClientSecret\": \"hunter2\"\n\"cloud\": 1}");
        let output = broken.output().await;
        assert_exit(&output, 2, "malformed at line 3");
        assert_eq!(output.stderr.lines().count(), 2, "{output:#?}");
    });
}

#[test]
fn check_says_which_layer_each_value_came_from() {
    rig::run(async |sim| {
        let mut cloud = cloud_file(&sim);
        (cloud["location"], cloud["resourceGroup"]) = ("westus".into(), "lowest".into());
        let check = check_with_file(&sim, cloud.to_string())
            .env("AZURE_REGION", "eastus2")
            .env("AZURE_RESOURCE_GROUP", "middle")
            .arg("--resourcegroup=peerpods");
        let report = Report::of(check).await;
        report.assert_all_pass();
        for (name, value, source) in [
            ("AZURE_RESOURCE_GROUP", "peerpods", "flag --resourcegroup"),
            ("AZURE_REGION", "eastus2", "variable AZURE_REGION"),
            ("AZURE_SUBNET_ID", &sim.setting("AZURE_SUBNET_ID"), "azure.json subnetName"),
            ("AZURE_CLIENT_SECRET", "<hidden>", "azure.json aadClientSecret"),
            ("PROXY_TIMEOUT", "5m", "default"),
        ] {
            let expected = json!({"name": name, "value": value, "source": source});
            assert_eq!(*report.find("settings", name), expected);
        }
    });
}
