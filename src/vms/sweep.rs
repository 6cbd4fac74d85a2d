//! The node's sweep: finds, by their tags, this node's VMs that the journal has lost.
//!
//! It cleans up after a reboot and after a damaged record. It needs only a login and a resource
//! group, so it runs even when the preflight fails.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, warn};

use super::Options;
use super::ages::Ages;
use super::cluster_sweep::ClusterSweep;
use super::entry::Origin;
use super::identity::Identity;
use super::ledger::Ledger;
use super::list_cost::ListCost;
use super::ownership::{
    ClusterId, Evidence, Keep, Review, Scope, Usage, may_delete, may_still_delete,
};
use crate::azure::{Azure, Holder, Owner, Vm};
use crate::cluster::Cluster;
use crate::journal::{Journal, Status, SweepNote};
use crate::pod::SandboxId;
use crate::relay::{self, Relay};
use crate::tunnel::{Netns, Tunnels};
use crate::{clock, fail_point};

/// Lists are scarce and every node makes them, so an untroubled node sweeps once in so many intervals.
const QUIET_INTERVALS: u32 = 15;
/// How long a new VM may be missing from Azure's lists.
const LIST_LAG: Duration = Duration::from_secs(60);
const MAX_STOPPED: usize = 1024;
const TUNNEL_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Sweep {
    pub options: Arc<Options>,
    pub azure: Azure,
    pub cluster: Option<Cluster>,
    pub identity: Arc<Identity>,
    pub ledger: Arc<Ledger>,
    pub journal: Arc<Journal>,
    pub relay: Relay,
    pub tunnels: Tunnels,
    pub requests: Requests,
}

/// What others ask of the sweep, and learn from it.
#[derive(Default)]
pub(super) struct Requests {
    wake: Notify,
    /// Sandboxes with no record for which StopVM has come, and when.
    stopped: Mutex<HashMap<SandboxId, Instant>>,
    latest: watch::Sender<Option<Round>>,
}

#[derive(Clone, Copy)]
struct Round {
    began: Instant,
    /// It left a VM that is ours and may be unwanted, for being too young or for want of an answer.
    has_suspects: bool,
}

impl Requests {
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Has the sandbox's VMs deleted however young they are. Returns after one look for them.
    pub async fn stop(&self, id: &SandboxId) {
        let now = Instant::now();
        if self.stopped.lock().len() < MAX_STOPPED {
            self.stopped.lock().insert(id.clone(), now);
        }
        self.wake();
        let _ =
            self.latest.subscribe().wait_for(|it| it.is_some_and(|round| round.began >= now)).await;
    }

    /// Waits for the first round, and says whether a later one may have something to delete.
    pub async fn has_suspects(&self) -> bool {
        let _ = self.latest.subscribe().wait_for(Option::is_some).await;
        self.latest.borrow().is_some_and(|round| round.has_suspects)
    }
}

impl Sweep {
    pub async fn run(&self) -> Infallible {
        let interval = self.options.sweep_interval;
        let (mut ages, mut cost, mut has_warned) = (Ages::default(), ListCost::default(), false);
        // Or a rollout would have every node of a large cluster list every VM.
        if let Some(note) = self.journal.sweep_note().filter(|_| self.journal.damaged().is_empty())
        {
            // The clock may have been set back, so the note's time can only shorten the wait.
            let cost = ListCost { pages: note.pages, nodes: note.nodes };
            let wait = note.wait.min(self.quiet_wait(cost));
            self.requests
                .latest
                .send_replace(Some(Round { began: Instant::now(), has_suspects: false }));
            self.wait(wait).await;
        }
        loop {
            fail_point::reach("sweep", &self.options.node_name);
            let began = Instant::now();
            self.journal.put_off_sweep(None);
            let outcome = match self.identity.get().await {
                Ok(us) if us.name.is_none() && self.requests.stopped.lock().is_empty() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(
                            "there is no sweep, so VMs that a reboot orphans will stay: nothing tells this \
                             cluster's VMs from another's. Set CLUSTER_NAME, or let the daemon read the \
                             kube-system namespace"
                        );
                    }
                    Ok(None)
                }
                Ok(us) => self.round(&us, &mut ages, &mut cost).await,
                Err(error) => Err(error.into()),
            };
            let has_suspects = matches!(outcome, Ok(Some(_)));
            self.requests.latest.send_replace(Some(Round { began, has_suspects }));

