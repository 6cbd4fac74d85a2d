//! Checks a VM's PUT as Compute does, and turns it into a plan.

use std::collections::{BTreeMap, BTreeSet};

use super::body::{self, Body, DeleteOption, Eviction};
use super::checks::{bad_request, check_login, check_security, check_storage_type, placement};
use crate::sim::arm::capacity::Placement;
use crate::sim::arm::id::Id;
use crate::sim::arm::images::Image;
use crate::sim::arm::nics::{NicPlan, PublicIpPlan};
use crate::sim::arm::rules;
use crate::sim::arm::sizes::{self, Size};
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{Refusal, Request, require};

/// A VM that Compute is willing to try to make.
#[derive(Clone)]
pub struct Plan {
    pub placement: Placement,
    /// Eviction switches it off and leaves it in place.
    pub deallocates: bool,
    pub tags: BTreeMap<String, String>,
    pub image_version: Option<String>,
    /// Compute finds this out only in the operation.
    pub lacks_purchase_plan: bool,
    pub user_data: String,
    pub nic: NicPlan,
    pub os_disk: DiskPlan,
    /// By LUN.
    pub data_disks: BTreeMap<u8, DiskPlan>,
}

#[derive(Clone)]
pub struct DiskPlan {
    pub id: Id,
    pub delete: bool,
}

/// Whatever is not told to go with the VM stays.
fn deletes(option: Option<DeleteOption>) -> bool {
    option == Some(DeleteOption::Delete)
}

impl State {
    pub(super) fn plan(&mut self, request: &Request, vm: &Id) -> Result<Plan, Refusal> {
        let body: Body = request.json()?;
        let properties = &body.properties;
        require(request.api_version() >= "2021-03-01", || {
            bad_request("Inline NICs and delete options need api-version 2021-03-01 or later.")
        })?;
        rules::vm_name(vm.name())?;
        sizes::check_location(&body.location)?;
        let tags = body.tags.clone().unwrap_or_default();
        rules::tags(&tags)?;
        self.check_policy(vm, |name| tags.contains_key(name))?;
        let user_data = properties.user_data.clone().unwrap_or_default();
        rules::user_data(&user_data)?;
        check_login(&properties.os_profile)?;
        if let Some(identity) = &body.identity {
            self.check_identity(identity)?;
        }

        let placement = placement(&body)?;
        let storage = &properties.storage_profile;
        let image = self.image(&storage.image_reference)?;
        check_security(properties, placement.size, &image)?;
        self.check_extras(request, vm, &body, &placement)?;
        Ok(Plan {
            deallocates: placement.spot && properties.eviction_policy != Some(Eviction::Delete),
            tags,
            image_version: image.version,
            lacks_purchase_plan: image.has_purchase_plan && body.plan.is_none(),
            user_data,
            nic: self.plan_nic(request, vm, &properties.network_profile, placement.size)?,
            os_disk: self.plan_os_disk(vm, &storage.os_disk, placement.size)?,
            data_disks: self.plan_data_disks(storage, placement.size)?,
            placement,
        })
    }

