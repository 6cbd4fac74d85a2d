//! The single requests that a deletion is made of.

use http::StatusCode;
use serde::Deserialize;

use crate::azure::{Arm, Error, Operation, Reference, Request, ResourceId, api};

/// How Azure has taken a DELETE.
pub enum Removal<O = Operation> {
    /// ARM has said that the resource is not there.
    Done,
    /// Only the operation's success, or a read of the resource, can show its end.
    Begun(Option<O>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    OsDisk,
    Nic,
    PublicIp,
}

/// A part that exists.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Part {
    managed_by: Option<ResourceId>,
    properties: PartProperties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PartProperties {
    virtual_machine: Option<Reference>,
    ip_configuration: Option<Reference>,
}

impl Part {
    pub(super) fn user(self) -> Option<ResourceId> {
        let Self { managed_by, properties } = self;
        let vm = managed_by.or(properties.virtual_machine.map(|vm| vm.id));
        vm.or_else(|| properties.ip_configuration?.id.parent())
    }
}

/// What became of a part.
pub enum PartStatus {
    Gone,
    Unattached,
    /// To this VM or, for a public IP, to this NIC.
    Attached(ResourceId),
}

impl Arm {
    /// `force` skips the guest's shutdown.
    pub async fn delete_vm(&self, id: &ResourceId, force: bool) -> Result<Removal, Error> {
        let request = Request::delete("delete_vm", id, api::COMPUTE);
        self.delete(if force { request.query("forceDeletion", "true") } else { request }).await
    }

    pub async fn read_part(&self, kind: PartKind, id: &ResourceId) -> Result<PartStatus, Error> {
        let request = match kind {
            PartKind::OsDisk => Request::get("get_disk", id, api::DISKS),
            PartKind::Nic => Request::get("get_nic", id, api::NETWORK),
            PartKind::PublicIp => Request::get("get_public_ip", id, api::NETWORK),
        };
        let Some(part) = self.find::<Part>(request.background()).await? else {
            return Ok(PartStatus::Gone);
        };
        Ok(part.user().map_or(PartStatus::Unattached, PartStatus::Attached))
    }

    pub async fn delete_part(&self, kind: PartKind, id: &ResourceId) -> Result<Removal, Error> {
        self.delete(match kind {
            PartKind::OsDisk => Request::delete("delete_disk", id, api::DISKS),
            PartKind::Nic => Request::delete("delete_nic", id, api::NETWORK),
            PartKind::PublicIp => Request::delete("delete_public_ip", id, api::NETWORK),
        })
        .await
    }

    async fn delete(&self, request: Request) -> Result<Removal, Error> {
        match self.send(request).await {
            Ok(answer) if answer.status == StatusCode::NO_CONTENT => Ok(Removal::Done),
            // A `Location` ends with any 200, which a proxy can give too.
            Ok(answer) => Ok(Removal::Begun(answer.operation().filter(|it| !it.by_location))),
            Err(error) if error.proves_absence() => Ok(Removal::Done),
            Err(error) => Err(error),
        }
    }
}
