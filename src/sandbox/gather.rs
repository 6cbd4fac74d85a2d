//! Reads what admission needs to know of a pod from Kubernetes and from the node.
//!
//! What may be readable at kubelet's next try is an error here. What is wrong for good is a fact.

use tracing::warn;

use super::error::Error;
use super::request::Request;
use crate::admission::{Facts, Storage};
use crate::azure::{Disk, ResourceId};
use crate::cluster::{self, Cluster};
use crate::guest::{Initdata, InvalidInitdata};
use crate::pod::{PodName, Volume};
use crate::problem::{Blame, Outcome, Outcomes, Reason};
use crate::secret::Secret;
use crate::tunnel::{self, Flaw, Inspection, Tunnels};
use crate::volumes;

pub(super) struct Sources<'a> {
    pub cluster: Option<&'a Cluster>,
    pub tunnels: &'a Tunnels,
    pub volumes: &'a volumes::Directories,
    pub outcomes: &'a Outcomes,
}

/// The facts, and beside them what it takes to start a pod that they admit.
pub(super) struct Gathered {
    pub facts: Facts,
    pub pod_object: Option<cluster::Pod>,
    pub pod_uid: Option<String>,
    /// It has failed only if the facts say so too.
    pub inspection: Result<Inspection, tunnel::Error>,
    pub volumes: Vec<Volume>,
    pub disks: Vec<Disk>,
}

impl Sources<'_> {
    pub async fn gather(&self, request: Request) -> Result<Gathered, Error> {
        let Request { pod, pod_uid, netns, passed, initdata } = request;
        let mut facts = Facts { namespace: pod.namespace.clone(), passed, ..Facts::default() };
        let (inspection, pod_object, initdata) = tokio::join!(
            self.tunnels.inspect(&netns),
            self.read_pod(&pod, pod_uid.as_deref(), &mut facts),
            read_initdata(initdata),
        );
        let pod_object = pod_object?;
        facts.initdata = initdata?;
        // No pod's author can hide a namespace from the daemon.
        if let Err(
            error @ tunnel::Error::Unusable { flaw: Flaw::Missing | Flaw::NotANamespace, .. },
        ) = &inspection
        {
            let problem = Reason::StartsFailing.because(error);
            self.outcomes.report(Outcome::StartFailed {
                blame: Blame::Node,
                code: "PodNetwork",
                problem,
            });
        }
        facts.network = Some(match inspection {
            Ok(ref found) => Ok(found.differences.clone()),
            Err(tunnel::Error::Unusable { ref path, ref flaw }) => {
                Err((path.clone(), flaw.clone()))
            }
            Err(error) => return Err(error.into()),
        });

        // Not a static pod's UID: that is an annotation, in which an author could name another pod.
        let pod_uid = pod_uid.or(pod_object.as_ref().map(|pod| pod.object_uid.clone()));
        let (volumes, disks) = match self.find_volumes(pod_uid.as_deref(), &facts) {
            Ok((volumes, disks)) => {
                facts.storage = self.storage(&pod, &facts, &volumes).await?;
                (volumes, disks)
            }
            Err(error) => {
                let spec = facts.manifest.as_ref().map(|it| &it.spec);
                let storage = spec.map(|spec| Storage::of_manifest(&pod.name, spec));
                facts.storage = Storage { broken: Some(error), ..storage.unwrap_or_default() };
                Default::default()
            }
        };
        if let Some(cluster) = self.cluster.filter(|_| facts.is_uncounted()) {
            facts.quota = cluster.quota_on_vms(&pod.namespace).await?;
        }
        Ok(Gathered { facts, pod_object, pod_uid, inspection, volumes, disks })
    }

    async fn read_pod(
        &self,
        name: &PodName,
        uid: Option<&str>,
        facts: &mut Facts,
    ) -> Result<Option<cluster::Pod>, Error> {
        let Some(cluster) = self.cluster else { return Ok(None) };
        match cluster.pod(name).await {
            Ok((pod, manifest)) if uid.is_none_or(|uid| uid == pod.uid()) => {
                facts.manifest = Some(manifest);
                return Ok(Some(pod));
            }
            Ok(_) => facts.unreadable = Some("another pod has taken its name".to_owned()),
            Err(error) if error.is_transient() => return Err(error.into()),
            // A static pod can start before its mirror exists.
            Err(error) if error.is_not_found() => {
                warn!(
                    "cannot read the Pod: {error}; going on without its pull secrets, events and PeerPod"
                );
            }
            Err(error) => facts.unreadable = Some(error.to_string()),
        }
        Ok(None)
    }

    fn find_volumes(
        &self,
        uid: Option<&str>,
        facts: &Facts,
    ) -> Result<(Vec<Volume>, Vec<Disk>), volumes::Error> {
        let volumes = self.volumes.find(uid)?;
        // Only the Pod tells of sub-paths, which would be empty directories.
        if !volumes.is_empty() && self.cluster.is_some() && facts.manifest.is_none() {
            return Err(volumes::Error::NoManifest);
        }
        let disks = volumes.iter().map(disk_of).collect::<Result<_, _>>()?;
        Ok((volumes, disks))
    }

    async fn storage(
        &self,
        pod: &PodName,
        facts: &Facts,
        published: &[Volume],
    ) -> Result<Storage, Error> {
        let spec = facts.manifest.as_ref().map(|it| &it.spec);
        let mut storage = Storage::on_node(&pod.name, spec, published);
        let Some(cluster) = self.cluster else { return Ok(storage) };
        for (volume, claim) in storage.unmatched.clone() {
            match cluster.bound_volume(&pod.namespace, &claim).await {
                Ok(bound) => {
                    storage.match_claim(&volume, published.iter().find(|it| it.name() == bound))
                }
                Err(error) if error.is_transient() => return Err(error.into()),
                Err(error) => {
                    warn!("cannot tell which disk the volume {volume} is, if any: {error}")
                }
            }
        }
        Ok(storage)
    }
}

fn disk_of(volume: &Volume) -> Result<Disk, volumes::Error> {
    match volume.disk_id.parse::<ResourceId>() {
        Ok(id) if id.is_a("Microsoft.Compute/disks") => Ok(Disk { lun: volume.lun, id }),
        _ => Err(volumes::Error::NoDisk {
            target_path: volume.target_path.clone(),
            id: volume.disk_id.clone(),
        }),
    }
}

async fn read_initdata(
    toml: Option<Secret>,
) -> Result<Option<Result<Initdata, InvalidInitdata>>, Error> {
    let Some(toml) = toml else { return Ok(None) };
    let read = tokio::task::spawn_blocking(move || Initdata::from_toml(&toml)).await;
    read.map(Some).map_err(|error| Error::Internal(format!("cannot read the initdata: {error}")))
}
