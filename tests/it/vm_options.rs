//! The optional parts of a VM's request.

use serde_json::{Value, json};

use crate::rig::{self, Sim, assert_contains};

const NIC: &str = "/properties/networkProfile/networkInterfaceConfigurations/0";
const DISK: &str = "/properties/storageProfile/osDisk/managedDisk";
const ORDINARY: [(&str, &str); 2] =
    [("DISABLECVM", "true"), ("AZURE_INSTANCE_SIZE", "Standard_D2as_v5")];

/// `check` must fail with `words` and Azure refuse the VM, until `mend` is merged into Azure.
/// Returns the request that then succeeds.
async fn refused_until(sim: &Sim, settings: &[(&str, &str)], words: &str, mend: Value) -> Value {
    let check = sim.command(&["check"]).envs(settings);
    let report = check.output().await;
    assert_eq!(report.code, 1);
    assert_contains(&report.stdout, words);

    sim.fault(json!({"method": "GET", "do": "status", "status": 403, "times": 0})).await;
    let mut blind = sim.serve().envs(settings).start().await;
    let refusal = sim.pod("refused").await.try_run().await.err().unwrap();
    assert_contains(refusal.message(), "create vm");
    blind.kill().await;
    sim.clear_faults().await;

    sim.post("/resources", mend).await;
    assert_eq!(check.output().await.code, 0);
    request_of(sim, settings).await
}

async fn request_of(sim: &Sim, settings: &[(&str, &str)]) -> Value {
    let mut daemon = sim.serve().envs(settings).start().await;
    sim.pod("web").await.run().await;
    daemon.kill().await;
    sim.requests("vm.put").await.pop().unwrap().body
}

#[test]
fn the_os_disk_takes_a_key_of_the_kind_that_its_vm_needs() {
    const KINDS: [&str; 2] =
        ["EncryptionAtRestWithCustomerKey", "ConfidentialVmEncryptedWithCustomerKey"];
    rig::run_each(&[false, true], async |sim, &confidential| {
        let id = sim.compute_id("diskEncryptionSets/key");
        let set = |confidential| json!({"id": id, "properties": {"encryptionType": KINDS[usize::from(confidential)]}});
        sim.post("/resources", set(!confidential)).await;
        let mut settings =
            vec![("AZURE_DISK_ENCRYPTION_SET_ID", &*id), ("ENABLE_SECURE_BOOT", "true")];
        settings.extend(ORDINARY.into_iter().filter(|_| !confidential));
        let body =
            refused_until(&sim, &settings, KINDS[usize::from(confidential)], set(confidential))
                .await;
        let place = if confidential { "/securityProfile" } else { "" };
        assert_eq!(body.pointer(&format!("{DISK}{place}/diskEncryptionSet/id")).unwrap(), &id);
    });
}

#[test]
fn a_reservation_must_be_for_the_very_size_and_zone() {
    rig::run(async |sim| {
        let group = sim.compute_id("capacityReservationGroups/held");
        let reservation = |zone| json!({"id": format!("{group}/capacityReservations/a"), "sku": {"name": "Standard_DC2as_v5"}, "zones": [zone]});
        sim.post("/resources", json!({"id": group})).await;
        sim.post("/resources", reservation("1")).await;
        let settings = [("AZURE_CAPACITY_RESERVATION_GROUP_ID", &*group), ("AZURE_ZONES", "2")];
        let body =
            refused_until(&sim, &settings, "Standard_DC2as_v5 in zone 2", reservation("2")).await;
        assert_eq!(
            body["properties"]["capacityReservation"]["capacityReservationGroup"]["id"],
            group
        );
    });
}

#[test]
fn the_nic_joins_application_security_groups() {
    rig::run(async |sim| {
        let id = sim.network_id("applicationSecurityGroups/web");
        let settings = [("AZURE_APPLICATION_SECURITY_GROUP_IDS", &*id)];
        let body = refused_until(&sim, &settings, "does not exist", json!({"id": id})).await;
        let path =
            format!("{NIC}/properties/ipConfigurations/0/properties/applicationSecurityGroups");
        assert_eq!(body.pointer(&path).unwrap(), &json!([{"id": id}]));
    });
}

