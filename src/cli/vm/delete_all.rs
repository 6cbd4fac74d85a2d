//! `vm delete --all`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::delete::{Us, delete, several};
use super::{Fleet, PodVm};
use crate::azure::{Stray, Vm, vm_id};
use crate::cli::output;
use crate::vms;

pub async fn run(fleet: &Fleet, is_confirmed: bool) -> Result<()> {
    let Fleet { arm, group, .. } = fleet;
    let all = arm.list_vms(group).await?;
    let has_uid = |vm: &Vm| vm.owner().is_some_and(|owner| owner.cluster_uid.is_some());
    let us = Us::find(fleet, all.iter().any(has_uid)).await?;
    let mut strays = arm.list_strays(group, &all).await?;
    let (ours, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|vm| vm.owner().is_some_and(|owner| us.check(&owner).is_ok()));
    let ours = Vec::from_iter(ours.into_iter().filter_map(PodVm::new));

    // A name says that a part was a pod VM's, but not whose.
    let is_shared = others.iter().any(|vm| vm.name.starts_with("podvm-"));
    strays.retain(|vm, stray| match &stray.owner {
        Some(owner) => us.check(owner).is_ok(),
        None if is_shared => {
            output::note(&format!("Leaving the parts of {vm}: they may be another cluster's"));
            false
        }
        None => true,
    });
    let other_clusters = BTreeSet::from_iter(others.iter().filter_map(|vm| vm.owner()?.cluster));
    for cluster in other_clusters {
        output::note(&format!("Leaving the VMs of another cluster, which is named {cluster:?}"));
    }
    let scope = format!("of the cluster {} in {}", us.name, group.name());
    if ours.is_empty() && strays.is_empty() {
        output::note(&format!("There are no pod VMs {scope}."));
        return Ok(());
    }
    if !is_confirmed {
        for name in ours.iter().map(|it| &it.vm.name).chain(strays.keys()) {
            output::note(name);
        }
        let (vms, gone) = (ours.len(), strays.len());
        let question =
            format!("Delete these {vms} VMs {scope}, and the parts of {gone} that are gone?");
        output::confirm(&question, "nothing was deleted")?;
    }

    let delete_parts = async |(vm, stray): (String, Stray)| {
        output::note(&format!("Deleting the parts of {vm}"));
        Ok(vms::delete_strays(arm, &vm_id(group, &vm)?, stray.parts).await?)
    };
    let (vms, parts) = tokio::join!(
        several(ours.iter().map(|vm| delete(fleet, us.cluster.as_ref(), vm))),
        several(strays.into_iter().map(delete_parts))
    );
    vms.and(parts)
}
