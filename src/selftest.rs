//! Takes one VM through its life, with no shim, pod or journal.
//!
//! The VM is tagged like any other, so a sweep finds it if this process is killed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::azure::preflight::{self, Verdict};
use crate::azure::{
    self, Azure, Demand, NotCreated, Owner, PartStatus, Parts, Placement, ResourceId, VmSpec,
};
use crate::pod::PodName;
use crate::profile::Profile;
use crate::tunnel::MAX_VNI;
use crate::vms::{self, ClusterId};
use crate::{clock, guest, relay};

/// Kubelet gives a pod no longer, and a sweep leaves so young a VM alone.
const GUEST_LIMIT: Duration = Duration::from_secs(240);
const SERIAL_LOG_BYTES: usize = 256 << 10;
const SHOWN_LINES: usize = 40;

/// Is told of each step as it ends.
pub trait Audience {
    fn done(&mut self, step: &str, outcome: impl Display);
    fn failed(&mut self, step: &str, why: impl Display);
    fn detail(&mut self, text: impl Display);
}

/// The step that failed first. The audience has been told why.
#[derive(Debug, thiserror::Error)]
#[error("the step {0:?} failed: {1}")]
pub struct Failed(&'static str, String);

pub struct Selftest<'a, A> {
    profile: &'a Profile,
    owner: Owner,
    pub audience: &'a mut A,
    step: &'static str,
    /// Each VM that Azure may have made.
    made: Vec<(ResourceId, Parts)>,
}

impl<'a, A: Audience> Selftest<'a, A> {
    pub fn new(
        profile: &'a Profile,
        cluster: ClusterId,
        node: String,
        audience: &'a mut A,
    ) -> Result<Self> {
        let owner = Owner {
            cluster: cluster.name,
            cluster_uid: cluster.uid,
            node,
            sandbox: uuid::Uuid::new_v4().simple().to_string().parse()?,
            pod: PodName { namespace: "-".to_owned(), name: "selftest".to_owned() },
        };
        Ok(Self { profile, owner, audience, step: "Login", made: Vec::new() })
    }

    /// The steps that cost nothing. Returns the places where the VM will be asked for, in order.
    pub async fn prepare(&mut self) -> Result<Vec<Placement>, Failed> {
        let outcome = self.log_in_and_check().await;
        self.judge(outcome)
    }

    /// The rest. However that ends, `interrupted` too, the VM is deleted.
    pub async fn run(
        &mut self,
        placements: &[Placement],
        interrupted: &CancellationToken,
    ) -> Result<(), Failed> {
        let booted = self.boot_somewhere(placements, interrupted).await;
        let booted = self.judge(booted);
        if self.made.is_empty() {
            return booted;
        }
        let deleted = self.delete().await;
        booted.and(self.judge(deleted))
    }

