//! Pod VMs: what Azure says of them, and how they are named, made and deleted.

mod body;
mod create;
mod delete;
mod name;
mod parts;
mod serial_log;
mod strays;
mod update;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

pub use body::VmSpec;
pub use create::{Creation, NotCreated};
pub use delete::{PartKind, PartStatus, Removal};
pub use name::vm_name;
pub use parts::{Addresses, Parts};
pub use strays::Stray;
#[cfg(test)]
pub(super) use {
    body::request_body,
    parts::{Nic, PublicIp},
};

use super::error::Fault;
use super::{Arm, Error, Owner, Request, ResourceId, api};

/// A VM as Azure describes it. It may be anybody's, so only its id and name are sure to be there.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Vm {
    pub id: ResourceId,
    pub name: String,
    pub tags: BTreeMap<String, String>,
    pub size: Option<String>,
    pub zone: Option<String>,
    /// The provisioning state, such as `Creating`, `Succeeded`, `Failed` or `Deleting`.
    pub state: String,
    pub created: Option<Timestamp>,
    pub nic: Option<ResourceId>,
    pub os_disk: Option<ResourceId>,
    pub has_data_disks: bool,
    /// The image's id, and the version that Azure took it to mean.
    pub image: Option<String>,
    pub image_version: Option<String>,
    etag: Option<String>,
    /// Why provisioning failed. Only the instance view tells.
    failure: Option<Fault>,
}

impl Vm {
    /// Whom the tags say it was made for, if it is a pod VM at all.
    pub fn owner(&self) -> Option<Owner> {
        Owner::from_tags(&self.tags)
    }

    pub fn is_creating(&self) -> bool {
        self.state.eq_ignore_ascii_case("Creating")
    }

    pub fn is_deleting(&self) -> bool {
        self.state.eq_ignore_ascii_case("Deleting")
    }
}

#[derive(Deserialize)]
struct Wire {
    id: ResourceId,
    name: String,
    tags: Option<BTreeMap<String, String>>,
    zones: Option<Vec<String>>,
    etag: Option<String>,
    #[serde(default)]
    properties: serde_json::Value,
}

impl From<Wire> for Vm {
    fn from(Wire { id, name, tags, zones, etag, properties }: Wire) -> Self {
        let text = |path| properties.pointer(path).and_then(|value| value.as_str());
        let items = |path| properties.pointer(path).and_then(|value| value.as_array());
        let of_image = |member| {
            let reference = properties.pointer("/storageProfile/imageReference")?;
            Some(reference.get(member)?.as_str()?.to_owned())
        };
        let failure = items("/instanceView/statuses").into_iter().flatten().find_map(|status| {
            let status = Fault::deserialize(status).ok()?;
            let code = status.code.strip_prefix("ProvisioningState/failed/")?.to_owned();
            Some(Fault { code, ..status })
        });
        Self {
            id,
            name,
            tags: tags.unwrap_or_default(),
            size: text("/hardwareProfile/vmSize").map(str::to_owned),
            zone: zones.into_iter().flatten().next(),
            state: text("/provisioningState").unwrap_or("Unknown").to_owned(),
            created: text("/timeCreated").and_then(|time| time.parse().ok()),
            nic: text("/networkProfile/networkInterfaces/0/id").and_then(|id| id.parse().ok()),
            os_disk: text("/storageProfile/osDisk/managedDisk/id").and_then(|id| id.parse().ok()),
            has_data_disks: items("/storageProfile/dataDisks")
                .is_some_and(|disks| !disks.is_empty()),
            image: ["id", "communityGalleryImageId", "sharedGalleryImageId"]
                .into_iter()
                .find_map(of_image),
            image_version: of_image("exactVersion"),
            etag,
            failure,
        }
    }
}

/// The id of the VM called `name` in a resource group, spelled as upstream's peerpod-ctrl needs it.
pub fn vm_id(group: &ResourceId, name: &str) -> Result<ResourceId, super::id::InvalidId> {
    let subscription = group.segment("subscriptions").unwrap_or_default();
    let group = group.segment("resourceGroups").unwrap_or_default();
    format!("/subscriptions/{subscription}/resourceGroups/{group}/{VMS}/{name}").parse()
}

const VMS: &str = "providers/Microsoft.Compute/virtualMachines";

fn get(id: &ResourceId) -> Request {
    Request::get("get_vm", id, api::COMPUTE)
}

impl Arm {
    pub async fn find_vm(&self, id: &ResourceId) -> Result<Option<Vm>, Error> {
        self.find(get(id)).await
    }

    /// Every VM of a resource group: Azure cannot filter by tag.
    pub async fn list_vms(&self, group: &ResourceId) -> Result<Vec<Vm>, Error> {
        self.list_vms_with_cost(group).await.map(|(vms, _)| vms)
    }

    /// Also returns how many pages it took.
    pub async fn list_vms_with_cost(&self, group: &ResourceId) -> Result<(Vec<Vm>, u32), Error> {
        let request = Request::get("list_vms", format!("{group}/{VMS}"), api::COMPUTE);
        self.list_with_cost(request.background()).await
    }
}
