//! The optional parts of a VM, some of which rule others out.

use super::ids::resource_id;
use super::reader::Reader;
use super::table::*;
use super::text::{self, Parsed};
use crate::azure::{Plan, ResourceId, Spot};

pub fn spot(text: &str) -> Parsed<Spot> {
    match text::boolean(text) {
        Ok(is_on) => Ok(if is_on { Spot::Only } else { Spot::Never }),
        Err(_) if text.eq_ignore_ascii_case("prefer") => Ok(Spot::Prefer),
        Err(expected) => Err(format!("prefer, {expected}")),
    }
}

pub fn plan(text: &str) -> Result<Plan, &'static str> {
    let parts: Option<Vec<_>> =
        text.split(':').map(|part| text::name(part.trim(), "-_.", 128)).collect();
    let parts = parts.and_then(|parts| <[String; 3]>::try_from(parts).ok());
    let [publisher, product, name] = parts.ok_or("a purchase plan as publisher:product:name")?;
    Ok(Plan { publisher, product, name })
}

pub fn capacity_reservation(r: &mut Reader, spot: Spot) -> Option<ResourceId> {
    let kind = "Microsoft.Compute/capacityReservationGroups";
    let group = r.optional(&RESERVATION_GROUP_ID, |text| resource_id(text, kind));
    if group.is_some() && spot == Spot::Only {
        r.reject(
            &SPOT,
            "false or prefer, since Spot VMs cannot use AZURE_CAPACITY_RESERVATION_GROUP_ID",
        );
    }
    group
}

pub fn trusted_launch(r: &mut Reader, confidential: bool) -> bool {
    let is_on = r.switch(&TRUSTED_LAUNCH);
    if is_on && confidential {
        r.reject(&TRUSTED_LAUNCH, "false for confidential VMs; set DISABLECVM=true to use it");
    }
    is_on
}

pub fn encryption_set(r: &mut Reader, lacks_secure_boot: bool) -> Option<ResourceId> {
    let set = r.optional(&ENCRYPTION_SET_ID, |text| {
        resource_id(text, "Microsoft.Compute/diskEncryptionSets")
    });
    if set.is_some() && lacks_secure_boot {
        r.reject(
            &SECURE_BOOT,
            "true, which a confidential VM needs for AZURE_DISK_ENCRYPTION_SET_ID",
        );
    }
    set
}
