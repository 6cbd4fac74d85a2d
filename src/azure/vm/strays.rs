//! Parts whose VM is gone, known by their names: they carry no tags unless asked to.

use serde::Deserialize;

use super::body::os_disk_name;
use super::{PartKind, Parts};
use crate::azure::{Arm, Error, Request, ResourceId, api};

#[derive(Deserialize)]
struct Listed {
    id: ResourceId,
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

    /// The pod VM that a part of this name was made with.
    fn vm_of(self, name: &str) -> Option<&str> {
        let vm = match self {
            Self::OsDisk => name.strip_suffix("-disk")?,
            Self::Nic | Self::PublicIp => {
                let (vm, suffix) = name.rsplit_once("-net-")?;
                (suffix.len() == 8 && suffix.chars().all(|c| c.is_ascii_hexdigit()))
                    .then_some(vm)?
            }
        };
        vm.starts_with("podvm-").then_some(vm)
    }
}

impl Arm {
    async fn list_parts(&self, group: &str, kind: PartKind) -> Result<Vec<Listed>, Error> {
        let (label, collection, version) = kind.collection();
        let request = Request::get(label, format!("{group}/providers/{collection}"), version);
        self.list(request.background()).await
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
