//! Deleting VMs while a person waits.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};

use super::fleet::{Fleet, PodVm};
use crate::azure::{Holder, Parts};
use crate::cli::output;
use crate::cluster::Cluster;
use crate::vms::{self, Fate, Review};

const AT_ONCE: usize = 20;

/// Waits until the VM and its parts are gone, and releases its PeerPod, which no sweep could find now.
pub async fn delete(
    fleet: &Fleet,
    cluster: Option<&Cluster>,
    PodVm { vm, owner }: &PodVm,
    review: Option<&dyn Review>,
) -> Result<()> {
    output::note(&format!("Deleting {}", vm.name));
    let fate = vms::delete_by_hand(&fleet.arm, &vm.id, owner, Parts::of(vm, true), review).await?;
    let outcome = match fate {
        Fate::Deleted => "deleted",
        Fate::WasGone => "gone already",
        Fate::LeftAlone => "left alone: its tags or its node have changed meanwhile",
    };
    output::note(&format!("{} is {outcome}", vm.name));
    if let Some(cluster) = cluster.filter(|_| fate != Fate::LeftAlone) {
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
