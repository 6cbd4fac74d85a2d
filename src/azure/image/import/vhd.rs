//! The footer that makes a raw disk a fixed VHD, which is the only form that Azure takes.

pub const FOOTER_BYTES: usize = 512;
pub const COOKIE: &[u8] = b"conectix";

const FIXED: u32 = 2;
const SIZE_AT: usize = 48;
const TYPE_AT: usize = 60;
const CHECKSUM_AT: usize = 64;

pub type Footer = [u8; FOOTER_BYTES];

/// For a disk of `size` bytes. It has no date, so that each run makes the same.
pub fn footer(size: u64, id: &[u8; 16]) -> Footer {
    let (cylinders, heads, sectors) = geometry(size / 512);
    let fields: [(usize, &[u8]); 12] = [
        (0, COOKIE),
        // The one feature that is always set, the format's version, and "no further header".
        (8, &2_u32.to_be_bytes()),
        (12, &0x1_0000_u32.to_be_bytes()),
        (16, &u64::MAX.to_be_bytes()),
        // The program that made it, and its host. The format knows only Windows and the Mac.
        (28, b"ppaz"),
        (36, b"Wi2k"),
        (40, &size.to_be_bytes()),
        (SIZE_AT, &size.to_be_bytes()),
        (56, &cylinders.to_be_bytes()),
        (58, &[heads, sectors]),
        (TYPE_AT, &FIXED.to_be_bytes()),
        (68, id),
    ];
    let mut footer = [0; FOOTER_BYTES];
    for (at, bytes) in fields {
        footer[at..at + bytes.len()].copy_from_slice(bytes);
    }
    let checksum = !footer.iter().map(|byte| u32::from(*byte)).sum::<u32>();
    footer[CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_be_bytes());
    footer
}

/// The size of the disk, if this is the footer of a fixed VHD.
pub fn fixed_size(footer: &Footer) -> Option<u64> {
    let is_fixed =
        footer.starts_with(COOKIE) && footer[TYPE_AT..].starts_with(&FIXED.to_be_bytes());
    footer[SIZE_AT..].first_chunk().filter(|_| is_fixed).map(|size| u64::from_be_bytes(*size))
}

/// Cylinders, heads and sectors to a track, as the format prescribes them.
fn geometry(sectors: u64) -> (u16, u8, u8) {
    let sectors = sectors.min(65_535 * 16 * 255);
    let few_heads = (sectors / 17).div_ceil(1024).max(4);
    let (heads, per_track) = if sectors >= 65_535 * 16 * 63 {
        (16, 255)
    } else if few_heads <= 16 && sectors / 17 < few_heads * 1024 {
        (few_heads, 17)
    } else if sectors / 31 < 16 * 1024 {
        (16, 31)
    } else {
        (16, 63)
    };
    ((sectors / per_track / heads) as u16, heads as u8, per_track as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_geometry_is_the_formats() {
        for (mib, expected) in [
            (20, (602, 4, 17)),
            (200, (825, 16, 31)),
            (4096, (8322, 16, 63)),
            (1 << 20, (65_535, 16, 255)),
        ] {
            assert_eq!(geometry(mib * 2048), expected, "{mib} MiB");
        }
    }
}
