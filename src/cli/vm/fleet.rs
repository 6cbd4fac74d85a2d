//! The resource group's pod VMs.

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::whose::Us;
use crate::azure::{Addresses, Arm, Holder, Owner, ResourceId, Vm, vm_id};
use crate::cli::output::{self, or_dash};
use crate::cli::{Kubeconfig, begin};
use crate::config;
use crate::vms::{ClusterId, Match};

/// The resource group that holds the pod VMs.
pub struct Fleet {
    pub arm: Arm,
    pub group: ResourceId,
    pub cluster_name: Option<String>,
    pub kubeconfig: Kubeconfig,
}

impl Fleet {
    pub fn open(config: config::Vms, kubeconfig: &Kubeconfig) -> anyhow::Result<Self> {
        begin(&config.process);
        Ok(Self {
            arm: Arm::new(&config.account)?,
            group: config.resource_group,
            cluster_name: config.cluster_name,
            kubeconfig: kubeconfig.clone(),
        })
    }

    /// For a command that only reads: whether a VM is of the named cluster or, if none is named, of any.
    pub async fn filter(&self, vms: &[Vm]) -> impl Fn(&Owner) -> bool + use<> {
        let mut us = ClusterId { name: self.cluster_name.clone(), uid: None };
        let is_named = us.name.is_some();
        if is_named {
            match Us::find(us.clone(), &self.kubeconfig, &owners(vms)).await {
                Ok(found) => us = found.id,
                Err(error) => output::note(&format!("warning: going by the name alone: {error:#}")),
            }
        }
        move |owner: &Owner| !is_named || us.compare(owner) != Match::Foreign
    }

    pub async fn find(&self, name: &str) -> anyhow::Result<PodVm> {
        let group = self.group.name();
        if name.contains('/') {
            let all = self.arm.list_vms(&self.group).await?;
            let is_ours = self.filter(&all).await;
            let mut vms = select(all, is_ours);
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

pub fn owners(vms: &[Vm]) -> Vec<Owner> {
    vms.iter().filter_map(Vm::owner).collect()
}

/// In the order of their pods.
pub fn select(vms: Vec<Vm>, chosen: impl Fn(&Owner) -> bool) -> Vec<PodVm> {
    let mut vms = Vec::from_iter(vms.into_iter().filter_map(PodVm::new));
    vms.retain(|vm| chosen(&vm.owner));
    vms.sort_by_cached_key(|vm| (vm.pod(), vm.vm.created));
    vms
}

/// A VM whose tags say which pod it is for.
pub struct PodVm {
    pub vm: Vm,
    pub owner: Owner,
}

impl PodVm {
    pub fn new(vm: Vm) -> Option<Self> {
        vm.owner().map(|owner| Self { vm, owner })
    }

    pub fn pod(&self) -> String {
        self.owner.holder.name().to_string()
    }

    pub fn age_seconds(&self) -> Option<i64> {
        let age = Timestamp::now().duration_since(self.vm.created?);
        Some(age.as_secs().max(0))
    }

    /// In its largest unit that makes it at least two, as `kubectl` shows it.
    pub fn age(&self) -> Option<String> {
        let seconds = self.age_seconds()?;
        let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
        let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
        Some(format!("{}{unit}", seconds / length))
    }

    pub fn profile(&self) -> Option<&String> {
        self.vm.tags.get(crate::azure::PROFILE_TAG)
    }

    pub fn json(&self, addresses: Option<Addresses>) -> impl Serialize + use<> {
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

pub fn addresses_cell(addresses: Option<Addresses>) -> String {
    or_dash(addresses.map(|Addresses { private, public }| match public {
        Some(public) => format!("{private},{public}"),
        None => private.to_string(),
    }))
}
