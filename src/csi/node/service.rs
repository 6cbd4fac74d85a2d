//! CSI's node service. It mounts nothing: it notes which disks a pod has, for that pod's CreateVM.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tonic::{Request, Response, Status};
use tracing::info;

use crate::azure::ResourceId;
use crate::cluster::{self, Cluster};
use crate::csi::capability;
use crate::pod::PodName;
use crate::printable::shorten;
use crate::proto::csi::node_service_capability::{Rpc, Type, rpc};
use crate::proto::csi::{self, NodeServiceCapability, node_server};
use crate::sandbox::Sandboxes;
use crate::volumes::{Record, Records, Target};

/// What kubelet adds to a volume's context, for a CSIDriver with `podInfoOnMount`.
const POD_NAME: &str = "csi.storage.k8s.io/pod.name";
const POD_NAMESPACE: &str = "csi.storage.k8s.io/pod.namespace";
const MAX_QUOTED: usize = 300;

type Answer<T> = Result<Response<T>, Status>;

pub struct Node {
    name: String,
    kubelet: PathBuf,
    records: Arc<Mutex<Records>>,
    cluster: Option<Cluster>,
    sandboxes: Sandboxes,
}

impl Node {
    pub fn new(
        name: String,
        kubelet: &Path,
        cluster: Option<Cluster>,
        sandboxes: Sandboxes,
    ) -> Self {
        let records = Arc::new(Mutex::new(Records::under(kubelet)));
        Self { name, kubelet: kubelet.to_owned(), records, cluster, sandboxes }
    }

    /// `None` for a path that kubelet would not name, which we neither write to nor remove.
    fn target(&self, path: &str) -> Option<Target> {
        Target::parse(path).filter(|target| {
            Path::new(path).ancestors().nth(4)
                == Some(&self.kubelet.join("pods").join(&target.pod_uid))
        })
    }

    /// On a thread of its own, since the node's disk may be slow.
    async fn with_records<T: Send + 'static>(
        &self,
        target: Target,
        act: impl FnOnce(&Records, &Target) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (records, volume) = (self.records.clone(), target.volume.clone());
        let done = tokio::task::spawn_blocking(move || act(&records.lock(), &target)).await;
        done.unwrap_or_else(|panic| Err(panic.into())).map_err(|cause| {
            Status::internal(format!(
                "cannot keep the record of the volume {volume}: {cause}; check the free space in \
                 KUBELET_DIR, and that the daemon's pod mounts its `pods` and `plugins`"
            ))
        })
    }

    async fn record(&self, target: &Target) -> Result<Option<Record>, Status> {
        self.with_records(target.clone(), |records, target| Ok(records.get(target))).await
    }

    /// Any other pod would write to the empty directory on the node, and lose it all.
    async fn require_peer_pod(
        &self,
        target: &Target,
        context: &BTreeMap<String, String>,
    ) -> Result<(), Status> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let (Some(namespace), Some(name)) = (context.get(POD_NAMESPACE), context.get(POD_NAME))
        else {
            return Err(Status::failed_precondition(
                "kubelet does not say whose volume this is; the CSIDriver needs `podInfoOnMount: true`",
            ));
        };
        let name = PodName { namespace: namespace.clone(), name: name.clone() };
        let unknown = |error: cluster::Error| {
            Status::unavailable(format!("cannot tell whether {name} is a peer pod: {error}"))
        };
        let (pod, manifest) = cluster.pod(&name).await.map_err(unknown)?;
        if pod.uid() != target.pod_uid {
            return Err(Status::failed_precondition(format!("the pod {name} has been replaced")));
        }
        match &manifest.spec.runtime_class_name {
            Some(class) if cluster.is_remote_class(class).await.map_err(unknown)? => Ok(()),
            _ => Err(Status::failed_precondition(format!(
                "{name} is not a peer pod, and only a peer pod's VM can attach this disk; give the \
                 pod `runtimeClassName: peerpod`, or the claim another StorageClass"
            ))),
        }
    }
}

fn require(what: &str, value: &str) -> Result<(), Status> {
    match value {
        "" => Err(Status::invalid_argument(format!("the request has no {what}"))),
        _ => Ok(()),
    }
}

