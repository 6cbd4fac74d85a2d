//! Which cluster a person means. [`ClusterId`] then says which VMs are its own.

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::azure::Owner;
use crate::cli::{Kubeconfig, Usage};
use crate::cluster::{self, Cluster};
use crate::vms::ClusterId;

const UNKNOWN: &str = "cannot tell which cluster this is. Mend kubectl's context, or give \
    --cluster-uid, or go by CLUSTER_NAME alone with KUBECONFIG=/dev/null";

pub struct Us {
    pub id: ClusterId,
    /// Where the VMs' PeerPods are, if that is kubectl's context.
    pub cluster: Option<Cluster>,
}

impl Us {
    /// `given` is what the flags and settings say, and `owners` what the VMs' tags do. Only having
    /// no context at all goes by the name: two clusters can have the same one.
    pub async fn find(given: ClusterId, kubeconfig: &Kubeconfig, owners: &[Owner]) -> Result<Self> {
        let context = read_context(kubeconfig, owners).await;
        let (cluster, uid) = match given.uid.clone() {
            Some(uid) => {
                (context.ok().flatten().filter(|it| it.1 == uid).map(|it| it.0), Some(uid))
            }
            None => context.context(UNKNOWN)?.unzip(),
        };
        if given.name.is_none() && uid.is_none() {
            bail!(Usage(
                "cannot tell which cluster this is: set CLUSTER_NAME (--cluster-name), or give kubectl \
                 a context that may read the namespace kube-system"
                    .into()
            ));
        }
        if let (Some(name), None, Some(cluster), Some(uid)) =
            (&given.name, &given.uid, &cluster, &uid)
        {
            check_name(name, cluster, uid, owners).await?;
        }
        let name = given.name.or(uid.clone());
        let id = ClusterId { name: name.clone(), uid }.among(owners).map_err(|uids| {
            anyhow!(
                "several clusters are named {:?}, with the UIDs {}; choose one with --cluster-uid, \
                 or with kubectl's context",
                name.unwrap_or_default(),
                uids.join(" and ")
            )
        })?;
        Ok(Self { id, cluster })
    }
}

/// The context's cluster and its UID, if there is a context.
async fn read_context(
    kubeconfig: &Kubeconfig,
    owners: &[Owner],
) -> Result<Option<(Cluster, String)>> {
    if !kubeconfig.names_context() && !cluster::has_context() {
        return Ok(None);
    }
    let cluster = kubeconfig.cluster().await?;
    let uid = cluster.uid().await?;
    // A daemon that may not read the UID has tagged no VM with it.
    let is_needed = owners.iter().any(|owner| owner.cluster_uid.is_some());
    ensure!(uid.is_some() || !is_needed, "this login may not get the namespace kube-system");
    Ok(uid.map(|uid| (cluster, uid)))
}

/// The context's VMs count whatever their name, since a cluster can be renamed. But a person who
/// names another cluster, and has forgotten to switch the context, must not lose this one's.
async fn check_name(name: &str, cluster: &Cluster, uid: &str, owners: &[Owner]) -> Result<()> {
    let is_ours = |owner: &&Owner| owner.cluster_uid.as_deref() == Some(uid);
    let is_named = |owner: &Owner| owner.cluster.as_deref() == Some(name);
    let mut ours = owners.iter().filter(is_ours).peekable();
    if ours.peek().is_none() || ours.any(is_named) {
        return Ok(());
    }
    let is_anothers = match cluster.installed_settings().await {
        Ok(installed) => {
            installed.variables.get("CLUSTER_NAME").map_or(uid, |it| it.trim()) != name
        }
        Err(_) => owners.iter().any(is_named),
    };
    ensure!(
        !is_anothers,
        "kubectl's context is the cluster with the UID {uid}, which is not named {name:?}; switch \
         the context, or choose with --cluster-uid"
    );
    Ok(())
}
