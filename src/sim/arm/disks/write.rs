//! A disk's PUT and PATCH.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Disk, Origin, Phase, Upload};
use crate::sim::arm::faults::Failure;
use crate::sim::arm::id::Id;
use crate::sim::arm::names::is_our_region;
use crate::sim::arm::operations::Kind;
use crate::sim::arm::rules;
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{Answer, Refusal, Reply, Request, require};

const SKUS: [&str; 7] = [
    "Standard_LRS",
    "StandardSSD_LRS",
    "StandardSSD_ZRS",
    "Premium_LRS",
    "Premium_ZRS",
    "PremiumV2_LRS",
    "UltraSSD_LRS",
];
/// A disk cannot grow past this size while it is attached.
const ONLINE_LIMIT_GIB: u32 = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Put {
    location: String,
    sku: Option<Sku>,
    #[serde(default)]
    zones: Vec<String>,
    #[serde(default)]
    tags: BTreeMap<String, String>,
    properties: Properties,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sku {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Properties {
    creation_data: CreationData,
    #[serde(rename = "diskSizeGB")]
    gib: Option<u32>,
    os_type: Option<String>,
    #[serde(rename = "hyperVGeneration")]
    generation: Option<String>,
    encryption: Option<Encryption>,
    network_access_policy: Option<String>,
    public_network_access: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, tag = "createOption")]
enum CreationData {
    Empty {},
    Upload {
        #[serde(rename = "uploadSizeBytes")]
        bytes: u64,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Encryption {
    disk_encryption_set_id: Id,
    r#type: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    properties: Size,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Size {
    #[serde(rename = "diskSizeGB")]
    gib: u32,
}

fn check_size(sku: &str, gib: u32) -> Result<(), Refusal> {
    let most = if matches!(sku, "PremiumV2_LRS" | "UltraSSD_LRS") { 65_536 } else { 32_767 };
    require((1..=most).contains(&gib), || {
        Refusal::invalid("disk.diskSizeGB", format!("The size must be from 1 to {most} GB."))
    })
}

/// The value of a member that has a few, of which the first is its default.
fn one_of(target: &'static str, given: Option<&str>, all: &[&str]) -> Result<Value, Refusal> {
    let value = given.or(all.first().copied()).filter(|value| all.contains(value));
    value.map(Value::from).ok_or_else(|| Refusal::invalid(target, "The value is not allowed."))
}

impl State {
    pub fn put_disk(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        let mut disk = self.plan_disk(id, request.json()?)?;
        if let Some(old) = self.disks.get(id) {
            self.check_change(old, disk.gib)?;
            require(
                old.zone == disk.zone && (old.holder.is_none() || old.sku == disk.sku),
                || {
                    let message = "A disk's zone cannot change, nor its SKU while it is attached.";
                    Refusal::new(409, "PropertyChangeNotAllowed", message)
                },
            )?;
            if old.origin != Origin::Put {
                self.violations.push(format!("disk {} was overwritten", id.name()));
            }
            (disk.uid, disk.origin) = (old.uid.clone(), old.origin);
            disk.holder.clone_from(&old.holder);
        }
        let gib = disk.gib;
        self.disks.insert(id.clone(), disk);
        // One whose creation fails stays, as a VM does.
        Ok(self.work_on_disk(request, id, failure, (Phase::Failed, gib)))
    }

    pub fn patch_disk(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        let disk = self.disks.get(id).ok_or_else(|| Refusal::no_resource(id.as_str()))?;
        let Patch { properties: Size { gib } } = request.json()?;
        self.check_change(disk, gib)?;
        let before = (disk.phase, disk.gib);
        if let Some(disk) = self.disks.get_mut(id) {
            (disk.phase, disk.gib) = (Phase::Updating, gib);
        }
        Ok(self.work_on_disk(request, id, failure, before))
    }

    fn plan_disk(&self, id: &Id, put: Put) -> Result<Disk, Refusal> {
        let Put { location, sku, mut zones, tags, properties } = put;
        let (gib, upload) = match properties.creation_data {
            CreationData::Empty {} => (properties.gib.unwrap_or(0), None),
            CreationData::Upload { bytes } => {
                ((bytes >> 20).div_ceil(1024) as u32, Some(Upload::new(bytes)?))
            }
        };
        rules::disk_name("disk.name", id.name())?;
        rules::tags(&tags)?;
        self.check_policy(id, |name| tags.keys().any(|tag| tag.eq_ignore_ascii_case(name)))?;
        require(is_our_region(&location), || {
            let message = format!("The location '{location}' is not available for disks.");
            Refusal::new(400, "LocationNotAvailableForResourceType", message)
        })?;

        let sku = sku.map_or("Standard_LRS".into(), |sku| sku.name);
        let is_redundant = sku.ends_with("_ZRS");
        let is_withheld = is_redundant && self.scenario.quirks.no_zone_redundant_disks;
        require(SKUS.contains(&&*sku) && !is_withheld, || {
            let message =
                format!("SKU {sku} is not supported for resource type Disk in this region.");
            Refusal::invalid("sku", message)
        })?;
        check_size(&sku, gib)?;
        let zone = zones.pop();
        let is_placed = |zone: &str| ["1", "2", "3"].contains(&zone) && !is_redundant;
        require(zones.is_empty() && zone.as_deref().is_none_or(is_placed), || {
            Refusal::invalid("zones", "Only a locally redundant disk has a zone: 1, 2 or 3.")
        })?;

        let requested = json!({
            "creationData": { "createOption": if upload.is_some() { "Upload" } else { "Empty" } },
            "osType": properties.os_type,
            "hyperVGeneration": properties.generation,
            "networkAccessPolicy": one_of(
                "networkAccessPolicy",
                properties.network_access_policy.as_deref(),
                &["AllowAll", "DenyAll"],
            )?,
            "publicNetworkAccess": one_of(
                "publicNetworkAccess",
                properties.public_network_access.as_deref(),
                &["Enabled", "Disabled"],
            )?,
            "encryption": self.plan_encryption(properties.encryption)?,
        });
        let phase = Phase::Creating;
        Ok(Disk { zone, sku, gib, tags, upload, phase, requested, ..Disk::new(id, Origin::Put) })
    }

    fn plan_encryption(&self, encryption: Option<Encryption>) -> Result<Value, Refusal> {
        let Some(Encryption { disk_encryption_set_id: set, r#type }) = encryption else {
            return Ok(json!({ "type": "EncryptionAtRestWithPlatformKey" }));
        };
        self.permit_link("Microsoft.Compute/diskEncryptionSets/read", &set)?;
        let its_type = &self.linked(&set, "diskEncryptionSets")?["properties"]["encryptionType"];
        require(*its_type == r#type && r#type.starts_with("EncryptionAtRest"), || {
            let message = format!("The disk encryption set {set} has the wrong encryption type.");
            Refusal::new(400, "BadRequest", message)
        })?;
        Ok(json!({ "diskEncryptionSetId": set, "type": r#type }))
    }

    fn check_change(&self, disk: &Disk, gib: u32) -> Result<(), Refusal> {
        require(matches!(disk.phase, Phase::Succeeded | Phase::Failed), || {
            let message = format!("Another operation on disk {} is in progress.", disk.id.name());
            Refusal::new(409, "AnotherOperationInProgress", message)
        })?;
        check_size(&disk.sku, gib)?;
        require(gib >= disk.gib, || {
            Refusal::new(400, "BadRequest", "Disks cannot be resized down.")
        })?;
        let needs_detaching = self.scenario.quirks.no_online_resize && gib > disk.gib
            || disk.gib <= ONLINE_LIMIT_GIB && gib > ONLINE_LIMIT_GIB;
        require(disk.holder.is_none() || !needs_detaching, || {
            let name = disk.id.name();
            Refusal::not_allowed(format!("Cannot resize disk {name} while it is attached to a VM."))
        })
    }

    /// Begins the operation that ends the disk's change. If that fails, the disk gets `if_failed`.
    fn work_on_disk(
        &mut self,
        request: &Request,
        id: &Id,
        failure: Option<Failure>,
        if_failed: (Phase, u32),
    ) -> Reply {
        let (operation, id) = (self.begin(Kind::Disk), id.clone());
        let document = self.document(&id).unwrap_or_default();
        let reply = self.announce(Reply::json(202, &document), request, &operation);
        self.after(self.scenario.timing.network, move |state| {
            match state.disks.get_mut(&id) {
                Some(disk) if failure.is_some() => (disk.phase, disk.gib) = if_failed,
                Some(disk) => disk.phase = Phase::Succeeded,
                None => {}
            }
            state.end(&operation, failure);
        });
        reply
    }
}
