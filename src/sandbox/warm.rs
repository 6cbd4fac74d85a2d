//! A start on a warm VM.

use std::time::Duration;

use futures_util::FutureExt;
use tracing::warn;

use super::error::Error;
use super::start::Start;
use crate::pool::{Miss, WarmVm};
use crate::relay::{AttachError, Attachment};
use crate::telemetry::metrics;
use crate::vms::LateFailure;
use crate::{guest, tunnel};

/// It answered a moment ago, so one that needs longer than this is not worth waiting for.
const DIAL_LIMIT: Duration = Duration::from_secs(3);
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
    /// After a dead one, another may do.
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
        let profile = ("profile", self.plan.profile.name().to_owned());
        let mut miss = Miss::Dead;
        for dead in 0..MAX_DEAD {
            let vm = match self.pool.take(&self.plan.pool_request()) {
                None => return Ok(Outcome::Cold(None)),
                Some(Ok(vm)) => vm,
                Some(Err(reason)) => {
                    miss = if dead == 0 { reason } else { miss };
                    break;
                }
            };
            let Handover::Missed(reason) = self.claim(&vm).await? else {
                metrics().warm_hits.get_or_create(&[profile]).inc();
                self.report_ready(&vm.id, &[], "a warm start");
                return Ok(Outcome::Warm(vm.late_failure.boxed()));
            };
            self.vms.give_up(self.id());
            if reason != Miss::Dead {
                miss = reason;
                break;
            }
        }
        metrics().warm_misses.get_or_create(&[profile, ("reason", miss.label().to_owned())]).inc();
        Ok(Outcome::Cold(Some(miss)))
    }

    async fn claim(&self, vm: &WarmVm) -> Result<Handover, Error> {
        let plan = self.plan;
        let Some(network) = guest::setup::network(&plan.network) else {
            return Ok(Handover::Missed(Miss::Network));
        };
        if !self.vms.claim(&vm.record, &vm.id, &plan.order, self.reporter)? {
            return Ok(Handover::Missed(Miss::Dead));
        }
        let attachment = self.attachment(vm.guest.addresses, vm.guest.tls.clone(), DIAL_LIMIT);
        // Every step, under a policy too: one that takes a hook at all takes them all.
        let mut setup = plan.setup.clone();
        setup.steps.insert(0, network);
        let (tunnel, attached) = tokio::join!(
            self.tunnels.open_reserved(&plan.netns, &vm.vni),
            self.relay.attach(Attachment { setup, ..attachment }),
        );
        let (miss, why) = match (tunnel, attached) {
            (Ok(_), Ok(())) => {
                // Only now: an evicted VM's address may be a stranger's.
                self.connect_tunnel(vm.guest.addresses).await?;
                return Ok(Handover::Done);
            }
            (Err(tunnel::Error::NoFreeVni(_)), _) => {
                (Miss::Dead, "another link has its VNI".to_owned())
            }
            (Err(error), _) => return Err(error.into()),
            (_, Err(error @ AttachError::NoAnswer(_))) => (Miss::Dead, error.to_string()),
            (_, Err(error)) => (Miss::Unhealthy, error.to_string()),
        };
        warn!("giving up the warm VM {}: {why}", vm.id.name());
        Ok(Handover::Missed(miss))
    }
}
