//! The sweep for the VMs of nodes that are deleted, dead or without a daemon. One daemon, elected by a Lease, runs it.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::Options;
use super::ages::Ages;
use super::entry::Origin;
use super::identity::Identity;
use super::ledger::Ledger;
use super::list_cost::ListCost;
use super::ownership::{
    ClusterId, Evidence, Keep, Review, Scope, Usage, may_delete, may_still_delete,
};
use crate::azure::{self, Azure, Holder, Owner, Vm};
use crate::clock;
use crate::cluster::{self, Census, Cluster};

const LEASE_INTERVALS: u32 = 3;
/// The nodes' reports are read once in so many rounds, and when a node's last VM has gone.
const TIDY_EVERY: u32 = 5;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Azure(#[from] azure::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

pub(super) async fn run(
    options: &Options,
    azure: &Azure,
    cluster: &Cluster,
    identity: &Identity,
    ledger: &Ledger,
) -> Infallible {
    let (mut ages, mut cost) = (Ages::default(), ListCost::default());
    let (mut round, mut with_vms) = (0, HashSet::new());
    loop {
        let pace = |cost: ListCost| options.sweep_interval.max(cost.least_wait());
        let interval = pace(cost);
        // The node's sweep reports a failure to get the UID.
        if let Ok(ClusterId { uid: Some(uid), .. }) = identity.get().await
            && cluster.lead(interval.saturating_mul(LEASE_INTERVALS)).await
        {
            let orphans = async {
                let (vms, pages) =
                    azure.arm.list_vms_with_cost(&azure.options.resource_group).await?;
                cost = ListCost::of(&vms, pages);
                let ours = vms.iter().filter_map(Vm::owner).filter(|it| may_be_of(it, &uid));
                let before = std::mem::replace(&mut with_vms, ours.map(|it| it.node).collect());
                if round == 0 || !before.is_subset(&with_vms) {
                    cluster.close_abandoned_nodes(&with_vms, options.sweep_grace).await;
                }
                let sweep = ClusterSweep { cluster, uid, grace: options.sweep_grace };
                Ok(sweep.find(vms, &mut ages).await?)
            };
            match orphans.await {
                Ok(orphans) => {
                    for (vm, owner) in orphans {
                        ledger.delete_orphan(&vm, owner, Scope::Cluster, Origin::Swept);
                    }
                }
                // The fault may be this node's alone, so the Lease must lapse for another to take.
                Err(Error::Azure(error)) => {
                    warn!(
                        "cannot sweep the cluster: {error}; leaving it to another node for a while"
                    );
                    sleep(interval.saturating_mul(LEASE_INTERVALS + 1)).await;
                }
                Err(error) => warn!("cannot sweep the cluster: {error}"),
            }
            // The Lease must outlast the longer wait, or the next node would list at once.
            if pace(cost) > interval {
                cluster.lead(pace(cost).saturating_mul(LEASE_INTERVALS)).await;
            }
        }
        sleep(clock::jittered(pace(cost))).await;
        round = (round + 1) % TIDY_EVERY;
    }
}

/// Judges the VMs of any node of one cluster.
pub struct ClusterSweep<'a> {
    pub cluster: &'a Cluster,
    pub uid: String,
    pub grace: Duration,
}

impl ClusterSweep<'_> {
    /// Those of `vms` that are older than the grace, and have neither a working node nor a pod.
    pub async fn orphans(&self, vms: Vec<Vm>) -> Result<Vec<(Vm, Owner)>, cluster::Error> {
        self.find(vms, &mut Ages::default()).await
    }

    /// `vms` is listed first: a node that joins between the two lists is then seen, and its VMs are not.
    async fn find(
        &self,
        vms: Vec<Vm>,
        ages: &mut Ages,
    ) -> Result<Vec<(Vm, Owner)>, cluster::Error> {
        ages.update(&vms);
        let us = self.us();
        let is_deletable = |vm: &Vm, owner: &Owner, usage| {
            let (age, is_deleting) = (ages.of(vm), vm.is_deleting());
            let vm = Evidence { owner: Some(owner), age, is_deleting, usage };
            may_delete(&us, Scope::Cluster, self.grace, vm).is_ok()
        };

        let tagged = vms.into_iter().filter_map(|vm| vm.owner().map(|owner| (vm, owner)));
        let mut suspects: Vec<_> =
            tagged.filter(|(vm, owner)| is_deletable(vm, owner, Usage::Unused)).collect();
        if suspects.is_empty() {
            return Ok(suspects);
        }
        let nodes = suspects.iter().map(|(_, owner)| owner.node.as_str()).collect();
        let census = self.cluster.census(&nodes, self.grace).await?;
        suspects.retain(|(vm, owner)| is_deletable(vm, owner, usage(&census, owner)));
        Ok(suspects)
    }

    fn us(&self) -> ClusterId {
        ClusterId { name: None, uid: Some(self.uid.clone()) }
    }
}

#[async_trait::async_trait]
impl Review for ClusterSweep<'_> {
    async fn verdict(&self, vm: &Vm) -> Result<(), Keep> {
        let owner = vm.owner().ok_or(Keep::NotAPodVm)?;
        let census = self.cluster.census(&[owner.node.as_str()].into(), self.grace).await;
        let usage = census.map_or(Usage::Unknown, |census| usage(&census, &owner));
        may_still_delete(&self.us(), Scope::Cluster, &owner, usage)
    }
}

fn may_be_of(owner: &Owner, uid: &str) -> bool {
    owner.cluster_uid.as_ref().is_none_or(|theirs| theirs == uid)
}

fn usage(census: &Census, Owner { holder, node, .. }: &Owner) -> Usage {
    let is_in_use = match holder {
        // Any of the node's peer pods may run on it, even one that an earlier VM is tagged for.
        Holder::Pool => census.has_peer_pod(node),
        Holder::Pod(_) | Holder::Selftest => census.has_pod(holder.name(), node),
    };
    if is_in_use { Usage::InUse } else { Usage::Unused }
}
