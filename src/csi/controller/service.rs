//! The controller's calls: from a request to the disk that it is about.

use aws_lc_rs::digest::{SHA256, digest};
use tonic::{Request, Response, Status};
use tracing::warn;

use super::class::Class;
use super::disks::Disks;
use super::size;
use crate::azure::{Arm, DiskSpec, ResourceId, VolumeOwner};
use crate::config;
use crate::csi::capability::{self, Unsupported};
use crate::printable::{one_line, shorten};
use crate::proto::csi::controller_server::Controller;
use crate::proto::csi::controller_service_capability::{Rpc, Type, rpc};
use crate::proto::csi::validate_volume_capabilities_response::Confirmed;
use crate::proto::csi::{self as m, VolumeCapability};

const DISK: &str = "Microsoft.Compute/disks";
/// The protocol's limit.
const LONGEST_NAME: usize = 128;
/// Azure's limit.
const LONGEST_DISK_NAME: usize = 80;

type Answer<T> = Result<Response<T>, Status>;

pub struct Service {
    disks: Disks,
    config: config::Volumes,
    cluster_uid: Option<String>,
}

impl Service {
    pub fn new(arm: Arm, config: config::Volumes, cluster_uid: Option<String>) -> Self {
        Self { disks: Disks::new(arm), config, cluster_uid }
    }

    fn plan(&self, request: &m::CreateVolumeRequest) -> Result<DiskSpec, Status> {
        if !(1..=LONGEST_NAME).contains(&request.name.len()) {
            let message = format!("a volume needs a name of 1 to {LONGEST_NAME} bytes");
            return Err(Status::invalid_argument(message));
        }
        accept_all(&request.volume_capabilities)?;
        if request.volume_content_source.is_some() {
            return Err(Status::invalid_argument(
                "a disk cannot be made from a snapshot or another claim; copy it in Azure, and \
                 name the copy in a PersistentVolume",
            ));
        }
        if !request.mutable_parameters.is_empty() {
            let message = "a disk takes no VolumeAttributesClass; leave that out of the claim";
            return Err(Status::invalid_argument(message));
        }
        let class = Class::parse(&request.parameters).map_err(Status::invalid_argument)?;
        let gib = size::gib(request.capacity_range.unwrap_or_default(), class.largest_gib())?;

        let config::Volumes { disk_group, region, cluster_name, tags, .. } = &self.config;
        let group = match &class.resource_group {
            Some(name) => disk_group.sibling("resourceGroups", name),
            None => Some(disk_group.clone()),
        };
        let path = format!("providers/{DISK}/{}", disk_name(&request.name));
        let id = group.and_then(|group| group.join(&path).ok());
        let owner = VolumeOwner {
            cluster: cluster_name.as_deref().or(self.cluster_uid.as_deref()),
            cluster_uid: self.cluster_uid.as_deref(),
            volume: &request.name,
            namespace: class.namespace.as_deref(),
            claim: class.claim.as_deref(),
        };
        Ok(DiskSpec {
            id: id.ok_or_else(|| Status::invalid_argument("no resource group has such a name"))?,
            region: region.clone(),
            gib,
            sku: class.sku,
            tags: owner.tags(tags, &class.tags),
            zone: class.zone,
            encryption_set: class.encryption_set,
        })
    }

    async fn create(&self, request: m::CreateVolumeRequest) -> Result<m::Volume, Status> {
        let spec = self.plan(&request)?;
        self.disks.create(&spec).await?;
        Ok(m::Volume { capacity_bytes: size::bytes(spec.gib), volume_id: spec.id.to_string() })
    }

    async fn expand(&self, request: m::ControllerExpandVolumeRequest) -> Result<u32, Status> {
        let id = disk_id(&request.volume_id)?;
        let range = request.capacity_range;
        let range = range.ok_or_else(|| Status::invalid_argument("the request has no size"))?;
        if let Some(capability) = &request.volume_capability {
            capability::accept(capability)?;
        }
        let gib = size::gib(range, size::LARGEST_V2_GIB)?;
        self.disks.grow(&id.ok_or_else(|| no_disk(&request.volume_id))?, gib).await
    }
}

#[tonic::async_trait]
impl Controller for Service {
    async fn controller_get_capabilities(
        &self,
        _: Request<m::ControllerGetCapabilitiesRequest>,
    ) -> Answer<m::ControllerGetCapabilitiesResponse> {
        let all = [
            rpc::Type::CreateDeleteVolume,
            rpc::Type::ExpandVolume,
            // Without it the provisioner does not pass ReadWriteOncePod on.
            rpc::Type::SingleNodeMultiWriter,
        ];
        let capabilities = all.map(|kind| m::ControllerServiceCapability {
            r#type: Some(Type::Rpc(Rpc { r#type: kind.into() })),
        });
        Ok(Response::new(m::ControllerGetCapabilitiesResponse {
            capabilities: capabilities.into(),
        }))
    }

