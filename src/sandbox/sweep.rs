//! Finds, by their tags, the VMs that no journal remembers.
//!
//! Each node sweeps for its own, which is what cleans up after a reboot. One node, elected by a
//! Lease, sweeps for those of nodes that no longer exist.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::life::Sandbox;
use super::node::{ClusterId, Node};
use super::record::{Record, VmRecord};
use crate::azure::{self, Arm, Owner, ResourceId, Vm};
use crate::clock;
use crate::cluster::{self, Cluster};
use crate::pod::SandboxId;
use crate::telemetry::metrics;

/// Lists are scarce and every node makes them, so a node sweeps only once in so many intervals.
const NODE_SWEEP_INTERVALS: u32 = 15;
const LEASE_INTERVALS: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Azure(#[from] azure::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

pub(super) async fn run(node: &Arc<Node>) -> Infallible {
    let interval = node.options.sweep_interval;
    let (mut node_sweep_due, mut cluster_sweep_due) = (Instant::now(), Instant::now());
    loop {
        if let Ok(id) = node.cluster_id().await.inspect_err(|error| warn!("{error}")) {
            if Instant::now() >= node_sweep_due {
                node_sweep_due = Instant::now() + sweep_node(node, &id).await;
            }
            if Instant::now() >= cluster_sweep_due {
                cluster_sweep_due = Instant::now() + sweep_cluster(node, &id).await;
            }
        }
        detach_strays(node).await;
        tokio::select! {
            () = sleep(clock::jittered(interval)) => {}
            () = node.sweep_now.notified() => node_sweep_due = Instant::now(),
        }
    }
}

/// Returns how long to wait before the next.
async fn sweep_node(node: &Arc<Node>, cluster: &ClusterId) -> Duration {
    let options = &node.options;
    if cluster.name.is_none() {
        warn!(
            "there is no sweep, so VMs that a reboot orphans will stay: nothing tells this cluster's VMs \
             from another's. Set CLUSTER_NAME, or let the daemon read the kube-system namespace"
        );
        return Duration::from_secs(365 * 24 * 3600);
    }
    let vms = match node.azure.arm.list_vms(&node.azure.options.resource_group).await {
        Ok(vms) => vms,
        Err(error) => {
            warn!("cannot sweep: {error}");
            return Duration::ZERO;
        }
    };
    let mut wait = clock::jittered(options.sweep_interval.saturating_mul(NODE_SWEEP_INTERVALS));
    // A pod that still runs wants its VM, even if its record is lost.
    let attached = node.relay.list().await.unwrap_or_default();
    let is_wanted = |id: &SandboxId| {
        node.journal.knows(id) || attached.iter().any(|it| it.id == *id && it.in_use)
    };
    let mut orphans = Vec::new();
    for vm in vms {
        let is_ours = |owner: &Owner| {
            owner.cluster == cluster.name
                && owner.cluster_uid == cluster.uid
                && owner.node == options.node_name
        };
        let Some(owner) = vm.owner().filter(is_ours) else {
            continue;
        };
        match age(&vm).filter(|_| !is_wanted(&owner.sandbox)) {
            Some(age) if age >= options.sweep_grace => orphans.push(vm),
            Some(age) => wait = wait.min(options.sweep_grace - age),
            None => {}
        }
    }
    condemn(node, orphans, "node", "its VM is this node's, and unknown to the journal");
    wait
}

/// Returns how long to stay away from the Lease.
async fn sweep_cluster(node: &Arc<Node>, id: &ClusterId) -> Duration {
    let Some((cluster, uid)) = node.cluster.as_ref().zip(id.uid.as_ref()) else {
        return Duration::ZERO;
    };
    let interval = node.options.sweep_interval;
    if !cluster.lead(interval.saturating_mul(LEASE_INTERVALS)).await {
        return Duration::ZERO;
    }
    let (arm, group) = (&node.azure.arm, &node.azure.options.resource_group);
    match find_orphans(arm, group, cluster, uid, node.options.sweep_grace).await {
        Ok(orphans) => condemn(node, orphans, "cluster", "its node and its pod no longer exist"),
        // The fault may be this node's alone, so the Lease must lapse for another to take.
        Err(Error::Azure(error)) => {
            warn!("cannot sweep the cluster: {error}; leaving it to another node for a while");
            return interval.saturating_mul(LEASE_INTERVALS + 2);
        }
        Err(error) => warn!("cannot sweep the cluster: {error}"),
    }
    Duration::ZERO
}

/// The cluster's VMs that are older than `grace` and have neither a node nor a pod any more.
pub async fn find_orphans(
    arm: &Arm,
    group: &ResourceId,
    cluster: &Cluster,
    cluster_uid: &str,
    grace: Duration,
) -> Result<Vec<Vm>, Error> {
    // Azure first: a node that joins between the two lists is then seen, and its VMs are not.
    let suspects: Vec<(Owner, Vm)> = (arm.list_vms(group).await?.into_iter())
        .filter(|vm| age(vm).is_some_and(|age| age >= grace))
        .filter_map(|vm| Some((vm.owner()?, vm)))
        .filter(|(owner, _)| owner.cluster_uid.as_deref() == Some(cluster_uid))
        .collect();
    if suspects.is_empty() {
        return Ok(Vec::new());
    }
    let census =
        cluster.census(&suspects.iter().map(|(owner, _)| owner.node.as_str()).collect()).await?;
    let is_orphan =
        |owner: &Owner| !census.has_node(&owner.node) && !census.has_pod(&owner.pod, &owner.node);
    Ok(suspects.into_iter().filter(|(owner, _)| is_orphan(owner)).map(|(_, vm)| vm).collect())
}

/// Unknown for a VM with no creation time, and of no interest for one that is already going.
fn age(vm: &Vm) -> Option<Duration> {
    let created = vm.created.filter(|_| !vm.is_deleting())?;
    Some(Timestamp::now().duration_since(created).try_into().unwrap_or_default())
}

/// Gives the orphans records, so that their deletion is as sure as any other.
fn condemn(node: &Arc<Node>, orphans: Vec<Vm>, scope: &'static str, why: &str) {
    let mut records = BTreeMap::new();
    for vm in orphans {
        let Some(owner) = vm.owner() else { continue };
        let Owner { sandbox, pod, .. } = owner.clone();
        if node.get(&sandbox).is_none() && !node.journal.knows(&sandbox) {
            warn!(%sandbox, %pod, "sweeping VM {}", vm.id.name());
            metrics().swept_vms.get_or_create(&[("scope", scope)]).inc();
            let record = records.entry(sandbox).or_insert_with(|| Record::new(owner));
            record.vms.push(VmRecord::new(vm.id));
        }
    }
    for record in records.into_values() {
        Sandbox::resume(node, record, why);
    }
}

/// A separate relay keeps what it could not be told to drop.
async fn detach_strays(node: &Node) {
    for status in node.relay.list().await.unwrap_or_default() {
        let is_wanted = match node.get(&status.id) {
            Some(sandbox) => sandbox.status.borrow().ending.is_none(),
            None => node.journal.knows(&status.id),
        };
        // A failure is met again at the next sweep.
        if !is_wanted && !status.in_use && node.relay.detach(&status.id).await.is_ok() {
            // Its VM may have been spared only because it was in use.
            node.sweep_now.notify_one();
        }
    }
}
