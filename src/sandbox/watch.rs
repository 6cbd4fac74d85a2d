//! A running sandbox: what is done beside its pod, and what ends it.

use std::convert::Infallible;
use std::time::Duration;

use tracing::{info, warn};

use super::error::Error;
use super::handle::Sandbox;
use super::record::Tunnel;
use super::setup;
use crate::cluster::{Event, Reporter};
use crate::relay::{End, Relay};
use crate::telemetry::metrics;
use crate::vms::{LateFailure, Vms};
use crate::{clock, tunnel};

/// A claimed VM is retagged after its pod has started, so that the two do not compete.
const RETAG_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Watch<'a> {
    pub sandbox: &'a Sandbox,
    pub tunnel: Option<&'a Tunnel>,
    pub tunnels: &'a tunnel::Tunnels,
    pub vms: &'a Vms,
    pub setup: setup::Outcome<'a>,
    pub relay: &'a Relay,
    pub reporter: &'a Reporter,
}

impl Watch<'_> {
    /// Waits for the sandbox to end, by itself or as `unwanted` says, and returns why it has.
    pub async fn run(&self, unwanted: impl Future<Output = Error>, failure: LateFailure) -> Error {
        let Self { sandbox, relay, .. } = *self;
        let end = tokio::select! {
            biased;
            ending = unwanted => Err(ending),
            end = relay.ended(&sandbox.id) => Ok(end),
            never = self.follow_up(failure) => match never {},
        };
        if let Some(error) = Box::pin(self.setup.failure(self.reporter)).await {
            return error;
        }
        let why = match end {
            Err(ending) => return ending,
            Ok(End::ShimLeft) => {
                return Error::Cancelled("the shim closed its agent connection".to_owned());
            }
            Ok(End::GuestLost(why)) => format!("the pod's VM is lost: {why}"),
            Ok(End::Unknown) => {
                "the process that relayed the pod's agent connection has exited".to_owned()
            }
        };
        metrics().lost_sandboxes.inc();
        self.reporter.report(Event::Lost, &why);
        Error::Unavailable(why)
    }

    /// It runs beside the pod, so that a healthy start waits for none of it.
    async fn follow_up(&self, failure: LateFailure) -> Infallible {
        let report_failure = async {
            let error = failure.await;
            metrics().azure_failures.get_or_create(&[("code", error.verdict().code)]).inc();
            let warning = format!("the pod runs, but Azure counts its VM as failed: {error}");
            self.reporter.report(Event::Warning, &warning);
        };
        let is_warm = self.setup.pooled_by.is_some();
        let check_tunnel = async {
            if is_warm {
                // Only its set-up gives a warm VM the pod's network.
                Box::pin(self.setup.done()).await;
            }
            Box::pin(self.check_tunnel()).await;
        };
        let update = async {
            if is_warm {
                clock::sleep(RETAG_DELAY).await;
            }
            Box::pin(self.vms.update(&self.sandbox.id, self.reporter)).await;
        };
        tokio::join!(Box::pin(self.forward_ports()), report_failure, check_tunnel, update);
        std::future::pending().await
    }

    async fn forward_ports(&self) {
        let Some(Tunnel { netns, interface }) = self.tunnel else { return };
        match self.tunnels.forward_ports(netns, interface).await {
            Ok(()) | Err(tunnel::Error::Gone(_)) => {}
            Err(error) => {
                let warning = format!("kubectl port-forward will not reach the pod: {error}");
                self.reporter.report(Event::Warning, &warning);
            }
        }
    }

    async fn check_tunnel(&self) {
        let Some(Tunnel { netns, interface }) = self.tunnel else { return };
        match tunnel::check(netns, interface).await {
            Ok(None) => info!("the tunnel carries packets both ways"),
            Err(tunnel::Error::Gone(_)) => {}
            Ok(Some(dead)) => self.reporter.report(Event::Warning, &dead.to_string()),
            Err(error) => warn!("cannot check the tunnel: {error}"),
        }
    }
}
