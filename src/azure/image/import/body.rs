//! What is asked of Azure for each resource of an import.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::vhd::FOOTER_BYTES;
use crate::azure::ResourceId;

/// On a version: the SHA-256 of the disk that it was made from.
pub const HASH_TAG: &str = "peerpod-image-sha256";

pub struct Bodies<'a> {
    pub region: &'a str,
    pub tags: &'a BTreeMap<String, String>,
}

impl Bodies<'_> {
    pub fn gallery(&self) -> Value {
        self.with(json!({"description": "Pod VM images"}))
    }

    pub fn definition(&self, name: &str) -> Value {
        self.with(json!({
            "identifier": {"publisher": "peerpod-azure", "offer": "podvm", "sku": name},
            "osType": "Linux",
            "osState": "Generalized",
            "hyperVGeneration": "V2",
            "architecture": "x64",
            "features": [
                {"name": "SecurityType", "value": "ConfidentialVmSupported"},
                {"name": "DiskControllerTypes", "value": "SCSI, NVMe"},
            ],
        }))
    }

    pub fn disk(&self, bytes: u64) -> Value {
        self.with(json!({
            "osType": "Linux",
            "hyperVGeneration": "V2",
            "creationData": {"createOption": "Upload", "uploadSizeBytes": bytes + FOOTER_BYTES as u64},
        }))
    }

    pub fn managed_image(&self, disk: &ResourceId) -> Value {
        self.with(json!({
            "hyperVGeneration": "V2",
            "storageProfile": {
                "osDisk": {"osType": "Linux", "osState": "Generalized", "managedDisk": {"id": disk}},
            },
        }))
    }

    pub fn version(&self, managed_image: &ResourceId, sha256: &str) -> Value {
        let mut body = self.with(json!({
            "storageProfile": {"source": {"id": managed_image}},
            "publishingProfile": {"targetRegions": [{"name": self.region, "regionalReplicaCount": 1}]},
        }));
        body["tags"][HASH_TAG] = sha256.into();
        body
    }

    fn with(&self, properties: Value) -> Value {
        json!({"location": self.region, "tags": self.tags, "properties": properties})
    }
}

/// Whether a definition that exists declares what [`Bodies::definition`] does.
pub fn suits_pod_vms(definition: &Value) -> bool {
    let properties = &definition["properties"];
    let declares = |name: &str, word: &str| {
        properties["features"].as_array().into_iter().flatten().any(|feature| {
            let value = feature["value"].as_str().unwrap_or_default().to_ascii_lowercase();
            feature["name"] == name && value.contains(word)
        })
    };
    properties["osType"] == "Linux"
        && properties["osState"] == "Generalized"
        && properties["hyperVGeneration"] == "V2"
        && declares("SecurityType", "confidentialvmsupported")
        && declares("DiskControllerTypes", "nvme")
}
