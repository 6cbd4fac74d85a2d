//! Parts whose VM is gone, known by their names: they carry no tags unless asked to.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::body::os_disk_name;
use super::delete::Part;
use super::name::is_vm_name;
use super::{PartKind, Parts, Vm};
use crate::azure::{Arm, Error, Owner, Request, ResourceId, api};

#[derive(Deserialize)]
struct Listed {
    id: ResourceId,
    tags: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    part: Part,
}

/// What one pod VM has left behind.
#[derive(Default)]
pub struct Stray {
    pub parts: Parts,
    /// Known if any of the parts has its VM's tags.
    pub owner: Option<Owner>,
}

impl PartKind {
    fn collection(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::OsDisk => ("list_disks", "Microsoft.Compute/disks", api::DISKS),
            Self::Nic => ("list_nics", "Microsoft.Network/networkInterfaces", api::NETWORK),
            Self::PublicIp => {
                ("list_public_ips", "Microsoft.Network/publicIPAddresses", api::NETWORK)
            }
        }
    }

    /// The VM that Azure would make a part of this name with, at our request.
    fn vm_of(self, name: &str) -> Option<&str> {
        match self {
            Self::OsDisk => name.strip_suffix("-disk"),
            Self::Nic | Self::PublicIp => {
                let (vm, suffix) = name.rsplit_once("-net-")?;
                (suffix.len() == 8 && suffix.chars().all(|c| c.is_ascii_hexdigit())).then_some(vm)
            }
        }
    }
}

impl Arm {
    async fn list_parts(&self, group: &str, kind: PartKind) -> Result<Vec<Listed>, Error> {
        let (label, collection, version) = kind.collection();
        let request = Request::get(label, format!("{group}/providers/{collection}"), version);
        self.list(request.background()).await
    }

    /// The parts that are attached to nothing and whose VM is not among `vms`, by that VM's name.
    pub async fn list_strays(
        &self,
        group: &ResourceId,
        vms: &[Vm],
    ) -> Result<BTreeMap<String, Stray>, Error> {
        let list = |kind| self.list_parts(group.as_str(), kind);
        let (disks, nics, addresses) =
            tokio::join!(list(PartKind::OsDisk), list(PartKind::Nic), list(PartKind::PublicIp));
        let addresses = match addresses {
            // A role for private VMs need not cover public IPs, and then cannot have made one.
            Err(error) if error.is_forbidden() => Vec::new(),
            addresses => addresses?,
        };
        let existing: HashSet<_> = vms.iter().map(|vm| vm.name.to_lowercase()).collect();
        let mut strays = BTreeMap::<String, Stray>::new();
        for (kind, listed) in
            [(PartKind::OsDisk, disks?), (PartKind::Nic, nics?), (PartKind::PublicIp, addresses)]
        {
            for Listed { id, tags, part } in listed {
                let vm = kind.vm_of(id.name()).filter(|vm| is_vm_name(vm) && part.is_a(kind));
                let Some(vm) = vm.map(str::to_owned) else { continue };
                let own_nic = strays.get(&vm).and_then(|stray| stray.parts.nic.clone());
                if existing.contains(&vm) || part.user().is_some_and(|it| Some(it) != own_nic) {
                    continue;
                }
                let Stray { parts, owner } = strays.entry(vm).or_default();
                *owner = owner.take().or_else(|| Owner::from_tags(&tags?));
                *match kind {
                    PartKind::OsDisk => &mut parts.os_disk,
                    PartKind::Nic => &mut parts.nic,
                    PartKind::PublicIp => &mut parts.public_ip,
                } = Some(id);
            }
        }
        Ok(strays)
    }

    /// What a VM that is gone has left, if its NIC is among it.
    pub async fn find_parts(&self, vm: &ResourceId) -> Result<Vec<Parts>, Error> {
        let group = vm.as_str().split("/providers/").next().unwrap_or_default();
        let mut nics = self.list_parts(group, PartKind::Nic).await?;
        nics.retain(|nic| PartKind::Nic.vm_of(nic.id.name()) == Some(vm.name()));
        let parts = nics.into_iter().map(|nic| Parts {
            os_disk: vm.sibling("disks", &os_disk_name(vm.name())),
            public_ip: nic.id.sibling("publicIPAddresses", nic.id.name()),
            nic: Some(nic.id),
        });
        Ok(parts.collect())
    }
}