    async fn create_volume(
        &self,
        request: Request<m::CreateVolumeRequest>,
    ) -> Answer<m::CreateVolumeResponse> {
        let volume = self.create(request.into_inner()).await.inspect_err(log("make"))?;
        Ok(Response::new(m::CreateVolumeResponse { volume: Some(volume) }))
    }

    async fn delete_volume(
        &self,
        request: Request<m::DeleteVolumeRequest>,
    ) -> Answer<m::DeleteVolumeResponse> {
        let handle = &request.get_ref().volume_id;
        match disk_id(handle)? {
            Some(id) => self.disks.delete(&id).await.inspect_err(log("delete"))?,
            // The protocol counts a volume that cannot exist as deleted.
            None => warn!("nothing to delete: {}", no_disk(handle).message()),
        }
        Ok(Response::new(m::DeleteVolumeResponse {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<m::ValidateVolumeCapabilitiesRequest>,
    ) -> Answer<m::ValidateVolumeCapabilitiesResponse> {
        let m::ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities } =
            request.into_inner();
        let id = disk_id(&volume_id)?;
        let (confirmed, message) = match accept_all(&volume_capabilities) {
            Ok(()) => (Some(Confirmed { volume_capabilities }), String::new()),
            Err(Unsupported::Incomplete) => return Err(Unsupported::Incomplete.into()),
            Err(why) => (None, why.to_string()),
        };
        self.disks.existing(&id.ok_or_else(|| no_disk(&volume_id))?).await?;
        Ok(Response::new(m::ValidateVolumeCapabilitiesResponse { confirmed, message }))
    }

    async fn controller_expand_volume(
        &self,
        request: Request<m::ControllerExpandVolumeRequest>,
    ) -> Answer<m::ControllerExpandVolumeResponse> {
        let gib = self.expand(request.into_inner()).await.inspect_err(log("grow"))?;
        Ok(Response::new(m::ControllerExpandVolumeResponse {
            capacity_bytes: size::bytes(gib),
            node_expansion_required: true,
        }))
    }
}

fn log(verb: &str) -> impl Fn(&Status) {
    move |status| warn!("cannot {verb} a disk: {}", one_line(status.message()))
}

fn accept_all(capabilities: &[VolumeCapability]) -> Result<(), Unsupported> {
    if capabilities.is_empty() {
        return Err(Unsupported::Incomplete);
    }
    capabilities.iter().try_for_each(|capability| capability::accept(capability).map(drop))
}

/// The disk that a volume's handle names, if it names one.
fn disk_id(handle: &str) -> Result<Option<ResourceId>, Status> {
    match handle {
        "" => Err(Status::invalid_argument("the request names no volume")),
        _ => Ok(config::resource_id(handle, DISK).ok()),
    }
}

fn no_disk(handle: &str) -> Status {
    Status::not_found(format!(
        "{:?} is not the id of an Azure managed disk; correct the PersistentVolume's volumeHandle",
        shorten(handle, 300)
    ))
}

/// The volume's own name if Azure takes it, as it does all that the provisioner gives.
fn disk_name(volume: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    if volume.len() <= LONGEST_DISK_NAME
        && volume.chars().all(is_allowed)
        && volume.starts_with(is_plain)
        && volume.ends_with(is_plain)
    {
        return volume.to_owned();
    }
    let hash = digest(&SHA256, volume.as_bytes());
    hash.as_ref().iter().fold("volume-".to_owned(), |name, byte| format!("{name}{byte:02x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_azure_would_refuse_gets_a_stand_in_of_its_own() {
        let usual = "pvc-0b0f6b8e-5c1d-4f0e-9d55-3a7c1f2e4b6a";
        assert_eq!(disk_name(usual), usual);
        let odd = ["a/b", "a b", "..", "-a", "a-", "é", &"a".repeat(81), &"a".repeat(82)];
        let names = std::collections::BTreeSet::from_iter(odd.map(disk_name));
        assert_eq!(names.len(), odd.len());
        for name in names {
            assert_eq!(disk_name(&name), name);
        }
    }

    #[test]
    fn a_handle_names_a_disk_or_nothing() {
        let id = |path| format!("/subscriptions/s/resourceGroups/g{path}");
        assert!(disk_id(&id("/providers/microsoft.compute/DISKS/d\n")).unwrap().is_some());
        for other in ["", "/providers/Microsoft.Compute/virtualMachines/d", "/disks/d"] {
            assert_eq!(disk_id(&id(other)).unwrap(), None, "{other}");
        }
    }
}
