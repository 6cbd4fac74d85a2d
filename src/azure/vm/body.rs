//! The one request that makes a VM together with its NIC, OS disk and public IP.

use std::collections::BTreeMap;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use azure_mgmt_compute::package_2024_07_01::models::{
    self as m, virtual_machine_network_interface_configuration_properties as nic,
    virtual_machine_public_ip_address_configuration_properties as ip,
};
use serde_json::{Value, json};
use ssh_key::public::{Ed25519PublicKey, KeyData};

use crate::azure::{Disk, Image, Options, Owner, Placement, ResourceId};
use crate::secret::Secret;

/// What differs from one pod's VM to the next.
pub struct VmSpec<'a> {
    pub id: &'a ResourceId,
    pub owner: &'a Owner,
    pub profile: &'a str,
    /// From the pod's labels.
    pub tags: &'a BTreeMap<String, String>,
    pub placement: &'a Placement,
    pub image: &'a Image,
    pub disks: &'a [Disk],
    pub user_data: &'a Secret,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("cannot generate an SSH key")]
    Key,
    #[error("cannot encode the request: {0}")]
    Json(#[from] serde_json::Error),
}

pub fn request_body(options: &Options, spec: &VmSpec<'_>) -> Result<Value, BodyError> {
    use m::security_profile::SecurityType;
    let (name, is_spot) = (spec.id.name(), spec.placement.is_spot);
    let security_type = (options.confidential.then_some(SecurityType::ConfidentialVm))
        .or(options.trusted_launch.then_some(SecurityType::TrustedLaunch));
    // Azure reserves no capacity for Spot VMs.
    let reservation = options.capacity_reservation.as_ref().filter(|_| !is_spot);
    let tags = json!(spec.owner.tags(spec.profile, &options.tags, spec.tags));
    let properties = m::VirtualMachineProperties {
        hardware_profile: Some(m::HardwareProfile {
            vm_size: Some(m::hardware_profile::VmSize::UnknownValue(
                spec.placement.size.name.clone(),
            )),
            ..Default::default()
        }),
        storage_profile: Some(m::StorageProfile {
            image_reference: Some(image(spec.image)),
            os_disk: Some(os_disk(options, name)),
            data_disks: spec.disks.iter().map(data_disk).collect(),
            ..Default::default()
        }),
        os_profile: Some(os_profile(options, name)?),
        network_profile: Some(network(options, name)),
        security_profile: security_type.map(|security_type| m::SecurityProfile {
            security_type: Some(security_type),
            uefi_settings: Some(m::UefiSettings {
                secure_boot_enabled: Some(options.secure_boot),
                v_tpm_enabled: Some(true),
            }),
            ..Default::default()
        }),
        diagnostics_profile: Some(m::DiagnosticsProfile {
            boot_diagnostics: Some(m::BootDiagnostics { enabled: Some(true), storage_uri: None }),
        }),
        priority: is_spot.then_some(m::Priority::Spot),
        // The default keeps an evicted VM, and its quota, for ever.
        eviction_policy: is_spot.then_some(m::EvictionPolicy::Delete),
        billing_profile: is_spot.then_some(m::BillingProfile { max_price: Some(-1.0) }),
        capacity_reservation: reservation.map(|group| m::CapacityReservationProfile {
            capacity_reservation_group: Some(reference(group)),
        }),
        user_data: Some(spec.user_data.expose().to_owned()),
        ..Default::default()
    };
    let resource =
        m::Resource { tags: Some(tags.clone()), ..m::Resource::new(options.region.clone()) };
    let mut body = serde_json::to_value(m::VirtualMachine {
        properties: Some(properties),
        plan: options.plan_for(spec.image).map(|plan| m::Plan {
            name: Some(plan.name.clone()),
            publisher: Some(plan.publisher.clone()),
            product: Some(plan.product.clone()),
            ..Default::default()
        }),
        zones: spec.placement.zone.iter().cloned().collect(),
        ..m::VirtualMachine::new(resource)
    })?;
    // The model of this map has no room for its entries.
    if let Some(identity) = &options.vm_identity {
        body["identity"] =
            json!({"type": "UserAssigned", "userAssignedIdentities": {identity.as_str(): {}}});
    }
    // These members are newer than the models.
    if options.tag_network {
        let nic = &mut body["properties"]["networkProfile"]["networkInterfaceConfigurations"][0];
        nic["tags"] = tags.clone();
        if options.public_ip {
            let address = &mut nic["properties"]["ipConfigurations"][0]["properties"];
            address["publicIPAddressConfiguration"]["tags"] = tags;
        }
    }
    Ok(body)
}

pub(super) fn os_disk_name(vm: &str) -> String {
    format!("{vm}-disk")
}

fn reference(id: &ResourceId) -> m::SubResource {
    m::SubResource { id: Some(id.to_string()) }
}

fn image(image: &Image) -> m::ImageReference {
    let mut model = m::ImageReference::default();
    match image {
        Image::Private(id) => model.sub_resource = reference(id),
        Image::Community(id) => model.community_gallery_image_id = Some(id.to_string()),
        Image::Shared(id) => model.shared_gallery_image_id = Some(id.to_string()),
    }
    model
}

