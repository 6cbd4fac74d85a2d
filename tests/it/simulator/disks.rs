//! The simulated Azure's managed disks.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Answer, Arm};
use crate::rig;

fn body(changes: &[(&str, Value)]) -> Value {
    let mut body = json!({"location": "eastus2", "sku": {"name": "StandardSSD_ZRS"}, "properties": {
        "creationData": {"createOption": "Empty"},
        "diskSizeGB": 8,
    }});
    for (pointer, value) in changes {
        let (parent, member) = pointer.rsplit_once('/').unwrap();
        body.pointer_mut(parent).unwrap()[member] = value.clone();
    }
    body
}

#[test]
fn a_disk_that_azure_would_refuse_is_refused() {
    rig::run(async |sim| {
        let (arm, id) = (Arm::new(&sim).await, sim.compute_id("disks/data"));
        let key = json!({
            "diskEncryptionSetId": sim.compute_id("diskEncryptionSets/absent"),
            "type": "EncryptionAtRestWithCustomerKey",
        });
        for (pointer, value, code) in [
            ("/location", json!("westus"), "LocationNotAvailableForResourceType"),
            ("/sku/name", json!("Premium"), "InvalidParameter"),
            ("/zones", json!(["1"]), "InvalidParameter"),
            ("/tags", json!({"a/b": ""}), "InvalidTagNameCharacters"),
            ("/properties/diskSizeGB", json!(0), "InvalidParameter"),
            ("/properties/diskSizeGB", json!(32_768), "InvalidParameter"),
            ("/properties/diskSizeGb", json!(8), "InvalidRequestContent"),
            ("/properties/networkAccessPolicy", json!("Deny"), "InvalidParameter"),
            ("/properties/encryption", key, "InvalidResourceReference"),
        ] {
            let answer = arm.put(&id, &body(&[(pointer, value)])).await;
            assert_eq!(answer.refusal(), (400, code), "{pointer}");
        }
        let long = arm.put(&format!("{id}{}", "a".repeat(77)), &body(&[])).await;
        assert_eq!(long.refusal(), (400, "InvalidParameter"));
        assert!(sim.inventory().await.data_disks.is_empty());
    });
}

#[test]
fn a_disk_only_grows_and_goes_only_when_it_is_free() {
    rig::run(async |sim| {
        let (arm, id) = (Arm::new(&sim).await, sim.compute_id("disks/data"));
        let resize = async |gib: u32| {
            let patch = json!({"properties": {"diskSizeGB": gib}});
            Answer::to(arm.request(Method::PATCH, &id).json(&patch)).await.unwrap()
        };
        assert_eq!(resize(9).await.refusal(), (404, "ResourceNotFound"));
        let started = arm.put(&id, &body(&[])).await;
        assert_eq!(started.body["properties"]["provisioningState"], "Updating");
        assert!(started.header("azure-asyncoperation").contains("/DiskOperations/"));
        assert_eq!(arm.outcome(&started).await, "Succeeded");

        let disk = json!({"lun": 0, "createOption": "Attach", "managedDisk": {"id": id}});
        arm.create("vm", &arm.body(&[("/properties/storageProfile/dataDisks", json!([disk]))]))
            .await;
        assert_eq!(resize(7).await.refusal(), (400, "BadRequest"));
        assert_eq!(resize(4097).await.refusal(), (409, "OperationNotAllowed"));
        assert_eq!(arm.delete(&id).await.refusal(), (409, "OperationNotAllowed"));
        assert_eq!(arm.outcome(&resize(4096).await).await, "Succeeded");
        assert_eq!(arm.get(&id).await.body["properties"]["diskSizeBytes"], 4096_u64 << 30);

        arm.remove(&arm.vm("vm")).await;
        assert_eq!(arm.outcome(&resize(4097).await).await, "Succeeded");
        arm.remove(&id).await;
        assert!(sim.inventory().await.data_disks.is_empty());
        assert_eq!(sim.get::<Value>("/violations").await, json!([]));
    });
}
