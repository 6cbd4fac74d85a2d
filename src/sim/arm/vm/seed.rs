//! VMs that were there before the client came: other people's, or its own from before a reboot.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use super::plan::{DiskPlan, Plan};
use super::{Phase, Vm};
use crate::sim::arm::capacity::Placement;
use crate::sim::arm::id::Id;
use crate::sim::arm::names;
use crate::sim::arm::nics::NicPlan;
use crate::sim::arm::sizes::SIZES;
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{Refusal, require};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SeededVm {
    name: String,
    tags: BTreeMap<String, String>,
    /// In seconds of the clock. With none, the VM has no `timeCreated`.
    age: Option<u32>,
    foreign: bool,
}

impl Default for SeededVm {
    fn default() -> Self {
        Self { name: String::new(), tags: BTreeMap::new(), age: Some(3600), foreign: true }
    }
}

impl Vm {
    pub fn give_away(&mut self, tags: BTreeMap<String, String>) {
        self.requested["tags"] = json!(tags);
        (self.plan.tags, self.foreign) = (tags, true);
        self.etag += 1;
    }
}

impl State {
    pub fn seed_vm(&mut self, seeded: SeededVm) -> Result<Id, Refusal> {
        let SeededVm { name, tags, age, foreign } = seeded;
        let id = Id::from(names::compute(&format!("virtualMachines/{name}")));
        require(!name.is_empty() && !self.vms.contains_key(&id), || {
            Refusal::invalid("name", "the VM needs a name that is not taken")
        })?;
        let nic = format!("networkInterfaces/{name}-net-{:08x}", self.random.u32(..));
        let plan = Plan {
            placement: Placement { size: &SIZES[0], zone: None, spot: false },
            deallocates: false,
            tags,
            image_version: None,
            lacks_purchase_plan: false,
            user_data: String::new(),
            nic: NicPlan {
                id: id.group().join(&format!("providers/Microsoft.Network/{nic}")),
                ip_configuration: "primary".into(),
                subnet: names::pod_vm_subnet().into(),
                security_group: None,
                pools: Vec::new(),
                delete: true,
                public_ip: None,
            },
            os_disk: DiskPlan {
                id: names::compute(&format!("disks/{name}-disk")).into(),
                delete: true,
            },
            data_disks: BTreeMap::new(),
        };
        if !foreign {
            let addresses = self.check_nic(&plan.nic)?;
            self.create_nic(&plan.nic, &id, addresses);
            self.reveal_nic(&plan.nic.id);
            self.create_os_disk(&plan.os_disk.id, &id, None);
        }
        let requested = json!({ "properties": {
            "storageProfile": { "osDisk": { "createOption": "FromImage" } },
            "diagnosticsProfile": { "bootDiagnostics": { "enabled": true } },
        } });
        let mut vm = self.new_vm(&id, plan, requested);
        vm.created_at = age.map(|age| Timestamp::now() - SignedDuration::from_secs(age.into()));
        (vm.phase, vm.finished, vm.foreign, vm.listed_from) =
            (Phase::Succeeded, true, foreign, 0.0);
        self.vms.insert(id.clone(), vm);
        Ok(id)
    }

    /// Has an existing VM take a data disk at its next LUN.
    pub fn seed_attachment(&mut self, vm: &Id, disk: &Id) {
        if let Some(vm) = self.vms.get_mut(vm) {
            let disks = &mut vm.plan.data_disks;
            let lun = disks.last_key_value().map_or(0, |(lun, _)| lun.saturating_add(1));
            disks.insert(lun, DiskPlan { id: disk.clone(), delete: false });
        }
    }
}
