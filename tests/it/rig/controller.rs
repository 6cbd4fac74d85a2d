//! The volumes' controller, and a client that calls it as the provisioner and the resizer do.

use tonic::Status;
use tonic::transport::Channel;

use self::csi::controller_client::ControllerClient;
use self::csi::volume_capability::access_mode::Mode;
use self::csi::volume_capability::{AccessMode, AccessType, MountVolume};
use super::{Launch, Process, Sim, eventually};

#[allow(unused_qualifications, clippy::enum_variant_names, reason = "generated")]
pub mod csi {
    tonic::include_proto!("csi.v1");
}

pub const DISK_GROUP: &str = "peerpod-disks";

pub struct Controller {
    pub process: Process,
    pub client: Client,
}

#[derive(Clone)]
pub struct Client(ControllerClient<Channel>);

impl Sim {
    pub fn controller(&self) -> Launch {
        self.command(&["csi-controller"]).env("AZURE_DISK_RESOURCE_GROUP", DISK_GROUP)
    }
}

impl Launch {
    /// Returns once it has checked its role, so that all later requests to Azure are for calls.
    pub async fn start_controller(&self) -> Controller {
        let process = self.spawn_process();
        process.wait_for_log("role on disk group").await;
        let connect = async || ControllerClient::connect("unix:///run/csi/csi.sock").await;
        Controller { process, client: Client(eventually("it listens", connect).await) }
    }
}

/// The request for a ReadWriteOnce claim.
pub fn claim(name: &str, gib: i64, parameters: &[(&str, &str)]) -> csi::CreateVolumeRequest {
    let capability = csi::VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeMultiWriter.into() }),
    };
    csi::CreateVolumeRequest {
        name: name.into(),
        capacity_range: Some(csi::CapacityRange { required_bytes: gib << 30, limit_bytes: 0 }),
        volume_capabilities: vec![capability],
        parameters: parameters.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..Default::default()
    }
}

impl Client {
    /// Returns the volume's handle.
    pub async fn create(&self, request: csi::CreateVolumeRequest) -> Result<String, Status> {
        let answer = self.0.clone().create_volume(request).await?;
        Ok(answer.into_inner().volume.unwrap().volume_id)
    }

    /// Returns the new size in GiB.
    pub async fn grow(&self, id: &str, gib: i64) -> Result<i64, Status> {
        let request = csi::ControllerExpandVolumeRequest {
            volume_id: id.into(),
            capacity_range: Some(csi::CapacityRange { required_bytes: gib << 30, limit_bytes: 0 }),
            volume_capability: None,
        };
        let answer = self.0.clone().controller_expand_volume(request).await?.into_inner();
        assert!(answer.node_expansion_required);
        Ok(answer.capacity_bytes >> 30)
    }

    pub async fn delete(&self, id: &str) -> Result<(), Status> {
        let request = csi::DeleteVolumeRequest { volume_id: id.into() };
        self.0.clone().delete_volume(request).await.map(drop)
    }
}
