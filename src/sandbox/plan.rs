//! CreateVM: learn and check everything that can be known before money is spent.

use std::path::Path;
use std::sync::Arc;

use tracing::warn;

use super::error::Error;
use super::record::Tunnel;
use super::request::Request;
use crate::admission::{self, Facts, Storage};
use crate::azure::{self, Demand, NoFit, Owner, Zone};
use crate::cluster::{self, Cluster};
use crate::guest::{self, Initdata, Provision};
use crate::pod::{Manifest, PodName, PodNetwork, Volume};
use crate::pool::{Pool, PoolRequest};
use crate::profile::{Profile, Profiles};
use crate::secret::Secret;
use crate::tunnel::{Inspection, MAX_VNI, Netns, Tunnels};
use crate::vms::{self, Order};
use crate::volumes;

/// What a plan is made from.
pub(super) struct Planner<'a> {
    pub profiles: &'a Profiles,
    pub cluster: Option<&'a Cluster>,
    pub tunnels: &'a Tunnels,
    pub pool: &'a Pool,
    pub direct_volumes_dir: &'a Path,
}

/// All that it takes to start a sandbox.
pub(super) struct Plan {
    pub profile: Arc<Profile>,
    pub order: Order,
    pub pod_object: Option<cluster::Pod>,
    /// From the Pod, or from a runtime that tells it.
    pub pod_uid: Option<String>,
    pub netns: Netns,
    pub network: PodNetwork,
    pub volumes: Vec<Volume>,
    caveats: Vec<String>,
    initdata: Option<Initdata>,
    pub auth_json: Option<Secret>,
}

impl Planner<'_> {
    pub async fn plan(&self, owner: Owner, request: Request) -> Result<Plan, Error> {
        let Inspection { netns, network, caveats } = self.tunnels.inspect(&request.netns).await?;
        let (pod_object, manifest) = self.read_pod(&request).await.unzip();
        let has_initdata = request.initdata.is_some();
        let profile =
            self.profiles.choose(&request.pod.namespace, manifest.as_ref(), has_initdata)?;
        let (azure, image) = (&profile.azure, request.image(&profile.azure.options)?);
        // Not a static pod's UID: that is an annotation, in which an author could name another pod.
        let pod_uid = request.pod_uid.or(pod_object.as_ref().map(|pod| pod.object_uid.clone()));
        let volumes = volumes::find(self.direct_volumes_dir, pod_uid.as_deref())?;
        // kubelet takes the sub-path from the node's own, empty directory.
        let storage = self.storage(&request.pod, manifest.as_ref(), &volumes).await?;
        let mounts = manifest.iter().flat_map(|it| it.spec.mounts()).map(|(_, mount, _)| mount);
        let mut partial = mounts.filter(|it| it.has_sub_path()).map(|it| it.name.clone());
        if let Some(name) = partial.find(|name| storage.direct.contains(name)) {
            return Err(Error::Invalid(format!(
                "the volume {name} is mounted with a subPath, which would give the container an empty \
                 directory in place of its disk; mount the whole volume"
            )));
        }
        drop(partial);
        let tags = profile.tags(manifest.as_ref());
        let findings = admission::check(&Facts { manifest, storage }, &[]);
        if findings.iter().any(|it| it.refuses()) {
            let findings = Vec::from_iter(findings.iter().map(ToString::to_string));
            return Err(Error::Invalid(findings.join(". ")));
        }
        let order = Order {
            owner: Arc::new(owner),
            demand: Demand { data_disks: volumes.len(), ..request.demand },
            azure: azure.clone(),
            profile: profile.name().to_owned(),
            tags,
            image,
            disks: volumes.iter().map(vms::disk_of).collect::<Result<_, _>>()?,
            erase_user_data: profile.options.erase_user_data,
        };
        let vm_name = azure::vm_name(&order.owner.holder.name().name, &order.owner.sandbox, 0);
        let initdata = read_initdata(request.initdata).await?;
        let mut plan = Plan {
            profile: profile.clone(),
            order,
            pod_object,
            pod_uid,
            netns,
            network,
            volumes,
            caveats,
            initdata,
            auth_json: None,
        };
        let pull_secrets = async {
            let (cluster, pod) = self.cluster.zip(plan.pod_object.as_ref())?;
            cluster.pull_secrets(pod, guest::MAX_AUTH_JSON).await
        };
        let (auth_json, fits) = tokio::join!(pull_secrets, self.check_fit(&plan));
        fits?;
        plan.auth_json = auth_json;
        // A trial, to find too much userData now.
        plan.provision(&vm_name, MAX_VNI)?;
        Ok(plan)
    }

    async fn storage(
        &self,
        pod: &PodName,
        manifest: Option<&Manifest>,
        published: &[Volume],
    ) -> Result<Storage, Error> {
        let mut storage = Storage::on_node(&pod.name, manifest.map(|it| &it.spec), published);
        let Some(cluster) = self.cluster else { return Ok(storage) };
        for (volume, claim) in storage.undecided.clone() {
            match cluster.bound_volume(&pod.namespace, &claim).await {
                Ok(bound) => storage.decide(&volume, published.iter().any(|it| it.name() == bound)),
                Err(error) if error.is_transient() => {
                    return Err(Error::Unavailable(error.to_string()));
                }
                Err(error) => warn!("cannot tell whether {volume} is a direct volume: {error}"),
            }
        }
        Ok(storage)
    }

    async fn check_fit(&self, plan: &Plan) -> Result<(), NoFit> {
        // A warm VM is proof enough, and its pod must not wait for Azure.
        if self.pool.has_vm_for(&plan.pool_request()) {
            return Ok(());
        }
        let Order { azure, image, demand, disks, .. } = &plan.order;
        // The disks decide the zone, so with any, AZURE_ZONES must not rule a size out yet.
        let zone = if disks.is_empty() { Zone::Any } else { Zone::Regional };
        azure.fit(image, &Demand { zone, ..demand.clone() }).await.map(drop)
    }

    /// A pod can start without its object, unless its profile depends on that.
    async fn read_pod(&self, request: &Request) -> Option<(cluster::Pod, Manifest)> {
        let why = match self.cluster?.pod(&request.pod).await {
            Ok(found) if request.pod_uid.as_ref().is_none_or(|uid| uid == found.0.uid()) => {
                return Some(found);
            }
            Ok(_) => "another pod has taken its name".to_owned(),
            Err(error) => error.to_string(),
        };
        warn!("cannot read the Pod: {why}; going on without its pull secrets, events and PeerPod");
        None
    }
}

