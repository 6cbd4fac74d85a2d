//! A pod's managed data disks.

use std::fmt;

use serde::Deserialize;

use super::{Arm, Error, Request, ResourceId, api};

/// A data disk to attach.
#[derive(Clone, Debug)]
pub struct Disk {
    pub lun: u8,
    pub id: ResourceId,
}

/// Where a VM must be for a disk to attach to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Zone {
    /// The disk is zone-redundant, or there is none.
    #[default]
    Any,
    /// Azure attaches a locally redundant disk with no zone only to a VM with none.
    Regional,
    Only(String),
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any zone"),
            Self::Regional => f.write_str("no zone"),
            Self::Only(zone) => write!(f, "zone {zone}"),
        }
    }
}

/// A managed disk as Azure describes it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskStatus {
    pub location: String,
    zones: Option<Vec<String>>,
    sku: Option<Sku>,
    /// The VM that it is attached to.
    pub managed_by: Option<ResourceId>,
    properties: Properties,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    /// Absent while the disk is being made.
    disk_state: Option<String>,
    #[serde(default)]
    provisioning_state: String,
    #[serde(rename = "diskSizeGB")]
    gib: Option<u32>,
    disk_size_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
struct Sku {
    name: String,
}

impl DiskStatus {
    pub fn zone(&self) -> Zone {
        match (self.zones.iter().flatten().next(), &self.sku) {
            (Some(zone), _) => Zone::Only(zone.clone()),
            (None, Some(sku)) if sku.name.ends_with("_ZRS") => Zone::Any,
            (None, _) => Zone::Regional,
        }
    }

    /// Such a disk needs a size with `PremiumIO`.
    pub fn is_premium(&self) -> bool {
        self.sku.as_ref().is_some_and(|sku| sku.name.starts_with("Premium"))
    }

    pub fn state(&self) -> &str {
        self.properties.disk_state.as_ref().unwrap_or(&self.properties.provisioning_state)
    }

    #[allow(dead_code, reason = "the guest's check of the size is to come")]
    pub fn size_bytes(&self) -> Option<u64> {
        let Properties { gib, disk_size_bytes, .. } = self.properties;
        disk_size_bytes.or(gib.map(|gib| u64::from(gib) << 30))
    }

    pub fn is_free(&self) -> bool {
        self.managed_by.is_none() && self.state().eq_ignore_ascii_case("Unattached")
    }
}

impl Arm {
    pub async fn find_disk(&self, id: &ResourceId) -> Result<Option<DiskStatus>, Error> {
        self.find(Request::get("get_disk", id, api::DISKS)).await
    }
}
