//! `vm delete`.

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};

use super::{Fleet, PodVm, delete_all};
use crate::azure::{Holder, Owner, Parts};
use crate::cli::{Flags, Usage, output};
use crate::cluster::Cluster;
use crate::{config, vms};

const AT_ONCE: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure vm delete shop/web-0
  peerpod-azure vm delete podvm-web-0-1a2b3c4d --cluster-name prod --yes
  peerpod-azure vm delete --all --from-cluster")]
pub struct Args {
    /// The VM's name, or its pod as NAMESPACE/POD
    #[arg(value_name = "VM", required_unless_present = "all")]
    name: Option<String>,
    /// Every VM of this cluster, and the parts that they have left
    #[arg(long, conflicts_with = "name")]
    all: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    flags: Flags<config::Vms>,
}

pub async fn run(args: Args) -> Result<()> {
    let fleet = Fleet::open(args.flags.load().await?, &args.flags.kubeconfig)?;
    let Some(name) = &args.name else { return delete_all::run(&fleet, args.yes).await };
    let vm = fleet.find(config::clean(name)).await?;
    let us = Us::find(&fleet, vm.owner.cluster_uid.is_some()).await?;
    us.check(&vm.owner).with_context(|| format!("{} is not this cluster's", vm.vm.name))?;
    if !args.yes {
        let (name, pod, node) = (&vm.vm.name, vm.pod(), &vm.owner.node);
        let question = format!("Delete {name}, which runs the pod {pod} of the node {node}?");
        output::confirm(&question, "nothing was deleted")?;
    }
    delete(&fleet, us.cluster.as_ref(), &vm).await
}

/// The cluster whose VMs may be deleted.
pub struct Us {
    pub name: String,
    uid: Option<String>,
    pub cluster: Option<Cluster>,
}

impl Us {
    /// A name is enough to go by, but two clusters can have the same one: so `needs_uid`.
    pub async fn find(fleet: &Fleet, needs_uid: bool) -> Result<Self> {
        // A cluster that may not be asked is like none. One that does not answer is an error.
        let context = match fleet.kubeconfig.cluster().await {
            _ if fleet.cluster_name.is_some() && !needs_uid => None,
            Ok(cluster) => {
                let uid = cluster.uid().await.context(
                    "cannot tell which cluster this is; KUBECONFIG=/dev/null goes by CLUSTER_NAME alone",
                )?;
                uid.map(|uid| (cluster, uid))
            }
            Err(error) if fleet.kubeconfig.names_context() => return Err(error.into()),
            Err(_) => None,
        };
        let (cluster, uid) = context.unzip();
        let Some(name) = fleet.cluster_name.clone().or(uid.clone()) else {
            bail!(Usage(
                "cannot tell which cluster this is: set CLUSTER_NAME (--cluster-name), or give kubectl \
                 a context that may read the namespace kube-system"
                    .into()
            ));
        };
        Ok(Self { name, uid, cluster })
    }

    pub fn check(&self, owner: &Owner) -> Result<()> {
        let (theirs, ours) = (owner.cluster.as_deref().unwrap_or_default(), &self.name);
        ensure!(theirs == ours, "it is tagged {theirs:?}, not {ours:?}");
        if let (Some(theirs), Some(ours)) = (&owner.cluster_uid, &self.uid) {
            ensure!(
                theirs == ours,
                "its cluster's UID is {theirs:?}, and that of kubectl's current context is {ours:?}"
            );
        }
        Ok(())
    }
}

/// Waits until the VM and its parts are gone, and releases its PeerPod, which no sweep could find now.
pub async fn delete(
    fleet: &Fleet,
    cluster: Option<&Cluster>,
    PodVm { vm, owner }: &PodVm,
) -> Result<()> {
    output::note(&format!("Deleting {}", vm.name));
    let deleted = vms::delete_by_hand(&fleet.arm, &vm.id, owner, Parts::of(vm, true)).await?;
    let outcome = if deleted { "deleted" } else { "gone already" };
    output::note(&format!("{} is {outcome}", vm.name));
    if let Some(cluster) = cluster {
        let released = match &owner.holder {
            Holder::Pod(pod) => cluster.release_peer_pod(&pod.namespace, &vm.name).await,
            Holder::Pool => cluster.release_peer_pod_anywhere(&vm.name).await,
            Holder::Selftest => Ok(()),
        };
        released.with_context(|| {
            format!("cannot release the PeerPod {}; remove its finalizer", vm.name)
        })?;
    }
    Ok(())
}

/// Runs deletions side by side. One that fails does not keep the others.
pub async fn several(
    deletions: impl Iterator<Item = impl Future<Output = Result<()>>>,
) -> Result<()> {
    let mut outcomes = stream::iter(deletions).buffer_unordered(AT_ONCE);
    let (mut all, mut failures) = (0, 0);
    while let Some(outcome) = outcomes.next().await {
        all += 1;
        if let Err(error) = outcome {
            output::note(&format!("error: {error:#}"));
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of {all} could not be deleted");
    Ok(())
}
