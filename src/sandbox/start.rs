//! StartVM: get a VM, join it to the pod's network, and wait for its guest to answer.

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout_at};

use super::error::Error;
use super::plan::Plan;
use super::warm::Outcome;
use crate::azure::{self, Addresses, Parts, ResourceId};
use crate::cluster::{Event, Reporter};
use crate::guest::Provision;
use crate::pod::{ClientTls, SandboxId};
use crate::pool::Pool;
use crate::relay::{AttachError, Attachment, Relay};
use crate::telemetry::metrics;
use crate::tunnel::Tunnels;
use crate::vms::{self, Booting, Progress, Vms, Wait};
use crate::{clock, fail_point};

/// A start that takes longer than this is slower than usual.
const FIRST_REPORT: Duration = Duration::from_secs(75);
const NO_ADDRESS: &str = "it got no address: Azure never showed its NIC; see its activity log, and \
                          whether the subnet is full";
/// For when the relay does not say how far it got.
const NO_DIAGNOSIS: &str = "check that the image boots, and that no network security group blocks \
                            FORWARDER_PORT from the node";

/// Resolves if Azure's create operation fails, which it can do after the guest has answered.
pub(super) type LateFailure = BoxFuture<'static, azure::Error>;

pub(super) struct Start<'a> {
    pub vms: &'a Vms,
    pub pool: &'a Pool,
    pub tunnels: &'a Tunnels,
    pub relay: &'a Relay,
    pub reporter: &'a Reporter,
    pub plan: &'a Plan,
    pub agent_socket: PathBuf,
    pub began: Instant,
    /// When the caller will give up.
    pub deadline: Option<Instant>,
    pub progress: Progress,
}

