//! StartVM: get a VM, join it to the pod's network, and wait for its guest to answer.

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::error::Error;
use super::plan::Plan;
use crate::azure::{Addresses, Parts, Placement, ResourceId};
use crate::cluster::{Event, Reporter};
use crate::guest::Provision;
use crate::guest::setup::disks;
use crate::pod::{ClientTls, SandboxId, StepName};
use crate::pool::Pool;
use crate::relay::{AttachError, Attachment, Relay};
use crate::secret::Secret;
use crate::telemetry::metrics;
use crate::tunnel::Tunnels;
use crate::vms::{
    self, Answer, BootError, Booted, LateFailure, NO_ADDRESS, Progress, Updated, Vms, Wait,
};
use crate::{clock, fail_point};

/// A start that takes longer than this is slower than usual.
const FIRST_REPORT: Duration = Duration::from_secs(75);
/// For when the relay does not say how far it got.
const NO_DIAGNOSIS: &str = "check that the image boots, and that no network security group blocks \
                            FORWARDER_PORT from the node";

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
    pub async fn run(
        &self,
        attempts: impl Future<Output = Result<LateFailure, Error>>,
        cancelled: impl Future<Output = Error>,
    ) -> Result<LateFailure, Error> {
        // Pinned here, so that the relay is still dialling when it is asked how far it has got.
        let mut attempts = pin!(self.within_deadline(attempts));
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
        let why = format!("it had been silent for {silence:.0?} when {ending}: {cause}");
        let silent = self.vms.supply().give_up_silent(&self.plan.order, self, &vm, why);
        Err(Error::TimedOut(silent.to_string()))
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

    async fn within_deadline(
        &self,
        attempts: impl Future<Output = Result<LateFailure, Error>>,
    ) -> Result<LateFailure, Error> {
        let Some(deadline) = self.before_deadline(1) else { return attempts.await };
        timeout_at(deadline, attempts).await.unwrap_or_else(|_| {
            Err(Error::TimedOut(self.progress.with_history(format!(
                "the caller's deadline came after {:.0?}, while waiting for {}; raise the shim's \
                 remote_hypervisor_timeout if that is too short",
                self.began.elapsed(),
                self.progress.wait(),
            ))))
        })
    }

    /// `kind` says why it is not a warm one.
    pub(super) async fn cold(&self, kind: &str) -> Result<LateFailure, Error> {
        let booted = self.vms.supply().boot(&self.plan.order, self, self.reporter, &self.progress);
        let Booted { id, late_failure, accepted_at, addressed_at, .. } =
            booted.await.map_err(|error| match error {
                BootError::NoVm(error @ vms::Error::Azure(_)) => {
                    Error::from(error).map(|text| self.progress.with_history(text))
                }
                BootError::NoVm(error) => error.into(),
                BootError::Silent(silent) => Error::TimedOut(silent.to_string()),
                BootError::Guest(error) => error,
            })?;
        if self.plan.logins_in_user_data().is_some() {
            Box::pin(self.erase_logins()).await?;
        }
        let phases = [
            ("request", accepted_at - self.began),
            ("address", addressed_at - accepted_at),
            ("guest", addressed_at.elapsed()),
        ];
        self.report_ready(&id, &phases, &format!("{kind}{}", self.left_out()));
        Ok(late_failure)
    }

    /// No container may start while it could read them.
    async fn erase_logins(&self) -> Result<(), Error> {
        self.progress.wait_for(Wait::Erasure);
        match self.vms.update(self.id(), self.reporter).await {
            Updated::Yes => Ok(()),
            Updated::No => Err(Error::Unavailable(
                "the VM's userData holds the pod's pull secrets, and was not erased: the VM is gone, \
                 or its tags were changed"
                    .to_owned(),
            )),
        }
    }

    /// The end of a sentence about a cold start.
    fn left_out(&self) -> String {
        let steps = self.plan.setup.steps.iter().filter(|_| self.plan.goes_without_steps());
        let steps = steps.map(|it| match it.name {
            StepName::PullSecrets => {
                "\"pull secrets\" (userData brought them, and is erased)".into()
            }
            name => format!("\"{name}\""),
        });
        match Vec::from_iter(steps).join(", ") {
            none if none.is_empty() => none,
            steps => format!(". The pod has an agent policy, so its set-up leaves out {steps}"),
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
        let mut setup = plan.cold_setup();
        disks::set_sizes(&mut setup, &self.progress.disk_sizes());
        let (forwarder, alternative) =
            vm.forwarder(plan.network.node_address.addr(), plan.profile.options.forwarder_port);
        Attachment {
            id: self.id().clone(),
            pod: plan.order.owner.holder.name().clone(),
            agent_socket: self.agent_socket.clone(),
            forwarder,
            alternative,
            tls,
            dial_timeout,
            setup,
        }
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

impl vms::Guest for Start<'_> {
    type Keys = Option<ClientTls>;
    type Error = Error;

    async fn provision(&self, vm: &ResourceId) -> Result<(Secret, Self::Keys), Error> {
        let vni = self.tunnels.open(&self.plan.netns).await?;
        let Provision { user_data, tls } = self.plan.provision(vm.name(), vni)?;
        Ok((user_data, tls))
    }

    fn accepted(&self, _: &ResourceId, _: &Placement, _: &Parts) -> Instant {
        let deadline = Instant::now() + self.plan.profile.options.proxy_timeout;
        self.before_deadline(2).map_or(deadline, |callers| callers.min(deadline))
    }

    async fn dial(
        &self,
        vm: Addresses,
        tls: &Self::Keys,
        limit: Duration,
    ) -> Result<Answer, Error> {
        let deadline = Instant::now() + limit;
        fail_point::reach("starting", &self.plan.order.owner.holder.name().name);
        self.connect_tunnel(vm).await?;
        let dial_timeout = deadline.saturating_duration_since(Instant::now());
        match self.relay.attach(self.attachment(vm, tls.clone(), dial_timeout)).await {
            Ok(()) => Ok(Answer::Ready),
            Err(AttachError::NoAnswer(why)) => Ok(Answer::Silence(why)),
            Err(error @ AttachError::Failed(_)) => Err(Error::Internal(error.to_string())),
            Err(error @ AttachError::Relay(_)) => Err(Error::Unavailable(error.to_string())),
        }
    }

    fn has_own_initdata(&self) -> bool {
        self.plan.pool_request().initdata.is_some()
    }

    async fn hang_up(&self) -> Result<(), Error> {
        Ok(self.tunnels.release(&self.plan.netns, &self.plan.network.interface).await?)
    }
}
