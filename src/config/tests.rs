use std::collections::BTreeSet;

use super::*;
use crate::azure::Login;
use crate::pod::Code;

const SUBSCRIPTION: &str = "0000000a-0000-0000-0000-000000000000";
const CLIENT: &str = "0000000c-0000-0000-0000-000000000000";
const NETWORK_ID: &str =
    "/subscriptions/s/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/v";

fn environment(variables: &[(&str, &str)]) -> Input {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Input { environment: variables.collect(), ..Input::default() }
}

/// Good settings for `serve`, and then `changes`.
pub fn input(changes: &[(&str, &str)]) -> Input {
    let subnet = format!("{NETWORK_ID}/subnets/pods");
    let good = [
        ("AZURE_TENANT_ID", "example.com"),
        ("AZURE_CLIENT_ID", CLIENT),
        ("AZURE_CLIENT_SECRET", "hunter2"),
        ("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION),
        ("AZURE_RESOURCE_GROUP", "vms"),
        ("AZURE_REGION", "eastus2"),
        ("AZURE_SUBNET_ID", &subnet),
        ("AZURE_IMAGE_ID", "/CommunityGalleries/g/Images/i"),
        ("NODE_NAME", "node"),
    ];
    environment(&[&good, changes].concat())
}

fn serve(input: Input) -> Serve {
    load(input).unwrap().0
}

fn complaint(input: Input) -> String {
    load::<Serve>(input).unwrap_err().to_string()
}

#[test]
fn the_manual_lists_every_setting_and_no_other() {
    let manual = std::fs::read_to_string("docs/reference/configuration.md").unwrap();
    let code = |text: &str| format!("`{text}`");
    let tables = manual.split("\n\n").filter(|block| block.starts_with("| Variable | Flag |"));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    let mut rows: Vec<Vec<_>> =
        rows.map(|row| row.split('|').skip(1).map(str::trim).collect()).collect();
    for setting in settings(ALL) {
        let variables: Vec<_> = setting.variables.iter().map(|name| code(name)).collect();
        let flag = setting.flag.map(|flag| code(&format!("--{flag}")));
        let names = [variables.join(", "), flag.unwrap_or_default()];
        let row = rows.iter().position(|row| row[..2] == names);
        let row = rows.remove(row.unwrap_or_else(|| panic!("no row for {names:?}")));
        if let Some(default) = setting.default {
            assert_eq!(row[2], code(default), "the default of {names:?}");
        }
    }
    assert!(rows.is_empty(), "these are no settings: {rows:?}");
    for key in cloud_file::KEYS {
        assert!(manual.contains(&code(key)), "azure.json's {key} is missing");
    }
}

#[test]
fn a_protection_of_upstreams_that_we_lack_stops_start_up() {
    for name in ["SECURE_COMMS", "GLOBAL_INITDATA"] {
        assert!(complaint(input(&[(name, "true")])).contains(name));
    }
    serve(input(&[("SECURE_COMMS", "false"), ("AA_KBC_PARAMS", "cc_kbc::http://kbs")]));
}

#[test]
fn only_a_difference_that_leaves_a_pod_running_can_be_allowed() {
    let allowed = serve(input(&[("ALLOW_DIFFERENCES", "copied-volume, NetworkRules")]));
    assert_eq!(
        allowed.default_profile.allowed_differences,
        [Code::CopiedVolume, Code::NetworkRules]
    );
    assert!(complaint(input(&[("ALLOW_DIFFERENCES", "NoSize")])).contains("one of CopiedVolume"));
}

#[test]
fn no_setting_takes_nonsense_in_silence() {
    let free_text = [CLIENT_SECRET, CLIENT_SECRET_FILE, FEDERATED_TOKEN_FILE, PAUSE_IMAGE];
    for setting in settings(ALL).filter(|setting| !free_text.contains(setting)) {
        let nonsense = "n\0?".repeat(50);
        let mut input = input(&[]);
        match (setting.flag, setting.variables) {
            (Some(flag), _) => drop(input.flags.insert(flag, vec![nonsense])),
            (None, names) => drop(input.environment.insert(names[0].into(), nonsense.into())),
        }
        let complaint = complaint(input);
        let lines: Vec<_> = complaint.lines().skip(1).collect();
        assert_eq!(lines.len(), 1, "{complaint}");
        assert!(lines[0].trim().starts_with(&setting.name()), "{complaint}");
    }
}

#[test]
fn no_name_is_used_twice() {
    let mut seen = BTreeSet::new();
    for setting in settings(ALL) {
        for name in setting.variables.iter().chain(&setting.flag) {
            assert!(seen.insert(name), "{name}");
        }
    }
}

#[test]
fn a_flag_replaces_its_variable_but_adds_to_sizes_ranges_and_tags() {
    let mut input = input(&[
        ("AZURE_ZONES", "1,2"),
        ("AZURE_INSTANCE_SIZES", "[Standard_A]"),
        ("POD_SUBNET_CIDRS", "10.0.0.0/8"),
        ("TAGS", "a=1,b=2"),
    ]);
    for (flag, values) in [
        ("zones", &["2", "3"][..]),
        ("region", &[""]),
        ("instance-sizes", &["Standard_B", "Standard_A,Standard_C"]),
        ("pod-subnet-cidrs", &["192.168.0.0/16"]),
        ("tags", &["b=3"]),
    ] {
        input.flags.insert(flag, values.iter().map(|&v| v.into()).collect());
    }
    let Serve { default_profile: profile::Options { azure, .. }, tunnel, .. } = serve(input);
    assert_eq!(azure.zones, ["3"]);
    assert_eq!(azure.region, "eastus2");
    assert_eq!(azure.sizes, ["Standard_A", "Standard_B", "Standard_C"]);
    assert_eq!(tunnel.pod_subnets.len(), 2);
    assert_eq!(azure.tags.into_values().collect::<Vec<_>>(), ["1", "3"]);
}

#[test]
fn the_two_names_of_the_subnet_must_agree() {
    let same = format!("{}/SUBNETS/PODS/", NETWORK_ID.to_uppercase());
    let other = format!("{NETWORK_ID}/subnets/other");
    assert_eq!(serve(input(&[("SUBNET_ID", &same)])).default_profile.azure.subnet.name(), "pods");
    let alone = input(&[("SUBNET_ID", &other), ("AZURE_SUBNET_ID", "")]);
    assert_eq!(serve(alone).default_profile.azure.subnet.name(), "other");
    assert!(complaint(input(&[("SUBNET_ID", &other)])).contains("but SUBNET_ID is"));
}

#[test]
fn the_daemon_falls_back_to_no_login() {
    let no_secret = || input(&[("AZURE_CLIENT_SECRET", "")]);
    assert!(complaint(no_secret()).contains("no login is set"));
    let (Check(check), _) = load(no_secret()).unwrap();
    assert!(matches!(check.default_profile.azure.account.login, Login::AzureCli { .. }));
}

fn login_with_file(file: &str, variables: &[(&str, &str)]) -> Login {
    let temporary = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&temporary, file).unwrap();
    let path = [("AZURE_CLOUD_CONFIG", temporary.path().to_str().unwrap())];
    let (network, _) = load::<Network>(environment(&[&path, variables].concat())).unwrap();
    network.account.login
}