    fn azure(&self) -> &'a Azure {
        &self.profile.azure
    }

    fn judge<T>(&mut self, outcome: Result<T>) -> Result<T, Failed> {
        outcome.map_err(|error| {
            let advice = error.downcast_ref().and_then(|it: &azure::Error| it.verdict().advice);
            let why = advice.map_or_else(|| format!("{error:#}"), |it| format!("{error}; {it}"));
            let (cause, serial_log) = why.split_once('\n').unwrap_or((&why, ""));
            self.audience.failed(self.step, cause);
            self.audience.detail(serial_log);
            Failed(self.step, cause.to_owned())
        })
    }

    fn pass(&mut self, outcome: impl Display, next: &'static str) {
        self.audience.done(std::mem::replace(&mut self.step, next), outcome);
    }

    async fn log_in_and_check(&mut self) -> Result<Vec<Placement>> {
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
            self.audience.detail(format_args!("warning: {check}"));
        }
        Ok(fit.placements)
    }

    /// After a shortage it tries the next placement, as the daemon would.
    async fn boot_somewhere(
        &mut self,
        placements: &[Placement],
        interrupted: &CancellationToken,
    ) -> Result<()> {
        let mut placements = placements.iter().zip(0..).peekable();
        while let Some((placement, attempt)) = placements.next() {
            self.step = "Create";
            let Err(error) = self.boot(placement, attempt, interrupted).await else { break };
            let verdict = error.downcast_ref().map(azure::Error::verdict);
            if verdict.is_none_or(|it| it.shortage.is_none()) || placements.peek().is_none() {
                return Err(error);
            }
            self.audience.detail(format_args!("{placement}: {error}"));
        }
        Ok(())
    }

    async fn boot(
        &mut self,
        placement: &Placement,
        attempt: u32,
        interrupted: &CancellationToken,
    ) -> Result<()> {
        ensure!(!interrupted.is_cancelled(), "interrupted");
        let (azure, owner) = (self.azure(), &self.owner.clone());
        let name = azure::vm_name(&owner.pod.name, &owner.sandbox, attempt);
        let id = &azure::vm_id(&azure.options.resource_group, &name)?;
        // The guest's tunnel carries nothing, so it leads to an address that is reserved for examples.
        let network = guest::placeholder_network(Ipv4Net::from(Ipv4Addr::new(192, 0, 2, 1)), 4789);
        let sandbox = guest::Sandbox {
            vm_name: &name,
            pod: &owner.pod,
            network: &network,
            vni: MAX_VNI,
            initdata: None,
            auth_json: None,
        };
        let provision = guest::provision(&self.profile.options.guest, sandbox)?;
        let spec = VmSpec {
            id,
            owner,
            profile: self.profile.name(),
            tags: &BTreeMap::new(),
            placement,
            image: &azure.options.image,
            disks: &[],
            user_data: &provision.user_data,
        };
        // Not interrupted: a PUT that is dropped may still make its VM.
        let creation = match azure.create_vm(&spec).await {
            Ok(creation) => creation,
            Err(NotCreated::Refused(error)) => return Err(error.into()),
            Err(error) => {
                self.made.push((id.clone(), Parts::default()));
                bail!(
                    "{error}; should {name} appear later, delete it with `peerpod-azure vm delete`"
                );
            }
        };
        let parts = creation.parts.clone();
        self.made.push((id.clone(), parts.clone()));
        self.pass(format_args!("{name}, {placement}"), "Address");

        let failure = tokio::select! {
            reached = self.reach(id, &parts, &provision) => return reached,
            () = interrupted.cancelled() => bail!("interrupted"),
            failure = creation.failure(azure.arm.clone()) => failure,
        };
        self.step = "Create";
        Err(failure.into())
    }

    async fn reach(
        &mut self,
        id: &ResourceId,
        parts: &Parts,
        provision: &guest::Provision,
    ) -> Result<()> {
        let (arm, options) = (&self.azure().arm, &self.profile.options);
        let limit = clock::scaled(GUEST_LIMIT).max(Duration::from_secs(30));
        let addresses = timeout(limit, arm.wait_for_addresses(id, parts)).await;
        let addresses = addresses.context("the VM got no address; see its activity log")??;
        let public = addresses.public.map(|it| format!(" and {it}")).unwrap_or_default();
        self.pass(format_args!("{}{public}", addresses.private), "Guest");

        let (forwarder, other) = addresses.forwarder(addresses.private, options.forwarder_port);
        let limit = limit.min(options.proxy_timeout);
        let Err(error) = relay::greet(forwarder, other, provision.tls.as_ref(), limit).await else {
            self.pass("its agent answers through the forwarder", "Delete");
            return Ok(());
        };
        let log = match arm.serial_log(id, SERIAL_LOG_BYTES).await {
            Ok(log) => log.text,
            Err(why) => bail!("{error}. Its serial log cannot be read: {why}"),
        };
        // From outside, a VM that never booted and one behind a firewall look the same.
        let reading = match log.to_lowercase().contains("forwarder") {
            true => format!(
                "The serial log shows the forwarder starting; unless it failed there, port {} is \
                 blocked, or this machine is outside the virtual network",
                options.forwarder_port
            ),
            false => "The serial log does not show the forwarder starting, so the guest probably \
                      never booted; check that AZURE_IMAGE_ID is a pod VM image that boots on this size"
                .to_owned(),
        };
        let lines = Vec::from_iter(log.lines());
        bail!("{error}. {reading}\n{}", lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"))
    }

    async fn delete(&mut self) -> Result<()> {
        self.step = "Delete";
        let arm = &self.azure().arm;
        let mut outcome = Ok(());
        for (id, parts) in &self.made {
            let deleted = vms::delete_by_hand(arm, id, &self.owner, parts.clone()).await;
            let fix =
                || format!("{0} is still on the bill: `peerpod-azure vm delete {0}`", id.name());
            outcome = outcome.and(deleted.map(drop).with_context(fix));
        }
        outcome?;
        self.pass("Azure has deleted the VM", "Nothing left");

        for (id, parts) in &self.made {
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