#[tonic::async_trait]
impl node_server::Node for Node {
    /// With no topology: a disk binds the zone of the pod's VM, and not the node's.
    async fn node_get_info(
        &self,
        _: Request<csi::NodeGetInfoRequest>,
    ) -> Answer<csi::NodeGetInfoResponse> {
        Ok(Response::new(csi::NodeGetInfoResponse { node_id: self.name.clone() }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<csi::NodeGetCapabilitiesRequest>,
    ) -> Answer<csi::NodeGetCapabilitiesResponse> {
        use rpc::Type::{ExpandVolume, SingleNodeMultiWriter, VolumeMountGroup};
        let capabilities = [ExpandVolume, SingleNodeMultiWriter, VolumeMountGroup]
            .map(|it| NodeServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: it.into() })) });
        Ok(Response::new(csi::NodeGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }

    async fn node_publish_volume(
        &self,
        request: Request<csi::NodePublishVolumeRequest>,
    ) -> Answer<csi::NodePublishVolumeResponse> {
        let request = request.into_inner();
        let capability = request.volume_capability.unwrap_or_default();
        let access = capability::accept(&capability)?;
        let disk = request.volume_id.trim();
        if !disk.parse::<ResourceId>().is_ok_and(|id| id.is_a("Microsoft.Compute/disks")) {
            return Err(Status::invalid_argument(format!(
                "{:?} is not the id of an Azure managed disk; correct the PersistentVolume's \
                 volumeHandle",
                shorten(disk, MAX_QUOTED)
            )));
        }
        let target = self.target(&request.target_path).ok_or_else(|| {
            Status::invalid_argument(format!(
                "{:?} is not a pod's volume under {}; set KUBELET_DIR to kubelet's --root-dir",
                shorten(&request.target_path, MAX_QUOTED),
                self.kubelet.display()
            ))
        })?;
        let record = Record {
            target_path: request.target_path,
            disk_id: disk.to_owned(),
            mount_options: access.mount.mount_flags.clone(),
            read_only: request.readonly || access.is_read_only,
        };
        // Kubelet repeats the call after its restart, when the API server may be down too.
        match self.record(&target).await? {
            None => self.require_peer_pod(&target, &request.volume_context).await?,
            Some(earlier) if earlier.disk_id.eq_ignore_ascii_case(disk) => {}
            Some(Record { disk_id, .. }) => {
                return Err(Status::already_exists(format!("{disk_id} is published there")));
            }
        }
        info!("publishing the volume {} for the pod with UID {}", target.volume, target.pod_uid);
        let is_exclusive = access.is_exclusive;
        let publish = move |records: &Records, target: &Target| match is_exclusive
            .then(|| records.other_path(&record))
            .flatten()
        {
            Some(other) => Ok(Err(Status::failed_precondition(format!(
                "the volume is for one pod at a time, and is still published at {other}"
            )))),
            None => records.publish(target, &record).map(Ok),
        };
        self.with_records(target, publish).await??;
        Ok(Response::new(csi::NodePublishVolumeResponse {}))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<csi::NodeUnpublishVolumeRequest>,
    ) -> Answer<csi::NodeUnpublishVolumeResponse> {
        let request = request.into_inner();
        require("volume id", &request.volume_id)?;
        require("target path", &request.target_path)?;
        if let Some(target) = self.target(&request.target_path) {
            self.with_records(target, Records::unpublish).await?;
        }
        Ok(Response::new(csi::NodeUnpublishVolumeResponse {}))
    }

    /// Each VM grows the file system as it mounts it.
    async fn node_expand_volume(
        &self,
        request: Request<csi::NodeExpandVolumeRequest>,
    ) -> Answer<csi::NodeExpandVolumeResponse> {
        let request = request.into_inner();
        require("volume id", &request.volume_id)?;
        require("volume path", &request.volume_path)?;
        let not_found = || Status::not_found("no volume is published at that path");
        let target = self.target(&request.volume_path).ok_or_else(not_found)?;
        self.record(&target).await?.ok_or_else(not_found)?;
        if self.sandboxes.has_pod(&target.pod_uid) {
            // Kubelet takes this code for "not while it is in use", and asks again for the next pod.
            return Err(Status::failed_precondition(
                "the disk has its new size, and its file system grows when the pod is next created",
            ));
        }
        let capacity_bytes = request.capacity_range.map_or(0, |range| range.required_bytes);
        Ok(Response::new(csi::NodeExpandVolumeResponse { capacity_bytes }))
    }
}