#[test]
fn an_aks_nodes_file_means_its_managed_identity_unless_the_pod_has_a_login() {
    let file = format!(
        r#"{{"tenantId": "t", "aadClientId": "msi", "aadClientSecret": "msi",
            "useManagedIdentityExtension": true, "userAssignedIdentityID": "{CLIENT}"}}"#
    );
    let login = login_with_file(&file, &[]);
    assert!(matches!(login, Login::ManagedIdentity { id: Some(id) } if id == CLIENT));

    let workload = [("AZURE_FEDERATED_TOKEN_FILE", "/token"), ("AZURE_CLIENT_ID", SUBSCRIPTION)];
    let login = login_with_file(&file, &workload);
    assert!(
        matches!(login, Login::WorkloadIdentity { client_id, .. } if client_id == SUBSCRIPTION)
    );

    // "msi" is no secret to fall back to.
    let login = login_with_file(&file, &[("AZURE_USE_MANAGED_IDENTITY", "no")]);
    assert!(matches!(login, Login::AzureCli { .. }));
}

#[test]
fn yaml_scalars_stay_as_they_were_written() {
    let file = CloudFile::parse("aadClientSecret: 1e3\nvnetName: 007\nlocation:\nx: [1]").unwrap();
    assert_eq!(file.get("aadClientSecret"), Some("1e3"));
    assert_eq!(file.get("vnetName"), Some("007"));
    assert_eq!(file.get("location"), None);
}

#[test]
fn a_broken_file_is_refused_without_being_quoted() {
    for broken in [
        r#"{"aadClientSecret": "hunter2" "location": "x"}"#,
        "{\n// the login\n\"aadClientSecret\": \"hunter2\", \"location\": \"x\"}",
        r#"{"aadClientSecret": "hunter2", "AADClientSecret": "other"}"#,
        r#"{"aadClientSecret": ["hunter2"]}"#,
        r#"{"data": {"aadClientSecret": "hunter2"}}"#,
        "aadClientSecret: [hunter2",
        "hunter2",
        "",
    ] {
        let expected = CloudFile::parse(broken).err().expect(broken);
        assert!(!expected.contains("hunter2"), "{expected}");
    }
}
