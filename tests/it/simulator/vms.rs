//! The simulated Azure tells a right VM request from a wrong one.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Answer, Arm, NIC};
use crate::rig::{self, assert_contains};

const SIZE: &str = "/properties/hardwareProfile/vmSize";
const DATA_DISKS: &str = "/properties/storageProfile/dataDisks";

#[test]
fn a_nic_without_delete_option_delete_stays_behind_and_is_reserved() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        arm.create("right", &arm.body(&[])).await;
        assert_eq!(sim.inventory().await.resources().len(), 4);
        arm.remove(&arm.vm("right")).await;
        assert_eq!(sim.inventory().await.resources(), [""; 0]);

        sim.scenario(json!({"timing": {"nic_reserved": 1e6}})).await;
        let body = arm.body(&[(&format!("{NIC}/deleteOption"), Value::Null)]);
        let vm = arm.create("wrong", &body).await;
        assert_eq!(arm.delete(vm.nic()).await.refusal(), (400, "NicInUse"));
        arm.remove(&arm.vm("wrong")).await;
        let left = sim.inventory().await;
        assert_eq!(left.nics, [vm.nic().rsplit('/').next().unwrap()]);
        assert_eq!((left.vms.len(), left.disks.len()), (0, 0));
        assert_eq!(arm.delete(vm.nic()).await.refusal(), (400, "NicReservedForAnotherVm"));
    });
}

#[test]
fn a_delete_preempts_a_create_whose_nic_cannot_be_read_yet() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        sim.scenario(json!({"timing": {"nic": 1e6, "create": [1e6, 1e6]}})).await;
        let creating = arm.put(&arm.vm("vm"), &arm.body(&[])).await;
        assert_eq!((creating.status, creating.header("retry-after")), (201, "10"));
        assert_eq!(arm.get(creating.nic()).await.status, 404);
        let poll = arm.get(creating.header("azure-asyncoperation")).await;
        assert_eq!(poll.header("retry-after"), "35");

        arm.remove(&arm.vm("vm")).await;
        assert_eq!(arm.outcome(&creating).await, "OperationPreempted");
        assert_eq!(arm.delete(&arm.vm("vm")).await.status, 204);
        assert_eq!(sim.inventory().await.resources(), [""; 0]);
    });
}

#[test]
fn a_request_that_azure_would_refuse_is_refused_and_leaves_nothing() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        let address = format!("{NIC}/ipConfigurations/0/properties");
        let image = "/properties/storageProfile/imageReference/communityGalleryImageId";
        let pool = sim.network_id("loadBalancers/kubernetes/backendAddressPools/none");
        #[rustfmt::skip]
        let cases: [(&str, Value, &str); 15] = [
            ("/location", json!("westus"), "LocationNotAvailableForResourceType"),
            ("/zones", json!(["4"]), "AvailabilityZoneNotSupported"),
            ("/tags", json!({"app.kubernetes.io/name": "x"}), "InvalidTagNameCharacters"),
            (SIZE, json!("Standard_Nothing"), "InvalidParameter"),
            (SIZE, json!("Standard_DC2s_v3"), "BadRequest"),
            (image, json!("/CommunityGalleries/podvms/Images/plain"), "BadRequest"),
            (image, json!("/CommunityGalleries/podvms/Images/none"), "GalleryImageNotFound"),
            (image, json!("/SharedGalleries/podvms/Images/podvm"), "InvalidParameter"),
            ("/properties/userData", json!("AAAA".repeat(16 * 1024 + 1)), "InvalidParameter"),
            ("/properties/evictionPolicy", json!("Delete"), "InvalidParameter"),
            ("/properties/osProfile/computerName", json!("a_b"), "InvalidParameter"),
            ("/properties/networkProfile/networkApiVersion", json!("2022-11-01"), "InvalidParameter"),
            (&format!("{address}/subnet/id"), json!(sim.network_id("virtualNetworks/a/subnets/b")), "InvalidResourceReference"),
            (&format!("{address}/loadBalancerBackendAddressPools"), json!([{"id": pool}]), "InvalidResourceReference"),
            (&format!("{address}/publicIPAddressConfiguration/sku"), Value::Null, "SubnetWithNatGatewayAndBasicSkuResourceNotAllowed"),
        ];
        for (pointer, value, code) in cases {
            let answer = arm.put(&arm.vm("vm"), &arm.body(&[(pointer, value)])).await;
            assert_eq!(answer.refusal().1, code, "{pointer}: {answer:?}");
        }
        assert_eq!(sim.inventory().await.resources(), [""; 0]);
    });
}

