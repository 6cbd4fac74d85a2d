//! The single requests that a deletion is made of.

use http::StatusCode;
use serde::Deserialize;

use crate::azure::{Arm, Error, Operation, Reference, Request, ResourceId, Response, api};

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
    os_type: Option<String>,
    creation_data: serde_json::Value,
}

impl Part {
    /// A disk that was not made from an image for a VM to boot from holds somebody's data.
    pub(super) fn is_a(&self, kind: PartKind) -> bool {
        let PartProperties { os_type, creation_data, .. } = &self.properties;
        kind != PartKind::OsDisk
            || os_type.is_some() && creation_data["createOption"] == "FromImage"
    }

    pub(super) fn user(self) -> Option<ResourceId> {
        let Self { managed_by, properties } = self;
        let vm = managed_by.or(properties.virtual_machine.map(|vm| vm.id));
        vm.or_else(|| properties.ip_configuration?.id.parent())
    }
}

/// What became of a part.
pub enum PartStatus {
    Gone,
    /// What has its name is no VM's part.
    Foreign,
    Unattached,
    /// To this VM or, for a public IP, to this NIC.
    Attached(ResourceId),
}

impl Arm {
    /// `force` skips the guest's shutdown. `check` comes last before each try, and may withhold it.
    /// It is told whether the try has had to wait.
    pub async fn delete_vm<F, W>(
        &self,
        id: &ResourceId,
        force: bool,
        check: impl Fn(bool) -> F,
    ) -> Result<Result<Removal, W>, Error>
    where
        F: Future<Output = Result<Result<(), W>, Error>>,
    {
        let request = Request::delete("delete_vm", id, api::COMPUTE);
        let request = if force { request.query("forceDeletion", "true") } else { request };
        match self.send_if(request, check).await {
            Ok(Ok(answer)) => removal(Ok(answer)).map(Ok),
            Ok(Err(withheld)) => Ok(Err(withheld)),
            Err(error) => removal(Err(error)).map(Ok),
        }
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
        if !part.is_a(kind) {
            return Ok(PartStatus::Foreign);
        }
        Ok(part.user().map_or(PartStatus::Unattached, PartStatus::Attached))
    }

    pub async fn delete_part(&self, kind: PartKind, id: &ResourceId) -> Result<Removal, Error> {
        let request = match kind {
            PartKind::OsDisk => Request::delete("delete_disk", id, api::DISKS),
            PartKind::Nic => Request::delete("delete_nic", id, api::NETWORK),
            PartKind::PublicIp => Request::delete("delete_public_ip", id, api::NETWORK),
        };
        removal(self.send(request).await)
    }
}

fn removal(answer: Result<Response, Error>) -> Result<Removal, Error> {
    match answer {
        Ok(answer) if answer.status == StatusCode::NO_CONTENT => Ok(Removal::Done),
        // A `Location` ends with any 200, which a proxy can give too.
        Ok(answer) => Ok(Removal::Begun(answer.operation().filter(|it| !it.by_location))),
        Err(error) if error.proves_absence() => Ok(Removal::Done),
        Err(error) => Err(error),
    }
}