fn os_disk(options: &Options, vm: &str) -> m::OsDisk {
    use m::vm_disk_security_profile::SecurityEncryptionType::{
        DiskWithVmGuestState, VmGuestStateOnly,
    };
    let key = options
        .disk_encryption_set
        .as_ref()
        .map(|id| m::DiskEncryptionSetParameters { sub_resource: reference(id) });
    m::OsDisk {
        name: Some(os_disk_name(vm)),
        caching: Some(m::Caching::ReadWrite),
        disk_size_gb: options.os_disk_gb.map(i32::from),
        delete_option: Some(m::DeleteOption::Delete),
        managed_disk: Some(m::ManagedDiskParameters {
            storage_account_type: Some(m::StorageAccountType::UnknownValue(
                options.os_disk_type.clone(),
            )),
            security_profile: options.confidential.then(|| m::VmDiskSecurityProfile {
                security_encryption_type: Some(if key.is_some() {
                    DiskWithVmGuestState
                } else {
                    VmGuestStateOnly
                }),
                disk_encryption_set: key.clone(),
            }),
            disk_encryption_set: key.filter(|_| !options.confidential),
            ..Default::default()
        }),
        ..m::OsDisk::new(m::CreateOption::FromImage)
    }
}

fn data_disk(disk: &Disk) -> m::DataDisk {
    m::DataDisk {
        delete_option: Some(m::DeleteOption::Detach),
        managed_disk: Some(m::ManagedDiskParameters {
            sub_resource: reference(&disk.id),
            ..Default::default()
        }),
        ..m::DataDisk::new(disk.lun.into(), m::CreateOption::Attach)
    }
}

fn os_profile(options: &Options, vm: &str) -> Result<m::OsProfile, BodyError> {
    let key = m::SshPublicKey {
        path: Some(format!("/home/{}/.ssh/authorized_keys", options.ssh_user)),
        key_data: Some(options.ssh_key.clone().or_else(throwaway_key).ok_or(BodyError::Key)?),
    };
    // Azure refuses to allow extensions where there is no agent.
    let agent = (!options.provision_vm_agent).then_some(false);
    Ok(m::OsProfile {
        allow_extension_operations: agent,
        computer_name: Some(vm.to_owned()),
        admin_username: Some(options.ssh_user.clone()),
        linux_configuration: Some(m::LinuxConfiguration {
            provision_vm_agent: agent,
            disable_password_authentication: Some(true),
            ssh: Some(m::SshConfiguration { public_keys: vec![key] }),
            ..Default::default()
        }),
        ..Default::default()
    })
}

/// Azure insists on a key when passwords are off. The private half of this one is dropped here.
fn throwaway_key() -> Option<String> {
    let pair = Ed25519KeyPair::generate().ok()?;
    let public = Ed25519PublicKey::try_from(pair.public_key().as_ref()).ok()?;
    ssh_key::PublicKey::from(KeyData::Ed25519(public)).to_openssh().ok()
}

fn network(options: &Options, vm: &str) -> m::NetworkProfile {
    // NIC and public IP share this name, and Azure gives both the same random suffix.
    let name = format!("{vm}-net");
    let address = m::VirtualMachineNetworkInterfaceIpConfiguration {
        name: "ip-config".to_owned(),
        properties: Some(m::VirtualMachineNetworkInterfaceIpConfigurationProperties {
            subnet: Some(reference(&options.subnet)),
            primary: Some(true),
            public_ip_address_configuration: options.public_ip.then(|| public_ip(&name)),
            application_security_groups: options.application_groups.iter().map(reference).collect(),
            load_balancer_backend_address_pools: options
                .backend_pools
                .iter()
                .map(reference)
                .collect(),
            ..Default::default()
        }),
    };
    let properties = m::VirtualMachineNetworkInterfaceConfigurationProperties {
        primary: Some(true),
        delete_option: Some(nic::DeleteOption::Delete),
        network_security_group: options.security_group.as_ref().map(reference),
        ..m::VirtualMachineNetworkInterfaceConfigurationProperties::new(vec![address])
    };
    m::NetworkProfile {
        network_api_version: Some(m::network_profile::NetworkApiVersion::N2020_11_01),
        network_interface_configurations: vec![m::VirtualMachineNetworkInterfaceConfiguration {
            name,
            properties: Some(properties),
        }],
        ..Default::default()
    }
}

/// Standard and static: the default, Basic, is retired and cannot share a subnet with a NAT gateway.
fn public_ip(name: &str) -> m::VirtualMachinePublicIpAddressConfiguration {
    m::VirtualMachinePublicIpAddressConfiguration {
        name: name.to_owned(),
        sku: Some(m::PublicIpAddressSku {
            name: Some(m::public_ip_address_sku::Name::Standard),
            tier: None,
        }),
        properties: Some(m::VirtualMachinePublicIpAddressConfigurationProperties {
            delete_option: Some(ip::DeleteOption::Delete),
            public_ip_allocation_method: Some(ip::PublicIpAllocationMethod::Static),
            ..Default::default()
        }),
    }
}
