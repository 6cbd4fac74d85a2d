//! Takes one VM through its life, with no shim, pod or journal.
//!
//! The VM is tagged like any other, so a sweep finds it if this process is killed.

mod layers;
pub mod pod;
pub mod volume;
mod volume_rules;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::Ipv4Net;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::azure::preflight::{self, Verdict};
use crate::azure::{
    self, Addresses, Azure, Demand, Holder, Owner, PartStatus, Parts, Placement, ResourceId,
};
use crate::cluster::Reporter;
use crate::pod::ClientTls;
use crate::profile::Profile;
use crate::secret::Secret;
use crate::tunnel::MAX_VNI;
use crate::vms::{self, Answer, BootError, ClusterId, Order, Silent, Standalone};
use crate::{clock, guest, relay};

/// Kubelet gives a pod no longer, and a sweep leaves so young a VM alone.
const GUEST_LIMIT: Duration = Duration::from_secs(240);
const SERIAL_LOG_BYTES: usize = 256 << 10;
const SHOWN_LINES: usize = 40;

/// Is told of each step as it ends.
pub trait Progress {
    fn done(&mut self, step: &str, outcome: impl Display);
    fn failed(&mut self, step: &str, why: impl Display);
    fn detail(&mut self, text: impl Display);
}

/// The step that failed first. The [`Progress`] has been told why.
#[derive(Debug, thiserror::Error)]
#[error("the step {0:?} failed: {1}")]
pub struct Failed(&'static str, String);

pub struct Selftest<'a, P> {
    profile: &'a Profile,
    order: Order,
    pub progress: RefCell<P>,
    step: Cell<&'static str>,
    boot: vms::Progress,
    refusals_shown: Cell<usize>,
    /// Each VM that Azure may have made.
    made: RefCell<Vec<(ResourceId, Parts)>>,
}

impl<'a, P: Progress> Selftest<'a, P> {
    pub fn new(
        profile: &'a Profile,
        cluster: ClusterId,
        node: String,
        progress: P,
    ) -> Result<Self> {
        let owner = Owner {
            cluster: cluster.name,
            cluster_uid: cluster.uid,
            node,
            sandbox: uuid::Uuid::new_v4().simple().to_string().parse()?,
            holder: Holder::Selftest,
        };
        Ok(Self {
            profile,
            order: Order::plain(Arc::new(owner), profile.azure.clone(), profile.name()),
            progress: RefCell::new(progress),
            step: Cell::new("Login"),
            boot: vms::Progress::default(),
            refusals_shown: Cell::new(0),
            made: RefCell::default(),
        })
    }

    /// The steps that cost nothing. Returns the places where the VM may be asked for, in order.
    pub async fn prepare(&self) -> Result<Vec<Placement>, Failed> {
        self.judge(self.log_in_and_check().await)
    }

    /// The rest. However that ends, `interrupted` too, the VM is deleted.
    pub async fn run(&self, interrupted: &CancellationToken) -> Result<(), Failed> {
        let booted = self.judge(self.boot(interrupted).await);
        if self.made.borrow().is_empty() {
            return booted;
        }
        booted.and(self.judge(self.delete().await))
    }