#[test]
fn quota_is_refused_at_either_stage_until_the_vm_that_holds_it_is_gone() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        sim.scenario(json!({"quota": {"standardDCASv5Family": 2}})).await;
        let body = arm.body(&[]);
        arm.create("first", &body).await;
        let refused = arm.put(&arm.vm("second"), &body).await;
        assert_eq!(refused.refusal(), (409, "OperationNotAllowed"));
        assert_contains(&refused.body.to_string(), "Family Cores quota");
        arm.create("spot", &arm.body(&[("/properties/priority", json!("Spot"))])).await;

        sim.scenario(json!({"quirks": {"late_quota_errors": true}})).await;
        let accepted = arm.put(&arm.vm("second"), &body).await;
        assert_eq!(arm.outcome(&accepted).await, "OperationNotAllowed");
        arm.remove(&arm.vm("first")).await;
        arm.create("third", &body).await;
    });
}

#[test]
fn zones_restrictions_and_shortages_decide_where_a_vm_can_go() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        let restriction = json!({"size": "Standard_DC2as_v5", "zones": ["1"]});
        sim.scenario(json!({"restrictions": [restriction], "shortages": [{"zone": "2"}]})).await;
        let in_zone = |zone: &str| arm.body(&[("/zones", json!([zone]))]);

        let restricted = arm.put(&arm.vm("one"), &in_zone("1")).await;
        assert_eq!(restricted.refusal(), (409, "SkuNotAvailable"));
        let short = arm.put(&arm.vm("two"), &in_zone("2")).await;
        assert_eq!(arm.outcome(&short).await, "ZonalAllocationFailed");
        arm.create("three", &in_zone("3")).await;

        let inventory = sim.inventory().await;
        let states: Vec<_> = inventory.vms.iter().map(|vm| [&vm.name, &vm.state]).collect();
        assert_eq!(states, [["three", "Succeeded"], ["two", "Failed"]]);
        assert_eq!(inventory.nics.len(), 2, "a failed VM holds its NIC");
    });
}

#[test]
fn a_data_disk_has_one_holder_and_harming_it_is_a_violation() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        let disk = sim.post("/disks", json!({"name": "data", "zone": "1"})).await;
        let attaching = |zone: &str, option: &str| {
            let disk = json!({"lun": 0, "createOption": "Attach", "deleteOption": option, "managedDisk": disk});
            arm.body(&[("/zones", json!([zone])), (DATA_DISKS, json!([disk]))])
        };
        let elsewhere = arm.put(&arm.vm("first"), &attaching("2", "Detach")).await;
        assert_eq!(elsewhere.refusal(), (400, "BadRequest"));
        arm.create("first", &attaching("1", "Detach")).await;
        let second = arm.put(&arm.vm("second"), &attaching("1", "Detach")).await;
        assert_eq!(second.refusal(), (409, "OperationNotAllowed"));
        arm.remove(&arm.vm("first")).await;
        assert_eq!(sim.inventory().await.data_disks[0]["state"], "Unattached");
        assert_eq!(sim.get::<Value>("/violations").await, json!([]));

        arm.create("second", &attaching("1", "Delete")).await;
        arm.remove(&format!("{}?forceDeletion=true", arm.vm("second"))).await;
        let expected =
            ["VM second was force-deleted while it held a data disk", "data disk data was deleted"];
        assert_eq!(sim.get::<Vec<String>>("/violations").await, expected);
    });
}

#[test]
fn overwriting_a_vm_or_deleting_a_foreign_one_is_a_violation() {
    rig::run(async |sim| {
        let arm = Arm::new(&sim).await;
        let (vm, body) = (arm.vm("vm"), arm.body(&[]));
        arm.create("vm", &body).await;
        let repeated = arm.put(&vm, &body).await;
        assert_eq!(repeated.status, 200);
        assert!(!repeated.headers.contains_key("azure-asyncoperation"));
        let retagged = arm.body(&[("/tags", json!({"owner": "another"}))]);
        let conditional = arm.request(Method::PUT, &vm).header("if-none-match", "*");
        assert_eq!(Answer::to(conditional.json(&retagged)).await.unwrap().status, 412);
        assert_eq!(sim.get::<Value>("/violations").await, json!([]));

        assert_eq!(arm.put(&vm, &retagged).await.status, 200);
        sim.post("/vms", json!({"name": "theirs"})).await;
        arm.remove(&arm.vm("theirs")).await;
        let expected = ["VM vm was overwritten", "foreign VM theirs was deleted"];
        assert_eq!(sim.get::<Vec<String>>("/violations").await, expected);
    });
}
