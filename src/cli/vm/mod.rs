//! `vm`: the pod VMs that exist, known by their tags alone, so that it works away from the nodes.

mod delete;
mod delete_all;
mod list;
mod show;
mod sweep;

use std::process::ExitCode;

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::output::or_dash;
use super::{Flags, Kubeconfig};
use crate::azure::{Addresses, Arm, Holder, Owner, ResourceId, Vm, vm_id};
use crate::config;
use crate::vms::{ClusterId, Match};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List pod VMs
    List(list::Args),
    /// Show one pod VM in full
    Show(show::Args),
    /// Print a pod VM's serial log
    Console(show::ConsoleArgs),
    /// Delete one or all pod VMs of this cluster, with NIC, disk and public IP
    Delete(delete::Args),
    /// Find the VMs whose node and pod are both gone
    Sweep(sweep::Args),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Console(args) => show::console(args).await,
        Command::Delete(args) => delete::run(args).await,
        Command::Sweep(args) => sweep::run(args).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

/// One VM, and the settings that it takes to find it.
#[derive(clap::Args)]
struct Target {
    /// The VM's name, or its pod as NAMESPACE/POD
    #[arg(value_name = "VM")]
    name: String,
    #[command(flatten)]
    flags: Flags<config::Vms>,
}

impl Target {
    async fn find(self) -> anyhow::Result<(Fleet, PodVm)> {
        let fleet = Fleet::open(self.flags.load().await?, &self.flags.kubeconfig)?;
        let vm = fleet.find(config::clean(&self.name)).await?;
        Ok((fleet, vm))
    }
}

/// The resource group that holds the pod VMs.
struct Fleet {
    arm: Arm,
    group: ResourceId,
    cluster_name: Option<String>,
    kubeconfig: Kubeconfig,
}

impl Fleet {
    fn open(config: config::Vms, kubeconfig: &Kubeconfig) -> anyhow::Result<Self> {
        super::begin(&config.process);
        Ok(Self {
            arm: Arm::new(&config.account)?,
            group: config.resource_group,
            cluster_name: config.cluster_name,
            kubeconfig: kubeconfig.clone(),
        })
    }

    fn may_be_ours(&self, owner: &Owner) -> bool {
        let us = ClusterId { name: self.cluster_name.clone(), uid: None };
        us.name.is_none() || us.compare(owner) != Match::Foreign
    }

    /// The pod VMs of the named cluster or, if none is named, of all.
    fn select(&self, vms: Vec<Vm>) -> Vec<PodVm> {
        let vms = vms.into_iter().filter_map(PodVm::new);
        let mut vms: Vec<_> = vms.filter(|vm| self.may_be_ours(&vm.owner)).collect();
        vms.sort_by_cached_key(|vm| (vm.pod(), vm.vm.created));
        vms
    }

    async fn find(&self, name: &str) -> anyhow::Result<PodVm> {
        let group = self.group.name();
        if name.contains('/') {
            let mut vms = self.select(self.arm.list_vms(&self.group).await?);
            vms.retain(|vm| vm.pod() == name);
            if vms.len() > 1 {
                let names: Vec<_> = vms.iter().map(|vm| vm.vm.name.as_str()).collect();
                bail!("the pod {name} has several VMs; name one of {}", names.join(", "));
            }
            return vms.pop().with_context(|| format!("the pod {name} has no VM in {group}"));
        }
        let absent =
            || format!("there is no VM {name:?} in {group}; a pod is named as NAMESPACE/POD");
        let id = vm_id(&self.group, name).ok().with_context(absent)?;
        let vm = self.arm.find_vm(&id).await?.with_context(absent)?;
        PodVm::new(vm)
            .with_context(|| format!("{name} is not a pod VM: it lacks the peerpod- tags"))
    }
}

/// A VM whose tags say which pod it is for.
struct PodVm {
    vm: Vm,
    owner: Owner,
}

impl PodVm {
    fn new(vm: Vm) -> Option<Self> {
        vm.owner().map(|owner| Self { vm, owner })
    }

    fn pod(&self) -> String {
        self.owner.holder.name().to_string()
    }

    fn age_seconds(&self) -> Option<i64> {
        let age = Timestamp::now().duration_since(self.vm.created?);
        Some(age.as_secs().max(0))
    }

    /// In its largest unit that makes it at least two, as `kubectl` shows it.
    fn age(&self) -> Option<String> {
        let seconds = self.age_seconds()?;
        let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
        let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
        Some(format!("{}{unit}", seconds / length))
    }

    fn profile(&self) -> Option<&String> {
        self.vm.tags.get(crate::azure::PROFILE_TAG)
    }

    fn json(&self, addresses: Option<Addresses>) -> impl Serialize + use<> {
        let Self { vm, owner } = self;
        serde_json::json!({
            "name": vm.name,
            "id": vm.id,
            "cluster": owner.cluster,
            "namespace": owner.holder.name().namespace,
            "pod": owner.holder.name().name,
            "node": owner.node,
            "sandbox": owner.sandbox.as_str(),
            "profile": self.profile(),
            "warm": owner.holder == Holder::Pool,
            "image": vm.image,
            "image_version": vm.image_version,
            "size": vm.size,
            "zone": vm.zone,
            "private_ip": addresses.map(|addresses| addresses.private),
            "public_ip": addresses.and_then(|addresses| addresses.public),
            "state": vm.state,
            "created": vm.created,
            "age_seconds": self.age_seconds(),
            "tags": vm.tags,
        })
    }
}

fn addresses_cell(addresses: Option<Addresses>) -> String {
    or_dash(addresses.map(|Addresses { private, public }| match public {
        Some(public) => format!("{private},{public}"),
        None => private.to_string(),
    }))
}