    fn check_identity(&self, identity: &body::Identity) -> Result<(), Refusal> {
        let assigned: Vec<_> =
            identity.user_assigned_identities.iter().flat_map(|ids| ids.keys()).collect();
        require(identity.r#type.contains("UserAssigned") != assigned.is_empty(), || {
            Refusal::invalid("identity", "The type UserAssigned and its identities go together.")
        })?;
        for id in assigned {
            self.permit_link("Microsoft.ManagedIdentity/userAssignedIdentities/assign/action", id)?;
            require(id.is_a("userAssignedIdentities") && self.store.get(id).is_some(), || {
                Refusal::new(
                    400,
                    "FailedIdentityOperation",
                    format!("Identity {id} was not found."),
                )
            })?;
        }
        Ok(())
    }

    fn image(&self, reference: &body::ImageReference) -> Result<Image, Refusal> {
        let body::ImageReference { id, community_gallery_image_id, shared_gallery_image_id } =
            reference;
        let (id, prefix) = match (id, community_gallery_image_id, shared_gallery_image_id) {
            (Some(id), None, None) => {
                self.permit_link("Microsoft.Compute/galleries/images/versions/read", id)?;
                (id, "/subscriptions/")
            }
            (None, Some(id), None) => (id, "/communitygalleries/"),
            (None, None, Some(id)) => (id, "/sharedgalleries/"),
            _ => {
                return Err(Refusal::invalid("imageReference", "Give exactly one image id."));
            }
        };
        require(id.as_str().to_lowercase().starts_with(prefix), || {
            Refusal::invalid(
                "imageReference",
                format!("The id in this member must begin with {prefix}."),
            )
        })?;
        self.find_image(id)
    }

    fn plan_nic(
        &mut self,
        request: &Request,
        vm: &Id,
        network: &body::Network,
        size: &Size,
    ) -> Result<NicPlan, Refusal> {
        let version = network.network_api_version.as_str();
        let known = version == "2020-11-01"
            || (version == "2022-11-01" && request.api_version() >= "2024-11-01");
        require(known, || {
            Refusal::invalid("networkApiVersion", format!("'{version}' is not supported."))
        })?;
        let [nic] = &network.network_interface_configurations;
        let [configuration] = &nic.properties.ip_configurations;
        let accelerated = nic.properties.enable_accelerated_networking == Some(true);
        require(!accelerated || size.confidential.is_none(), || {
            let message = format!("{} does not support accelerated networking.", size.name);
            Refusal::new(400, "VMSizeIsNotPermittedToEnableAcceleratedNetworking", message)
        })?;

        // The NIC and its public IP share one suffix.
        let suffix = self.random.u32(..);
        let suffixed = |kind: &str, name: &str| {
            let name = format!("{name}-{suffix:08x}");
            rules::network_name(&name)?;
            let id = vm.group().join(&format!("providers/Microsoft.Network/{kind}/{name}"));
            self.permit_link(&format!("Microsoft.Network/{kind}/write"), &id)?;
            Ok::<_, Refusal>(id)
        };
        let joined = |kind: &str, reference: &body::Reference| {
            self.permit_link(&format!("Microsoft.Network/{kind}/join/action"), &reference.id)?;
            Ok::<_, Refusal>(reference.id.clone())
        };
        let public_ip = |ip: &body::PublicIp| {
            let properties = ip.properties.as_ref();
            Ok::<_, Refusal>(PublicIpPlan {
                id: suffixed("publicIPAddresses", &ip.name)?,
                sku: ip.sku.as_ref().map(|sku| sku.name.clone()),
                allocation: properties.and_then(|p| p.allocation.clone()),
                delete: deletes(properties.and_then(|p| p.delete_option)),
            })
        };
        let group = nic.properties.network_security_group.as_ref();
        let pools = configuration.properties.load_balancer_backend_address_pools.iter().flatten();
        rules::network_name(&configuration.name)?;
        Ok(NicPlan {
            id: suffixed("networkInterfaces", &nic.name)?,
            ip_configuration: configuration.name.clone(),
            subnet: joined("virtualNetworks/subnets", &configuration.properties.subnet)?,
            security_group: group
                .map(|group| joined("networkSecurityGroups", group))
                .transpose()?,
            pools: pools
                .map(|pool| joined("loadBalancers/backendAddressPools", pool))
                .collect::<Result<_, _>>()?,
            delete: deletes(nic.properties.delete_option),
            public_ip: configuration.properties.public_ip.as_ref().map(public_ip).transpose()?,
        })
    }

    fn plan_os_disk(
        &mut self,
        vm: &Id,
        disk: &body::OsDisk,
        size: &Size,
    ) -> Result<DiskPlan, Refusal> {
        const TYPES: [&str; 5] =
            ["Standard_LRS", "StandardSSD_LRS", "StandardSSD_ZRS", "Premium_LRS", "Premium_ZRS"];
        require(disk.create_option == "FromImage", || {
            Refusal::invalid("osDisk.createOption", "With an image, it must be FromImage.")
        })?;
        require(disk.disk_size_gb.is_none_or(|gb| (1..=4095).contains(&gb)), || {
            Refusal::invalid("osDisk.diskSizeGB", "The size must be from 1 to 4095 GB.")
        })?;
        if let Some(kind) =
            disk.managed_disk.as_ref().and_then(|d| d.storage_account_type.as_deref())
        {
            const TARGET: &str = "osDisk.managedDisk.storageAccountType";
            require(TYPES.contains(&kind), || {
                Refusal::invalid(TARGET, format!("{kind} cannot be an OS disk."))
            })?;
            check_storage_type(size, kind, TARGET)?;
        }
        let name = match &disk.name {
            Some(name) => rules::disk_name("osDisk.name", name).map(|()| name.clone())?,
            None => format!("{}_OsDisk_1_{:032x}", vm.name(), self.random.u128(..)),
        };
        Ok(DiskPlan {
            id: vm.group().join(&format!("providers/Microsoft.Compute/disks/{name}")),
            delete: deletes(disk.delete_option),
        })
    }

    fn plan_data_disks(
        &self,
        storage: &body::Storage,
        size: &Size,
    ) -> Result<BTreeMap<u8, DiskPlan>, Refusal> {
        let (mut disks, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for disk in storage.data_disks.iter().flatten() {
            let id = &disk.managed_disk.id;
            self.permit_link("Microsoft.Compute/disks/write", id)?;
            require(disk.create_option == "Attach", || {
                Refusal::invalid("dataDisk.createOption", "With a disk's id, it must be Attach.")
            })?;
            require(disk.lun < 64 && !disks.contains_key(&disk.lun) && seen.insert(id), || {
                Refusal::invalid(
                    "dataDisk.lun",
                    "Each disk needs one LUN of its own, from 0 to 63.",
                )
            })?;
            if let Some(disk) = self.disks.get(id) {
                check_storage_type(size, &disk.sku, "dataDisk.managedDisk.storageAccountType")?;
            }
            let delete = deletes(disk.delete_option);
            disks.insert(disk.lun, DiskPlan { id: id.clone(), delete });
        }
        require(disks.len() <= size.data_disks, || {
            let message = format!("{} takes at most {} data disks.", size.name, size.data_disks);
            Refusal::not_allowed(message).target("dataDisks")
        })?;
        Ok(disks)
    }
}
