//! A start on a warm VM.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tracing::{info, warn};

use super::error::Error;
use super::start::Start;
use crate::pod::Setup;
use crate::pool::{Attempt, Miss, WarmVm};
use crate::relay::{AttachError, Attachment};
use crate::telemetry::metrics;
use crate::vms::LateFailure;
use crate::{clock, guest, tunnel};

/// A guest that has not answered by then is tried for a sign of life, which it has a second to give.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);
const SIGN_OF_LIFE_LIMIT: Duration = Duration::from_secs(1);
/// For a guest that is alive. A busy node can take seconds over a handshake.
const DIAL_LIMIT: Duration = Duration::from_secs(15);
/// When that many are dead, so are the rest, as after a Spot eviction.
const MAX_DEAD: usize = 3;

enum Outcome {
    Warm(LateFailure),
    /// With the reason, if the profile has a pool.
    Cold(Option<Miss>),
}

/// Whether the pod gets a VM that it has taken from the pool.
enum Handover {
    Done,
    /// Nothing listens at its address, or its VNI is taken. Another may do.
    Dead,
    Missed(Miss),
}

impl Start<'_> {
    pub(super) async fn warm_or_cold(&self) -> Result<LateFailure, Error> {
        // Boxed, so that its state is not held for the whole of a boot.
        let kind = match Box::pin(self.try_warm()).await? {
            Outcome::Warm(late_failure) => return Ok(late_failure),
            Outcome::Cold(Some(miss)) => format!("a cold start, because {miss}"),
            Outcome::Cold(None) => "a cold start".to_owned(),
        };
        self.cold(&kind).await
    }

    async fn try_warm(&self) -> Result<Outcome, Error> {
        let (pod, profile) =
            (self.plan.pool_request(), ("profile", self.plan.profile.name().to_owned()));
        let count_miss = |reason: &str| {
            let labels = [profile.clone(), ("reason", reason.to_owned())];
            metrics().warm_misses.get_or_create(&labels).inc();
        };
        let mut miss = Miss::Dead;
        for attempt in [Attempt::First].into_iter().chain([Attempt::Again; MAX_DEAD - 1]) {
            let taken = match self.pool.take(&pod, attempt) {
                None => return Ok(Outcome::Cold(None)),
                Some(Ok(taken)) => taken,
                Some(Err(reason)) => {
                    miss = if attempt == Attempt::First { reason } else { miss };
                    break;
                }
            };
            let was_ready = taken.is_ready();
            let vm = match taken.ready_for(&pod).await {
                Ok(vm) => vm,
                Err(reason) => {
                    miss = reason;
                    break;
                }
            };
            match Box::pin(self.claim(&vm)).await? {
                Handover::Done if was_ready => {
                    metrics().warm_hits.get_or_create(std::array::from_ref(&profile)).inc();
                    self.report_ready(&vm.id, &[], "a warm start");
                }
                Handover::Done => {
                    count_miss("booting");
                    self.report_ready(&vm.id, &[], "a start on a VM that the pool was booting");
                }
                Handover::Dead => {
                    self.vms.give_up(self.id());
                    continue;
                }
                Handover::Missed(reason) => {
                    self.vms.give_up(self.id());
                    miss = reason;
                    break;
                }
            }
            return Ok(Outcome::Warm(vm.late_failure.boxed()));
        }
        count_miss(miss.label());
        Ok(Outcome::Cold(Some(miss)))
    }

    async fn claim(&self, vm: &WarmVm) -> Result<Handover, Error> {
        let plan = self.plan;
        let Some(network) = guest::setup::network(&plan.network) else {
            return Ok(Handover::Missed(Miss::Network));
        };
        if !self.vms.claim(&vm.record, &vm.id, &plan.order, self.reporter)? {
            return Ok(Handover::Dead);
        }
        let attachment =
            self.attachment(vm.guest.addresses, vm.guest.tls.clone(), clock::limit(DIAL_LIMIT));
        // Every step, under a policy too: one that takes a hook at all takes them all.
        let confines_execs = attachment.setup.confines_execs;
        let mut setup = Setup { confines_execs, ..plan.setup.clone() };
        setup.steps.insert(0, network);
        setup
            .steps
            .extend((!plan.profile.options.warm_images.is_empty()).then(guest::setup::images));
        let attach = async {
            tokio::select! {
                biased;
                attached = self.relay.attach(Attachment { setup, ..attachment }) => Some(attached),
                () = until_dead(vm) => None,
            }
        };
        let (tunnel, attached) =
            tokio::join!(self.tunnels.open_reserved(&plan.netns, &vm.vni), attach);
        let (handover, why) = match (tunnel, attached) {
            (Ok(_), Some(Ok(()))) => {
                // Only now: an evicted VM's address may be a stranger's.
                self.connect_tunnel(vm.guest.addresses).await?;
                return Ok(Handover::Done);
            }
            (Err(tunnel::Error::NoFreeVni(_)), _) => {
                (Handover::Dead, "another link has its VNI".to_owned())
            }
            (Err(error), _) => return Err(error.into()),
            (_, None) => (Handover::Dead, "its forwarder's port takes no connection".to_owned()),
            (_, Some(Err(error @ AttachError::NoAnswer(_)))) => {
                (Handover::Missed(Miss::Dead), error.to_string())
            }
            (_, Some(Err(error))) => (Handover::Missed(Miss::Unhealthy), error.to_string()),
        };
        warn!("giving up the warm VM {}: {why}", vm.id.name());
        Ok(handover)
    }
}

/// Never returns for a guest that is only slow.
async fn until_dead(vm: &WarmVm) {
    sleep(SUSPECT_AFTER).await;
    if vm.guest.listens_within(SIGN_OF_LIFE_LIMIT).await {
        info!("the warm VM {} is alive, but slow to answer", vm.id.name());
        std::future::pending().await
    }
}