impl Plan {
    /// One attempt's userData, with fresh keys.
    pub fn provision(&self, vm_name: &str, vni: u32) -> Result<Provision, Error> {
        let attempt = guest::Sandbox {
            vm_name,
            pod: self.order.owner.holder.name(),
            network: &self.network,
            vni,
            initdata: self.initdata.as_ref(),
            auth_json: self.auth_json.as_ref(),
        };
        Ok(guest::provision(&self.profile.options.guest, attempt)?)
    }

    /// What the pod's owner should know, though the pod may work.
    pub fn warnings(&self) -> Vec<String> {
        let initdata = self.initdata.as_ref().or(self.profile.options.guest.initdata.as_ref());
        let warning = initdata.and_then(Initdata::warning).map(str::to_owned);
        self.caveats.iter().cloned().chain(warning).collect()
    }

    pub fn pool_request(&self) -> PoolRequest<'_> {
        PoolRequest {
            order: &self.order,
            uid: self.pod_uid.as_deref(),
            network: &self.network,
            has_initdata: self.initdata.is_some(),
        }
    }

    pub fn tunnel(&self) -> Tunnel {
        Tunnel { netns: self.netns.clone(), interface: self.network.interface.clone() }
    }
}

async fn read_initdata(toml: Option<Secret>) -> Result<Option<Initdata>, Error> {
    let Some(toml) = toml else { return Ok(None) };
    let read = tokio::task::spawn_blocking(move || Initdata::from_toml(&toml)).await;
    let read =
        read.map_err(|error| Error::Internal(format!("cannot read the initdata: {error}")))?;
    Ok(Some(read.map_err(guest::Error::from)?))
}
