//! The size of the disk for a claim.

use tonic::Status;

use crate::proto::csi::CapacityRange;

const GIB: u64 = 1 << 30;
/// For every SKU but Premium SSD v2.
pub const LARGEST_GIB: u32 = 32_767;
pub const LARGEST_V2_GIB: u32 = 65_536;

/// The fewest whole GiB within `range`, and at least one.
pub fn gib(range: CapacityRange, largest: u32) -> Result<u32, Status> {
    let (Ok(least), Ok(most)) =
        (u64::try_from(range.required_bytes), u64::try_from(range.limit_bytes))
    else {
        return Err(Status::invalid_argument("a size cannot be negative"));
    };
    let wanted = least.div_ceil(GIB).max(1);
    let Some(gib) = u32::try_from(wanted).ok().filter(|gib| *gib <= largest) else {
        return Err(Status::out_of_range(format!(
            "{wanted} GiB is more than the {largest} GiB of Azure's largest such disk; ask for less"
        )));
    };
    if most != 0 && wanted * GIB > most {
        return Err(Status::out_of_range(format!(
            "disks come in whole GiB, and {gib} GiB is over the limit of {most} bytes; raise the \
             limit, or leave it out"
        )));
    }
    Ok(gib)
}

pub fn bytes(gib: u32) -> i64 {
    i64::from(gib) << 30
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    #[test]
    fn a_size_is_rounded_up_within_its_limits() {
        for (required_bytes, limit_bytes, expected) in [
            (0, 0, Ok(1)),
            (1, 0, Ok(1)),
            (bytes(8), bytes(8), Ok(8)),
            (bytes(8) + 1, 0, Ok(9)),
            (bytes(LARGEST_GIB), 0, Ok(LARGEST_GIB)),
            (bytes(LARGEST_GIB) + 1, 0, Err(Code::OutOfRange)),
            (i64::MAX, 0, Err(Code::OutOfRange)),
            (1, 1000, Err(Code::OutOfRange)),
            (bytes(2), bytes(1), Err(Code::OutOfRange)),
            (-1, 0, Err(Code::InvalidArgument)),
        ] {
            let range = CapacityRange { required_bytes, limit_bytes };
            assert_eq!(gib(range, LARGEST_GIB).map_err(|it| it.code()), expected, "{range:?}");
        }
    }
}