#[test]
fn trusted_launch_needs_an_image_that_supports_it() {
    rig::run(async |sim| {
        let features = json!([{"name": "SecurityType", "value": "TrustedLaunchSupported"}]);
        let image = json!({"id": "/CommunityGalleries/podvms/Images/podvm", "properties": {"features": features}});
        let settings = [ORDINARY[0], ORDINARY[1], ("AZURE_TRUSTED_LAUNCH", "true")];
        let body = refused_until(&sim, &settings, "TrustedLaunchSupported", image).await;
        assert_eq!(body["properties"]["securityProfile"]["securityType"], "TrustedLaunch");
    });
}

#[test]
fn an_image_must_be_a_generalized_linux_and_need_not_have_azures_agent() {
    rig::run(async |sim| {
        let image = |state, system| json!({"id": "/CommunityGalleries/podvms/Images/podvm", "properties": {"osState": state, "osType": system}});
        sim.post("/resources", image("Generalized", "Windows")).await;
        assert_contains(&sim.command(&["check"]).output().await.stdout, "osType is Windows");
        sim.post("/resources", image("Specialized", "Linux")).await;
        let settings = [("AZURE_PROVISION_VM_AGENT", "false")];
        let mend = image("Generalized", "Linux");
        let body = refused_until(&sim, &settings, "--os-state Generalized", mend).await;
        let profile = &body["properties"]["osProfile"];
        assert_eq!(profile["linuxConfiguration"]["provisionVMAgent"], false);
        assert_eq!(profile["allowExtensionOperations"], false);
    });
}

#[test]
fn a_purchase_plan_is_sent_only_with_its_own_image() {
    rig::run(async |sim| {
        let plan = json!({"publisher": "acme", "product": "podvm", "name": "gold"});
        let image = "/CommunityGalleries/podvms/Images/podvm";
        sim.post("/resources", json!({"id": image, "properties": {"purchasePlan": plan}})).await;
        let free = "/SharedGalleries/podvms/Images/podvm";
        let profiles = format!(
            "profiles: [{{name: a, namespaces: [a], settings: {{AZURE_IMAGE_ID: {free}}}}}]"
        );
        let serve = sim.serve().env_file("PROFILES_FILE", &profiles);
        let serve = serve.env("AZURE_ALLOWED_IMAGES", free);
        let _daemon = serve.env("AZURE_IMAGE_PLAN", "acme:podvm:gold").start().await;
        sim.pod("paid").await.run().await;
        sim.pod("annotated").await.annotate("image", free).run().await;
        let mut in_profile = sim.pod("in-profile").await;
        in_profile.namespace = "a".into();
        in_profile.run().await;
        let puts = sim.requests("vm.put").await;
        let plans = Vec::from_iter(puts.iter().map(|put| &put.body["plan"]));
        assert_eq!(plans, [&plan, &Value::Null, &Value::Null]);
    });
}

#[test]
fn a_pod_that_prefers_spot_gets_a_regular_vm_in_the_same_start() {
    let scarcities =
        [json!({"shortages": [{"spot": true}]}), json!({"quota": {"lowPriorityCores": 2}})];
    rig::run_each(&scarcities, async |sim, scarcity| {
        let _daemon = sim.serve().env("AZURE_SPOT", "prefer").start().await;
        let (first, second) = (sim.pod("first").await, sim.pod("second").await);
        let _agent = first.run().await;
        sim.scenario(scarcity.clone()).await;
        second.run().await;
        assert_eq!((first.vm().await.spot, second.vm().await.spot), (true, false));
    });
}

#[test]
fn the_nic_and_the_public_ip_get_the_tags_that_a_policy_demands() {
    rig::run(async |sim| {
        sim.scenario(json!({"required_tag": "team", "quirks": {"policy_covers_nics": true}})).await;
        let settings = [
            ("TAGS", "team=a"),
            ("USE_PUBLIC_IP", "true"),
            ("AZURE_TAG_NETWORK_RESOURCES", "true"),
        ];
        let mut daemon = sim.serve().envs(&settings[..2]).start().await;
        let refusal = sim.pod("refused").await.try_run().await.err().unwrap();
        assert_contains(refusal.message(), "AZURE_TAG_NETWORK_RESOURCES");
        daemon.kill().await;
        let body = request_of(&sim, &settings).await;
        assert_eq!(body.pointer(&format!("{NIC}/tags")).unwrap(), &body["tags"]);
    });
}
