//! `vm delete --all`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::fleet::{Fleet, PodVm, owners};
use super::removal::{delete, several};
use super::whose::Us;
use crate::azure::{Stray, vm_id};
use crate::cli::output;
use crate::vms::{self, ClusterId};

pub async fn run(fleet: &Fleet, given: ClusterId, is_confirmed: bool) -> Result<()> {
    let Fleet { arm, group, kubeconfig, .. } = fleet;
    let all = arm.list_vms(group).await?;
    let mut strays = arm.list_strays(group, &all).await?;
    let mut tagged = owners(&all);
    tagged.extend(strays.values().filter_map(|stray| stray.owner.clone()));
    let us = Us::find(given, kubeconfig, &tagged).await?;
    let (ours, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|vm| vm.owner().is_some_and(|owner| us.id.owns(&owner)));
    let ours = Vec::from_iter(ours.into_iter().filter_map(PodVm::new));

    // A name says that a part was a pod VM's, but not whose.
    let is_shared = others.iter().any(|vm| vm.name.starts_with("podvm-"));
    strays.retain(|vm, stray| match &stray.owner {
        Some(owner) => us.id.owns(owner),
        None if is_shared => {
            output::note(&format!("Leaving the parts of {vm}: they may be another cluster's"));
            false
        }
        None => true,
    });
    let other_clusters =
        BTreeSet::from_iter(owners(&others).iter().map(|it| ClusterId::of(it).to_string()));
    for cluster in other_clusters {
        output::note(&format!("Leaving the VMs of {cluster}"));
    }
    let scope = format!("of {} in {}", us.id, group.name());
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
        several(ours.iter().map(|vm| delete(fleet, us.cluster.as_ref(), vm, None))),
        several(strays.into_iter().map(delete_parts))
    );
    vms.and(parts)
}
