//! The rules for a VM's PUT that hold whatever is in the subscription.

use super::body::{self, Body, Encryption, Priority};
use crate::sim::arm::capacity::Placement;
use crate::sim::arm::images::Image;
use crate::sim::arm::rules;
use crate::sim::arm::sizes::{self, Size, ZONES};
use crate::sim::arm::wire::{Refusal, require};

pub fn bad_request(message: impl Into<String>) -> Refusal {
    Refusal::new(400, "BadRequest", message)
}

pub fn placement(body: &Body) -> Result<Placement, Refusal> {
    let properties = &body.properties;
    let name = &properties.hardware_profile.vm_size;
    let size = sizes::find(name).ok_or_else(|| {
        Refusal::invalid(
            "vmSize",
            format!("The value {name} provided for the VM size is not valid."),
        )
    })?;
    let zone = match body.zones.as_deref().unwrap_or_default() {
        [] => None,
        [zone] if ZONES.contains(&zone.as_str()) => Some(zone.clone()),
        zones => {
            let message = format!("The zones {zones:?} are not supported: give one of {ZONES:?}.");
            return Err(Refusal::new(400, "AvailabilityZoneNotSupported", message));
        }
    };
    let spot = properties.priority == Some(Priority::Spot);
    require(
        spot || (properties.eviction_policy.is_none() && properties.billing_profile.is_none()),
        || Refusal::invalid("evictionPolicy", "Only a Spot VM has an eviction policy or a price."),
    )?;
    Ok(Placement { size, zone, spot })
}

pub fn check_login(os: &body::Os) -> Result<(), Refusal> {
    rules::computer_name(&os.computer_name)?;
    rules::user_name(&os.admin_username)?;
    let linux = os.linux_configuration.as_ref();
    let keys = linux.and_then(|linux| linux.ssh.as_ref()).map_or(&[][..], |ssh| &ssh.public_keys);
    let path = format!("/home/{}/.ssh/authorized_keys", os.admin_username);
    for key in keys {
        rules::ssh_key(&key.key_data)?;
        require(key.path == path, || {
            Refusal::invalid(
                "linuxConfiguration.ssh.publicKeys.path",
                format!("The path must be {path}."),
            )
        })?;
    }
    let can_log_in = match linux.and_then(|linux| linux.disable_password_authentication) {
        Some(true) => !keys.is_empty(),
        _ => os.admin_password.is_some(),
    };
    require(can_log_in, || {
        Refusal::invalid(
            "linuxConfiguration",
            "Give a password, or disable passwords and give a key.",
        )
    })
}

fn check_boot(size: &Size, image: &Image) -> Result<(), Refusal> {
    let name = size.name;
    require(!image.is_specialized, || {
        Refusal::invalid("osProfile", "An osProfile is not allowed with a specialized image.")
    })?;
    require(image.controllers.contains(if size.nvme_only { "nvme" } else { "scsi" }), || {
        let message = format!(
            "The VM size '{name}' cannot boot with OS image or disk: their controllers differ."
        );
        Refusal::invalid("vmSize", message)
    })?;
    require(size.generations.contains(&image.generation), || {
        let generation = image.generation.trim_start_matches('V');
        bad_request(format!(
            "The VM size '{name}' cannot boot Hypervisor Generation '{generation}'."
        ))
    })?;
    require(size.architecture.eq_ignore_ascii_case(&image.architecture), || {
        bad_request(format!("The VM size '{name}' has no {} processor.", image.architecture))
    })
}

/// Premium disks need a size with `PremiumIO`.
pub fn check_storage_type(size: &Size, kind: &str, target: &'static str) -> Result<(), Refusal> {
    require(size.premium || !kind.starts_with("Premium"), || {
        let message =
            format!("The VM size {} does not support the storage account type {kind}.", size.name);
        Refusal::invalid(target, message)
    })
}

/// The size, the image, the security profile and the OS disk must agree.
pub fn check_security(
    properties: &body::Properties,
    size: &Size,
    image: &Image,
) -> Result<(), Refusal> {
    let security = properties.security_profile.as_ref();
    let confidential = security.and_then(|s| s.security_type.as_deref()) == Some("ConfidentialVM");
    let disk = properties.storage_profile.os_disk.managed_disk.as_ref();
    let encryption =
        disk.and_then(|disk| disk.security_profile.as_ref()).map(|p| p.security_encryption_type);
    let uefi = security.and_then(|security| security.uefi_settings.as_ref());
    let name = size.name;

    check_boot(size, image)?;
    require(confidential || size.confidential.is_none(), || {
        bad_request(format!(
            "A VM of the size '{name}' cannot be made with '<NULL>' security type."
        ))
    })?;
    require(!confidential || size.confidential.is_some(), || {
        bad_request(format!(
            "The size '{name}' is not supported for creation of VMs that are confidential."
        ))
    })?;
    let asked_gb = properties.storage_profile.os_disk.disk_size_gb;
    require(asked_gb.is_none_or(|gb| u64::from(gb) >= image.disk_gb), || {
        let message = format!("The disk size is smaller than the image's {} GB.", image.disk_gb);
        Refusal::not_allowed(message).target("osDisk.diskSizeGB")
    })?;
    require(confidential == encryption.is_some(), || {
        bad_request("The security type ConfidentialVM and securityEncryptionType go together.")
    })?;
    if security.and_then(|security| security.security_type.as_deref()) == Some("TrustedLaunch") {
        return require(
            image.generation == "V2" && image.security_type.contains("trustedlaunch"),
            || bad_request("The image does not support the security type TrustedLaunch."),
        );
    }
    if !confidential {
        return require(
            !["confidentialvm", "trustedlaunch"].contains(&&*image.security_type),
            || bad_request("The image needs the security type that it declares."),
        );
    }
    require(image.security_type.contains("confidentialvm"), || {
        bad_request("The image does not support the security type ConfidentialVM.")
    })?;
    require(uefi.is_some_and(|uefi| uefi.v_tpm_enabled == Some(true)), || {
        bad_request("A confidential VM needs vTpmEnabled.")
    })?;
    match encryption {
        Some(Encryption::DiskWithGuestState) => {
            let secure_boot = uefi.is_some_and(|uefi| uefi.secure_boot_enabled == Some(true));
            require(secure_boot, || bad_request("DiskWithVMGuestState needs secure boot."))
        }
        Some(Encryption::NonPersistedTpm) => {
            require(size.confidential == Some("TDX"), || bad_request("NonPersistedTPM needs TDX."))
        }
        _ => Ok(()),
    }
}