    fn azure(&self) -> &'a Azure {
        &self.profile.azure
    }

    fn judge<T>(&self, outcome: Result<T>) -> Result<T, Failed> {
        outcome.map_err(|error| {
            let advice = error.downcast_ref().and_then(|it: &azure::Error| it.verdict().advice);
            let why = advice.map_or_else(|| format!("{error:#}"), |it| format!("{error}; {it}"));
            let (cause, serial_log) = why.split_once('\n').unwrap_or((&why, ""));
            self.progress.borrow_mut().failed(self.step.get(), cause);
            self.detail(serial_log);
            Failed(self.step.get(), cause.to_owned())
        })
    }

    fn pass(&self, outcome: impl Display, next: &'static str) {
        self.progress.borrow_mut().done(self.step.replace(next), outcome);
    }

    fn detail(&self, text: impl Display) {
        self.progress.borrow_mut().detail(text);
    }

    async fn log_in_and_check(&self) -> Result<Vec<Placement>> {
        let azure = self.azure();
        azure.arm.log_in().await?;
        self.pass(&azure.options.account.login, "Preflight");

        let report = preflight::run(&[azure]).await.pop().unwrap_or_default();
        if let Some(problem) = report.problem() {
            bail!(problem.message);
        }
        let fit = azure.fit(&azure.options.image, &Demand::default()).await?;
        self.pass(format_args!("{} checks passed", report.count(Verdict::Pass)), "Create");
        for check in report.checks.iter().filter(|it| it.finding.verdict != Verdict::Pass) {
            self.detail(format_args!("warning: {check}"));
        }
        Ok(fit.placements)
    }

    /// The daemon's own boot, fallback included.
    async fn boot(&self, interrupted: &CancellationToken) -> Result<()> {
        let (vms, deleter) = Standalone::new(self.azure().arm.clone());
        let reporter = Reporter::default();
        let stopped = async {
            interrupted.cancelled().await;
            vms.until_answered().await;
        };
        let booted = tokio::select! {
            biased;
            () = stopped => Err(BootError::Guest(anyhow!("interrupted"))),
            booted = vms.supply.boot(&self.order, self, &reporter, &self.boot) => booted,
            never = deleter => match never {},
        };
        for vm in vms.in_doubt() {
            let name = vm.name();
            self.detail(format_args!(
                "Should {name} appear later: `peerpod-azure vm delete {name}`"
            ));
            self.made.borrow_mut().push((vm, Parts::default()));
        }
        match booted {
            Ok(_) => self.pass("its agent answers through the forwarder", "Delete"),
            Err(BootError::Silent(silent)) => return Err(self.diagnose(silent).await),
            Err(BootError::Guest(error)) => return Err(error),
            Err(BootError::NoVm(error)) => {
                self.step.set("Create");
                return Err(match error {
                    vms::Error::Azure(error) => error.into(),
                    error => error.into(),
                });
            }
        }
        Ok(())
    }

    /// From outside, a VM that never booted and one behind a firewall look the same.
    async fn diagnose(&self, silent: Silent) -> anyhow::Error {
        if self.boot.wait() == vms::Wait::Address {
            return silent.into();
        }
        let log = match self.azure().arm.serial_log(&silent.vm, SERIAL_LOG_BYTES).await {
            Ok(log) => log.text,
            Err(why) => return anyhow!("{silent}. Its serial log cannot be read: {why}"),
        };
        let reading = match log.to_lowercase().contains("forwarder") {
            true => format!(
                "The serial log shows the forwarder starting; unless it failed there, port {} is \
                 blocked, or this machine is outside the virtual network",
                self.profile.options.forwarder_port
            ),
            false => "The serial log does not show the forwarder starting, so the guest probably \
                      never booted; check that AZURE_IMAGE_ID is a pod VM image that boots on this size"
                .to_owned(),
        };
        let lines = Vec::from_iter(log.lines());
        let end = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
        anyhow!("{silent}. {reading}\n{end}")
    }

    async fn delete(&self) -> Result<()> {
        self.step.set("Delete");
        let (arm, made) = (&self.azure().arm, self.made.take());
        let mut outcome = Ok(());
        for (id, parts) in &made {
            let deleted =
                vms::delete_by_hand(arm, id, &self.order.owner, parts.clone(), None).await;
            let fix =
                || format!("{0} is still on the bill: `peerpod-azure vm delete {0}`", id.name());
            outcome = outcome.and(deleted.map(drop).with_context(fix));
        }
        outcome?;
        self.pass("Azure has deleted the VM", "Nothing left");

        for (id, parts) in &made {
            ensure!(arm.find_vm(id).await?.is_none(), "{id} is still there");
            for (kind, id) in parts.ids() {
                let is_gone = matches!(arm.read_part(kind, id).await?, PartStatus::Gone);
                ensure!(is_gone, "{id} is still there; delete it");
            }
        }
        self.pass("no VM, NIC, disk or public IP", "");
        Ok(())
    }
}

impl<P: Progress> vms::Guest for Selftest<'_, P> {
    type Keys = Option<ClientTls>;
    type Error = anyhow::Error;

    async fn provision(&self, vm: &ResourceId) -> Result<(Secret, Self::Keys)> {
        self.step.set("Create");
        // The guest's tunnel carries nothing, so it leads to an address that is reserved for examples.
        let network = guest::placeholder_network(Ipv4Net::from(Ipv4Addr::new(192, 0, 2, 1)), 4789);
        let sandbox = guest::Sandbox {
            vm_name: vm.name(),
            pod: Holder::Selftest.name(),
            network: &network,
            vni: MAX_VNI,
            initdata: None,
            auth_json: None,
        };
        let provision = guest::provision(&self.profile.options.guest, sandbox)?;
        Ok((provision.user_data, provision.tls))
    }

    fn accepted(&self, vm: &ResourceId, placement: &Placement, parts: &Parts) -> Instant {
        self.made.borrow_mut().push((vm.clone(), parts.clone()));
        let refusals = self.boot.refusals();
        for refusal in refusals.iter().skip(self.refusals_shown.replace(refusals.len())) {
            self.detail(refusal);
        }
        self.pass(format_args!("{}, {placement}", vm.name()), "Address");
        let limit = clock::scaled(GUEST_LIMIT).max(Duration::from_secs(30));
        Instant::now() + limit.min(self.profile.options.proxy_timeout)
    }

    async fn dial(&self, vm: Addresses, tls: &Self::Keys, limit: Duration) -> Result<Answer> {
        let public = vm.public.map(|it| format!(" and {it}")).unwrap_or_default();
        self.pass(format_args!("{}{public}", vm.private), "Guest");
        let (forwarder, other) = vm.forwarder(vm.private, self.profile.options.forwarder_port);
        Ok(match relay::greet(forwarder, other, tls.as_ref(), limit).await {
            Ok(()) => Answer::Ready,
            Err(error) => Answer::Silence(error.to_string()),
        })
    }
}