            let quiet = self.quiet_wait(cost);
            if matches!(outcome, Ok(None)) && cost.is_high() {
                self.journal.put_off_sweep(Some(SweepNote {
                    wait: quiet,
                    pages: cost.pages,
                    nodes: cost.nodes,
                }));
            }
            let interval = interval.max(cost.least_wait());
            let mut wait = match outcome {
                Ok(look_again_in) => look_again_in.map_or(quiet, |wait| wait.min(quiet)),
                Err(error) => {
                    warn!("cannot sweep: {error}");
                    clock::jittered(interval)
                }
            };
            // Nothing announces the end of a damaged record's pod.
            if !self.journal.damaged().is_empty() {
                wait = wait.min(interval);
            }
            if !self.requests.stopped.lock().is_empty() {
                wait = wait.min(clock::scaled(LIST_LAG));
            }
            self.wait(wait).await;
        }
    }

    fn quiet_wait(&self, cost: ListCost) -> Duration {
        let usual = self.options.sweep_interval.saturating_mul(QUIET_INTERVALS);
        clock::jittered(usual.max(cost.least_quiet_wait()))
    }

    async fn wait(&self, wait: Duration) {
        tokio::select! {
            () = sleep(wait) => {}
            () = self.requests.wake.notified() => {}
        }
    }

    /// If it leaves a suspect, it returns how soon to look again.
    async fn round(
        &self,
        us: &ClusterId,
        ages: &mut Ages,
        cost: &mut ListCost,
    ) -> anyhow::Result<Option<Duration>> {
        let began = Instant::now();
        let group = &self.azure.options.resource_group;
        let (vms, pages) = self.azure.arm.list_vms_with_cost(group).await?;
        *cost = ListCost::of(&vms, pages);
        ages.update(&vms);
        let attached = self.relay.list().await;
        let scope = Scope::Node(&self.options.node_name);

        let (mut orphans, mut waits, mut spared) = (Vec::new(), Vec::new(), Vec::new());
        for vm in &vms {
            let Some(owner) = vm.owner() else { continue };
            let judge = |usage| {
                let evidence = Evidence {
                    owner: Some(&owner),
                    age: ages.of(vm),
                    is_deleting: vm.is_deleting(),
                    usage,
                };
                may_delete(us, scope, self.options.sweep_grace, evidence)
            };
            // Evidence is gathered only for VMs that some evidence could get deleted.
            if judge(Usage::Stopped).is_err() {
                continue;
            }
            let usage = self.usage(&owner, vm, &attached).await;
            match judge(usage) {
                Ok(()) => {
                    orphans.push((vm, owner, usage));
                    continue;
                }
                Err(Keep::TooYoung(wait)) => waits.push(wait),
                Err(Keep::UsageUnknown) => waits.push(self.options.sweep_interval),
                Err(_) => {}
            }
            spared.push(owner.sandbox);
        }

        for id in self.journal.damaged() {
            if self.requests.stopped.lock().contains_key(&id)
                || relay_usage(&id, &attached) == Usage::Unused && !spared.contains(&id)
            {
                self.journal.discard(&id).unwrap_or_else(|error| error!("{error}"));
            }
        }
        for (vm, owner, usage) in orphans {
            let origin = if usage == Usage::Stopped { Origin::Stopped } else { Origin::Swept };
            if origin == Origin::Stopped {
                self.remove_tunnel(vm).await;
            }
            self.ledger.delete_orphan(vm, owner, scope, origin);
        }
        self.requests.stopped.lock().retain(|_, at| began < *at + clock::scaled(LIST_LAG));
        Ok(waits.into_iter().min())
    }

    async fn usage(&self, owner: &Owner, vm: &Vm, attached: &Attached) -> Usage {
        let id = &owner.sandbox;
        let is_stopped = self.requests.stopped.lock().contains_key(id);
        match (self.journal.status(id), relay_usage(id, attached)) {
            (Status::Open | Status::Unreadable, _) => Usage::InUse,
            // A pod may have claimed it, under an id that the tags do not have yet.
            _ if owner.holder == Holder::Pool && self.ledger.has(|it| it.key.id == vm.id) => {
                Usage::InUse
            }
            _ if owner.holder == Holder::Pool => self.usage_of_warm(vm).await,
            _ if is_stopped => Usage::Stopped,
            // The record would have named the pod's namespace. The tunnel to the VM is in it.
            (Status::Damaged, Usage::Unused) => match self.find_tunnel(vm).await {
                Ok(Some(_)) => Usage::InUse,
                Ok(None) => Usage::Unused,
                Err(error) => {
                    warn!("cannot tell whether a pod uses VM {}: {error}", vm.id.name());
                    Usage::Unknown
                }
            },
            // A pod that still runs wants its VM, even if its record is lost.
            (Status::Damaged | Status::Absent, usage) => usage,
        }
    }

    /// Its pod's record may be lost. That pod's end is not announced, so the sweep must come back.
    async fn usage_of_warm(&self, vm: &Vm) -> Usage {
        match self.find_tunnel(vm).await {
            Ok(None) => Usage::Unused,
            Ok(Some(_)) | Err(_) => Usage::Unknown,
        }
    }

    async fn find_tunnel(&self, vm: &Vm) -> anyhow::Result<Option<Netns>> {
        let Some(nic) = &vm.nic else { return Ok(None) };
        let Some(found) = self.azure.arm.addresses(nic).await? else { return Ok(None) };
        let addresses: Vec<_> = found.public.into_iter().chain([found.private]).collect();
        Ok(self.tunnels.find(&addresses).await?)
    }

    /// It is best effort, and must not hold up the deletion.
    async fn remove_tunnel(&self, vm: &Vm) {
        let remove = async {
            if let Some(netns) = self.find_tunnel(vm).await? {
                let network = self.tunnels.inspect(&netns.path).await?.network;
                self.tunnels.release(&netns, &network.interface).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = timeout(clock::limit(TUNNEL_LIMIT), remove)
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            warn!(
                "cannot remove the tunnel to VM {}: {error}; it will go with the pod",
                vm.id.name()
            );
        }
    }
}

