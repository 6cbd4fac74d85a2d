//! A VM as clients see it: its document, its instance view and its serial log.

use serde_json::{Value, json};

use super::{Phase, Vm};
use crate::sim::arm::document::merge;
use crate::sim::arm::id::Id;
use crate::sim::arm::names::{REGION, SIGNATURE};
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{self, Answer, Refusal, Reply, Request, require};

/// For how many seconds after a VM has gone ARM still asks Compute about it.
const ARM_REMEMBERS: f64 = 60.0;

impl State {
    pub(super) fn vm(&self, id: &Id) -> Result<&Vm, Refusal> {
        self.vms.get(id).ok_or_else(|| match self.departed.get(id) {
            Some(at) if self.now() < at + ARM_REMEMBERS => Refusal::not_found(id.as_str()),
            _ => Refusal::no_resource(id.as_str()),
        })
    }

    pub fn get_vm(&self, request: &Request, id: &Id) -> Answer {
        let vm = self.vm(id)?;
        let mut document = self.vm_document(vm);
        match request.param("$expand") {
            None => {}
            Some("instanceView") => document["properties"]["instanceView"] = vm.instance_view(),
            Some("userData") => document["properties"]["userData"] = json!(vm.plan.user_data),
            Some(_) => {
                return Err(Refusal::invalid("$expand", "Expand instanceView or userData."));
            }
        }
        Ok(Reply::json(200, &document).header("etag", vm.etag()))
    }

    pub fn get_instance_view(&self, id: &Id) -> Answer {
        Ok(Reply::json(200, &self.vm(id)?.instance_view()))
    }

    pub fn list_vms(&self, request: &Request, group: Option<&Id>) -> Reply {
        let now = self.now();
        let listed =
            |vm: &&Vm| vm.listed_from <= now && group.is_none_or(|group| vm.id.group() == *group);
        let vms = self.vms.values().filter(listed).collect();
        request.page_of(vms, self.scenario.page_size, |vm| {
            let mut document = self.vm_document(vm);
            document["id"] = vm.id.shouted().into();
            document
        })
    }

    pub(super) fn vm_document(&self, vm: &Vm) -> Value {
        let plan = &vm.plan;
        let option = |delete| if delete { "Delete" } else { "Detach" };
        // Until the OS disk exists it has no id, nor a name unless the request gave one.
        let os_disk = self.disks.get(&plan.os_disk.id).map_or(
            json!({}),
            |disk| json!({ "name": disk.id.name(), "managedDisk": { "id": disk.id.shouted() } }),
        );
        let data_disks = plan.data_disks.iter().map(|(lun, disk)| {
            json!({
                "lun": lun,
                "name": disk.id.name(),
                "createOption": "Attach",
                "deleteOption": option(disk.delete),
                "managedDisk": { "id": disk.id },
            })
        });
        let mut tags = plan.tags.clone();
        if vm.uses_quota {
            // Azure adds tags that nobody sent.
            tags.insert("platform-added".into(), "true".into());
        }

        let mut document = vm.requested.clone();
        let known = json!({
            "id": vm.id,
            "name": vm.id.name(),
            "type": "Microsoft.Compute/virtualMachines",
            "location": REGION,
            "etag": vm.etag(),
            "tags": (!tags.is_empty()).then_some(tags),
            "properties": {
                "vmId": vm.uid,
                "provisioningState": vm.phase.name(),
                "timeCreated": vm.created_at.map(wire::time),
                "userData": null,
                "hardwareProfile": { "vmSize": plan.placement.size.name },
                "osProfile": { "adminPassword": null, "secrets": [] },
                "storageProfile": {
                    "imageReference": { "exactVersion": plan.image_version },
                    "osDisk": { "osType": "Linux", "deleteOption": option(plan.os_disk.delete) },
                    "dataDisks": data_disks.collect::<Vec<_>>(),
                },
                "networkProfile": {
                    "networkApiVersion": null,
                    "networkInterfaceConfigurations": null,
                    "networkInterfaces": [{
                        "id": plan.nic.id,
                        "properties": { "primary": true, "deleteOption": option(plan.nic.delete) },
                    }],
                },
            },
        });
        merge(&mut document, known);
        merge(&mut document["properties"]["storageProfile"]["osDisk"], os_disk);
        document
    }

    pub fn boot_diagnostics(&self, request: &Request, id: &Id) -> Answer {
        let vm = self.vm(id)?;
        let diagnostics = &vm.requested["properties"]["diagnosticsProfile"]["bootDiagnostics"];
        require(diagnostics["enabled"] == true, || {
            Refusal::not_allowed("Boot diagnostics are not enabled for this VM.")
        })?;
        let url = format!(
            "{}/bootdiagnostics/{}/serialconsole.log?sig={SIGNATURE}",
            request.origin, vm.uid
        );
        Ok(Reply::json(200, &json!({ "serialConsoleLogBlobUri": url })))
    }

    /// Blob storage's part. It goes by the signature, and on Azure it is another host.
    pub fn serial_log(&mut self, request: &Request, uid: &str) -> Reply {
        if request.header("authorization").is_some() {
            self.violations.push("a token was sent to blob storage".into());
        }
        match self.vms.values().find(|vm| vm.uid == uid) {
            _ if request.param("sig") != Some(SIGNATURE) => Reply::empty(403),
            Some(vm) => {
                let log = self.machines.console(vm.id.name()).into_bytes();
                let Some(range) = request.header("range") else {
                    return Reply::text(200, log);
                };
                let start = range.strip_prefix("bytes=").and_then(|it| it.strip_suffix('-'));
                let rest = start.and_then(|start| log.get(start.parse().ok()?..));
                rest.map_or(Reply::empty(416), |rest| Reply::text(206, rest.to_vec()))
            }
            None => Reply::empty(404),
        }
    }
}

impl Vm {
    pub(super) fn etag(&self) -> String {
        format!("\"{}\"", self.etag)
    }

    fn instance_view(&self) -> Value {
        let state = self.phase.name();
        let provisioning = match &self.phase {
            Phase::Failed(refusal) => json!({
                "code": format!("ProvisioningState/failed/{}", refusal.code),
                "level": "Error",
                "displayStatus": "Provisioning failed",
                "message": refusal.message,
            }),
            _ => json!({
                "code": format!("ProvisioningState/{}", state.to_lowercase()),
                "level": "Info",
                "displayStatus": state,
            }),
        };
        let power = match self.phase {
            Phase::Creating => "starting",
            Phase::Succeeded if self.finished => "running",
            _ if self.powered => "running",
            _ => "deallocated",
        };
        let power = json!({
            "code": format!("PowerState/{power}"),
            "level": "Info",
            "displayStatus": format!("VM {power}"),
        });
        json!({ "hyperVGeneration": "V2", "statuses": [provisioning, power] })
    }
}
