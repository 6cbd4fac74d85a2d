//! The rules by which a size must agree with the image and the settings. No I/O.
//!
//! The preflight and the choice of a pod's size both go by them, so what one passes the other takes.

use super::image::Traits;
use super::{Objection, Options, Size, Spot};

/// Why Azure would refuse every VM of this size. The detail completes "the size is …".
pub(super) fn disagreement(options: &Options, image: &Traits, size: &Size) -> Option<Objection> {
    let object = |detail: &str, fix: &str| Some(Objection::new(detail, fix));
    match (size.confidential, options.confidential) {
        (Some(false), true) => {
            let fix = "choose one such as Standard_DC2as_v5, or set DISABLECVM=true";
            return object("not a confidential size", fix);
        }
        (Some(true), false) => {
            return object(
                "confidential, and DISABLECVM is set",
                "set AZURE_INSTANCE_SIZE to an ordinary one such as Standard_D2as_v5, or unset DISABLECVM",
            );
        }
        _ => {}
    }

    for (what, sizes, images) in [
        ("architecture", &size.architecture, &image.architecture),
        ("Hyper-V generation", &size.generations, &image.generation),
        ("disk controller", &size.controllers, &image.controllers),
    ] {
        if let (Some(sizes), Some(images)) = (sizes, images)
            && !items(sizes).any(|item| has(images, item))
        {
            return object(
                &format!("only for the {what} {sizes}, and the image is for {images}"),
                &format!("choose a size with the {what} {images}, or an image for {sizes}"),
            );
        }
    }

    if size.premium == Some(false) && options.os_disk_type.starts_with("Premium") {
        return object(
            &format!("without Premium disks, and AZURE_OS_DISK_TYPE is {}", options.os_disk_type),
            "set AZURE_OS_DISK_TYPE=StandardSSD_LRS, or choose a size with Premium disks",
        );
    }
    if size.spot == Some(false) && options.spot == Spot::Only {
        return object("not offered as Spot", "unset AZURE_SPOT, or choose another size");
    }
    if options.trusted_launch && size.trusted_launch == Some(false) {
        return object(
            "without Trusted Launch",
            "unset AZURE_TRUSTED_LAUNCH, or choose another size",
        );
    }
    if options.capacity_reservation.is_some() && size.reservable == Some(false) {
        let fix = "unset AZURE_CAPACITY_RESERVATION_GROUP_ID, or choose another size";
        return object("not offered for capacity reservations", fix);
    }
    None
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

fn has(list: &str, wanted: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(wanted))
}