impl Start<'_> {
    /// Ends early with the error that `cancelled` gives, unless a silent guest is the better reason.
    pub async fn run(&self, cancelled: impl Future<Output = Error>) -> Result<LateFailure, Error> {
        // Pinned here, so that the relay is still dialling when it is asked how far it has got.
        let mut attempts = pin!(self.within_deadline());
        let ending = tokio::select! {
            biased;
            ending = cancelled => ending,
            outcome = &mut attempts => return outcome,
            never = self.report_waits() => match never {},
        };
        // Kubelet gives up on a sandbox before the default PROXY_TIMEOUT does.
        let Some((vm, silence)) = self.progress.overdue_vm() else {
            return Err(ending);
        };
        let cause = match self.progress.wait() {
            Wait::Address => NO_ADDRESS.to_owned(),
            _ => self.relay.diagnose(self.id()).await.unwrap_or_else(|| NO_DIAGNOSIS.to_owned()),
        };
        Err(self.never_answered(
            &vm,
            &format!("it had been silent for {silence:.0?} when {ending}: {cause}"),
        ))
    }

    pub(super) fn id(&self) -> &SandboxId {
        &self.plan.order.owner.sandbox
    }

    /// Ending a little early lets the caller learn why, rather than only that it took too long.
    fn before_deadline(&self, margins: u32) -> Option<Instant> {
        let deadline = self.deadline?;
        let margin =
            (deadline.saturating_duration_since(self.began) / 20).min(Duration::from_secs(2));
        Some(deadline - margin * margins)
    }

    async fn within_deadline(&self) -> Result<LateFailure, Error> {
        let Some(deadline) = self.before_deadline(1) else { return self.attempts().await };
        timeout_at(deadline, self.attempts()).await.unwrap_or_else(|_| {
            Err(Error::TimedOut(self.progress.with_history(format!(
                "the caller's deadline came after {:.0?}, while waiting for {}; raise the shim's \
                 remote_hypervisor_timeout if that is too short",
                self.began.elapsed(),
                self.progress.wait(),
            ))))
        })
    }

    /// The short steps are boxed, so that their state is not held for the whole boot.
    async fn attempts(&self) -> Result<LateFailure, Error> {
        let kind = match Box::pin(self.try_warm()).await? {
            Outcome::Warm => return Ok(std::future::pending().boxed()),
            Outcome::Cold(Some(miss)) => format!("a cold start, because {miss}"),
            Outcome::Cold(None) => "a cold start".to_owned(),
        };
        let plan = self.plan;
        let explain = |error: vms::Error| match error {
            vms::Error::Azure(_) => Error::from(error).map(|text| self.progress.with_history(text)),
            _ => error.into(),
        };
        let mut acquisition =
            Box::pin(self.vms.acquire(&plan.order, self.reporter, &self.progress)).await?;
        loop {
            // Each VM gets its own VNI and keys, so that a failed one can reach nothing.
            let vm = acquisition.vm().clone();
            let vni = self.tunnels.claim(&plan.netns).await?;
            let Provision { user_data, tls } = plan.provision(vm.name(), vni)?;
            let requested = Box::pin(acquisition.request(&user_data)).await.map_err(explain)?;
            drop(user_data);
            let Some(Booting { parts, mut failure }) = requested else { continue };

            // The guest says when it is ready. Azure's operation ends later, and is followed only to
            // learn of a failure.
            let accepted = Instant::now();
            let error = tokio::select! {
                biased;
                addressed = self.reach(&vm, &parts, tls) => {
                    let addressed = addressed?;
                    acquisition.finish()?;
                    let phases = [
                        ("request", accepted - self.began),
                        ("address", addressed - accepted),
                        ("guest", addressed.elapsed()),
                    ];
                    self.report_ready(&vm, &phases, &kind);
                    return Ok(failure);
                }
                error = &mut failure => error,
            };
            self.tunnels.release(&plan.netns, &plan.network.interface).await?;
            Box::pin(acquisition.replace(error)).await.map_err(explain)?;
        }
    }

    /// Builds the tunnel and waits for the guest to answer. Returns when the address became known.
    async fn reach(
        &self,
        vm: &ResourceId,
        parts: &Parts,
        tls: Option<ClientTls>,
    ) -> Result<Instant, Error> {
        let plan = self.plan;
        let deadline = Instant::now() + plan.profile.options.proxy_timeout;
        let deadline = self.before_deadline(2).map_or(deadline, |callers| callers.min(deadline));
        let addresses = Box::pin(plan.order.azure.arm.wait_for_addresses(vm, parts));
        let Ok(addresses) = timeout_at(deadline, addresses).await else {
            return Err(self.never_answered(vm, NO_ADDRESS));
        };
        let (addresses, addressed) = (addresses?, Instant::now());

        fail_point::reach("starting", &plan.order.owner.pod.name);
        self.progress.wait_for(Wait::Guest);
        self.connect_tunnel(addresses).await?;
        let dial_timeout = deadline.saturating_duration_since(Instant::now());
        let attachment = self.attachment(addresses, tls, dial_timeout);
        match self.relay.attach(attachment).await {
            Ok(()) => Ok(addressed),
            Err(AttachError::NoAnswer(why)) => Err(self.never_answered(vm, &why)),
            Err(error @ AttachError::Failed(_)) => Err(Error::Internal(error.to_string())),
            Err(error @ AttachError::Relay(_)) => Err(Error::Unavailable(error.to_string())),
        }
    }

    pub(super) async fn connect_tunnel(&self, vm: Addresses) -> Result<(), Error> {
        let Plan { netns, network, .. } = self.plan;
        let remote = vm.seen_from(network.node_address.addr());
        Ok(self.tunnels.connect(netns, &network.interface, remote).await?)
    }

    pub(super) fn attachment(
        &self,
        vm: Addresses,
        tls: Option<ClientTls>,
        dial_timeout: Duration,
    ) -> Attachment {
        let plan = self.plan;
        let (forwarder, alternative) =
            vm.forwarder(plan.network.node_address.addr(), plan.profile.options.forwarder_port);
        Attachment {
            id: self.id().clone(),
            pod: plan.order.owner.pod.clone(),
            agent_socket: self.agent_socket.clone(),
            forwarder,
            alternative,
            tls,
            volumes: plan.volumes.clone(),
            dial_timeout,
            claim: None,
        }
    }

    /// Gives the VM up so that the evidence is saved before it goes.
    fn never_answered(&self, vm: &ResourceId, why: &str) -> Error {
        let name = vm.name();
        let mut text = format!("VM {name} never answered: {why}");
        let keep = self.vms.give_up_silent(&self.plan.order);
        if !keep.is_zero() {
            text += &format!("; it is kept for {keep:?}: see `peerpod-azure vm console {name}`");
        }
        Error::TimedOut(text)
    }

    /// Tells the pod's owner what a slow start is waiting for.
    async fn report_waits(&self) -> Infallible {
        loop {
            // Each pause is as long as the wait so far, so that a start has few of these events.
            sleep(self.began.elapsed().max(clock::scaled(FIRST_REPORT))).await;
            let (wait, waited) = (self.progress.wait(), self.began.elapsed());
            let mut text = format!("still waiting for {wait} after {waited:.0?}");
            if self.progress.overdue_vm().is_some()
                && let Some(diagnosis) = self.relay.diagnose(self.id()).await
            {
                text += &format!(": {diagnosis}");
            }
            self.reporter.report(Event::Waiting, &text);
        }
    }

    /// `phases` add up to the whole start, and `kind` says whether it was warm.
    pub(super) fn report_ready(&self, vm: &ResourceId, phases: &[(&str, Duration)], kind: &str) {
        let (profile, total) = (self.plan.profile.name(), self.began.elapsed());
        for (phase, took) in phases.iter().chain([&("total", total)]) {
            let labels = [("phase", (*phase).to_owned()), ("profile", profile.to_owned())];
            metrics().start_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        }
        let phases =
            Vec::from_iter(phases.iter().map(|(phase, took)| format!("{phase} {took:.1?}")));
        let phases =
            if phases.is_empty() { String::new() } else { format!(" ({})", phases.join(", ")) };
        let (vm, image) = (vm.name(), &self.plan.order.image);
        let text = format!(
            "VM {vm} is ready after {total:.1?}{phases}, with the profile {profile} and the image \
             {image}: {kind}"
        );
        self.reporter.report(Event::Ready, &text);
    }
}
