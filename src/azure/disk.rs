//! A pod's managed data disks.

mod change;

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

pub use self::change::DiskSpec;
#[cfg(test)]
pub(super) use self::change::resize_request;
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
    tags: Option<BTreeMap<String, String>>,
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
    encryption: Option<Encryption>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Encryption {
    disk_encryption_set_id: Option<ResourceId>,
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

    pub fn size_bytes(&self) -> Option<u64> {
        let Properties { gib, disk_size_bytes, .. } = self.properties;
        disk_size_bytes.or(gib.map(|gib| u64::from(gib) << 30))
    }

    pub fn gib(&self) -> Option<u32> {
        self.properties.gib
    }

    pub fn sku(&self) -> Option<&str> {
        Some(&self.sku.as_ref()?.name)
    }

    pub fn encryption_set(&self) -> Option<&ResourceId> {
        self.properties.encryption.as_ref()?.disk_encryption_set_id.as_ref()
    }

    pub fn tag(&self, name: &str) -> Option<&str> {
        let mut tags = self.tags.iter().flatten();
        tags.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Whether its creation, or the latest change to it, has succeeded.
    pub fn is_ready(&self) -> bool {
        self.properties.provisioning_state.eq_ignore_ascii_case("Succeeded")
    }

    pub fn has_failed(&self) -> bool {
        let state = &self.properties.provisioning_state;
        ["Failed", "Canceled"].iter().any(|end| state.eq_ignore_ascii_case(end))
    }

    fn is_changing(&self) -> bool {
        !self.is_ready() && !self.has_failed()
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
