//! A VM's PUT, and the operation that follows it.

use jiff::Timestamp;
use serde_json::Value;

use super::plan::Plan;
use super::{Phase, Vm};
use crate::sim::arm::faults::Failure;
use crate::sim::arm::id::Id;
use crate::sim::arm::operations::Kind;
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{Answer, Refusal, Reply, Request, require};
use crate::sim::arm::{DataDisk, Machine};

/// What cannot change once a VM exists.
const FIXED: [&str; 6] = [
    "/zones",
    "/properties/priority",
    "/properties/osProfile",
    "/properties/securityProfile",
    "/properties/storageProfile/imageReference",
    "/properties/storageProfile/osDisk/name",
];

/// Refuses now, or if the refusal comes `late`, keeps it for the operation.
fn stage<T>(check: Result<T, Refusal>, late: bool) -> Result<Result<T, Refusal>, Refusal> {
    if late { Ok(check) } else { check.map(Ok) }
}

impl State {
    pub fn put_vm(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        if self.vms.contains_key(id) {
            return self.put_existing_vm(request, id);
        }
        let plan = self.plan(request, id)?;
        self.check_offered(&plan.placement)?;
        require(!self.disks.contains_key(&plan.os_disk.id), || {
            let message =
                format!("Disk {} already exists, and can only be attached.", plan.os_disk.id);
            Refusal::new(409, "ConflictingUserInput", message)
        })?;
        for disk in plan.data_disks.values() {
            self.check_data_disk(&disk.id, plan.placement.zone.as_deref())?;
        }
        let quirks = &self.scenario.quirks;
        let quota = stage(self.check_quota(&plan.placement), quirks.late_quota_errors)?;
        let addresses = stage(self.check_nic(&plan.nic), quirks.late_network_errors)?;

        let mut vm = self.new_vm(id, plan, request.json()?);
        vm.uses_quota = quota.is_ok();
        vm.operation = self.begin(Kind::CreateVm);
        let reply = Reply::json(201, &self.vm_document(&vm));
        let reply = self.announce(reply, request, &vm.operation);

        // A VM that is going to fail holds its parts all the same.
        if let Ok(addresses) = addresses {
            self.create_nic(&vm.plan.nic, id, addresses);
        }
        for disk in vm.plan.data_disks.values() {
            if let Some(disk) = self.disks.get_mut(&disk.id) {
                disk.holder = Some(id.clone());
            }
        }
        let purchase = require(!vm.plan.lacks_purchase_plan, || {
            let message = "A VM from a Marketplace image needs plan information in its request.";
            Refusal::new(400, "VMMarketplaceInvalidInput", message)
        });
        let refused =
            quota.and(addresses).and(purchase).and(self.check_allocation(&vm.plan.placement)).err();
        let plan = vm.plan.clone();
        self.vms.insert(id.clone(), vm);
        self.provision(id, plan, refused.map(Failure::from).or(failure));
        Ok(reply)
    }

    pub(super) fn new_vm(&mut self, id: &Id, plan: Plan, requested: Value) -> Vm {
        Vm {
            id: id.clone(),
            uid: self.guid(),
            plan,
            requested,
            phase: Phase::Creating,
            created_at: Some(Timestamp::now()),
            listens_at: None,
            listed_from: self.now() + self.scenario.quirks.list_lag,
            etag: 1,
            operation: String::new(),
            powered: false,
            finished: false,
            uses_quota: false,
            foreign: false,
        }
    }

    /// Puts the steps of the creation on the agenda.
    fn provision(&mut self, id: &Id, plan: Plan, failure: Option<Failure>) {
        let timing = self.scenario.timing.clone();
        let (shortest, longest) = timing.create;
        let boots = failure.as_ref().is_none_or(|failure| failure.boots);
        let duration = match boots {
            true => shortest + self.random.f64() * (longest - shortest),
            false => timing.failure,
        };
        let parts_after = timing.nic.min(duration);
        let listens = self.now() + duration + timing.guest;

        // The parts come into being even if a DELETE preempts the creation.
        let vm = id.clone();
        self.after(parts_after, move |state| {
            state.reveal_nic(&plan.nic.id);
            if state.vms.get(&vm).is_some_and(|vm| vm.plan.nic.id == plan.nic.id) {
                state.create_os_disk(&plan.os_disk.id, &vm, plan.placement.zone);
            }
        });
        if boots {
            self.during(id, parts_after, move |state, id| state.power_on(id, listens));
        }
        self.during(id, duration, move |state, id| {
            let Some(vm) = state.vms.get_mut(id) else {
                return;
            };
            vm.finished = failure.is_none();
            vm.phase = failure
                .as_ref()
                .map_or(Phase::Succeeded, |failure| Phase::Failed(failure.refusal()));
            let operation = vm.operation.clone();
            state.end(&operation, failure);
        });
    }

    fn power_on(&mut self, id: &Id, listens: f64) {
        let listens_after = self.real(listens - self.now());
        let addresses = self.vms.get(id).and_then(|vm| {
            let (private, public) = self.addresses(&vm.plan.nic.id)?;
            Some((private, public.filter(|_| self.admits_the_internet(&vm.plan.nic))))
        });
        if let (Some(vm), Some((private_ip, public_ip))) = (self.vms.get_mut(id), addresses) {
            vm.powered = true;
            vm.listens_at = Timestamp::now().checked_add(listens_after).ok();
            let disks = vm.plan.data_disks.iter().filter_map(|(&lun, disk)| {
                let disk = self.disks.get(&disk.id)?;
                Some(DataDisk { lun, uid: disk.uid.clone(), gib: disk.gib })
            });
            self.machines.power_on(Machine {
                name: vm.id.name().to_owned(),
                private_ip,
                public_ip,
                user_data: vm.plan.user_data.clone(),
                listens_after,
                disks: disks.collect(),
                is_nvme: vm.plan.placement.size.nvme_only,
            });
        }
    }

    fn put_existing_vm(&mut self, request: &Request, id: &Id) -> Answer {
        let conditional = request.header("if-none-match") == Some("*")
            && request.api_version() >= "2023-09-01"
            && !self.scenario.quirks.ignores_if_none_match;
        require(!conditional, Refusal::exists)?;
        let plan = self.plan(request, id)?;
        let requested: Value = request.json()?;
        let vm = self.vms.get_mut(id).ok_or_else(|| Refusal::no_resource(id.as_str()))?;
        let name = id.name();
        require(!matches!(vm.phase, Phase::Deleting), || {
            Refusal::not_allowed(format!(
                "VM '{name}' cannot be updated since it is marked for deletion."
            ))
        })?;
        if let Some(fixed) =
            FIXED.iter().find(|path| vm.requested.pointer(path) != requested.pointer(path))
        {
            let message = format!("Changing property '{fixed}' is not allowed.");
            // Only luck saved it.
            if vm.foreign {
                self.violations.push(format!("foreign VM {name} was sent an unconditional PUT"));
            }
            return Err(Refusal::new(409, "PropertyChangeNotAllowed", message));
        }

        vm.etag += 1;
        let changed = vm.requested != requested;
        if changed {
            self.violations.push(format!("VM {name} was overwritten"));
            (vm.plan.tags, vm.plan.user_data) = (plan.tags, plan.user_data);
            vm.requested = requested;
        }
        let mut document = self.vm_document(&self.vms[id]);
        document["properties"]["provisioningState"] = "Updating".into();
        let reply = Reply::json(200, &document);
        if !changed {
            return Ok(reply);
        }
        let operation = self.briefly(Kind::Compute, None, |_| ());
        Ok(self.announce(reply, request, &operation))
    }
}
