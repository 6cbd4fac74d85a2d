//! A pod's managed data disks.

use serde::Deserialize;

use super::{Arm, Error, Request, ResourceId, api};

/// A data disk to attach.
#[derive(Clone, Debug)]
pub struct Disk {
    pub lun: u8,
    pub id: ResourceId,
}

/// A managed disk as Azure describes it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskStatus {
    pub location: String,
    zones: Option<Vec<String>>,
    /// The VM that it is attached to.
    pub managed_by: Option<ResourceId>,
    properties: Properties,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    disk_state: String,
}

impl DiskStatus {
    pub fn zone(&self) -> Option<&str> {
        self.zones.as_ref()?.first().map(String::as_str)
    }

    pub fn state(&self) -> &str {
        &self.properties.disk_state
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