#[async_trait::async_trait]
impl Review for Sweep {
    async fn verdict(&self, vm: &Vm) -> Result<(), Keep> {
        let owner = vm.owner().ok_or(Keep::NotAPodVm)?;
        let us = self.identity.get().await.map_err(|_| Keep::UsageUnknown)?;
        if owner.node != self.options.node_name {
            let (cluster, uid) = self.cluster.as_ref().zip(us.uid).ok_or(Keep::NotProvablyOurs)?;
            return ClusterSweep { cluster, uid, grace: self.options.sweep_grace }
                .verdict(vm)
                .await;
        }
        // The journal has nothing to add: its record for this VM is the sweep's own.
        let usage = match owner.holder {
            Holder::Pool => self.usage_of_warm(vm).await,
            _ => relay_usage(&owner.sandbox, &self.relay.list().await),
        };
        may_still_delete(&us, Scope::Node(&self.options.node_name), &owner, usage)
    }
}

type Attached = Result<Vec<relay::Status>, relay::Error>;

fn relay_usage(id: &SandboxId, attached: &Attached) -> Usage {
    match attached {
        Ok(all) if all.iter().any(|status| status.id == *id && status.in_use) => Usage::InUse,
        Ok(_) => Usage::Unused,
        Err(_) => Usage::Unknown,
    }
}
