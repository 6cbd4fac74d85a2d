//! Which uses of a volume the driver accepts: an ext4 file system, for one pod at a time.

use tonic::Status;

use crate::printable::shorten;
use crate::proto::csi::VolumeCapability;
use crate::proto::csi::volume_capability::access_mode::Mode;
use crate::proto::csi::volume_capability::{AccessType, MountVolume};

/// The only file system that every pod VM image can make, check and grow.
pub(super) const FILE_SYSTEM: &str = "ext4";

/// A use that is accepted.
#[derive(Debug)]
pub(super) struct Access<'a> {
    pub mount: &'a MountVolume,
    /// Whether the access mode forbids writing. A request may forbid it too.
    pub is_read_only: bool,
    /// Whether it may be published at only one path, as for ReadWriteOncePod.
    pub is_exclusive: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unsupported {
    #[error("the request does not say how the volume is to be used")]
    Incomplete,
    #[error("a peer pod cannot use a disk as a block device; use `volumeMode: Filesystem`")]
    Block,
    #[error(
        "a disk is attached to one pod's VM at a time; use the access mode ReadWriteOnce or \
         ReadWriteOncePod"
    )]
    Shared,
    #[error(
        "a pod VM cannot make or check the file system {0:?}; leave the type out, or use \
         {FILE_SYSTEM}"
    )]
    FileSystem(String),
}

impl From<Unsupported> for Status {
    fn from(error: Unsupported) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub(super) fn accept(capability: &VolumeCapability) -> Result<Access<'_>, Unsupported> {
    let mount = match &capability.access_type {
        Some(AccessType::Mount(mount)) => mount,
        Some(AccessType::Block(_)) => return Err(Unsupported::Block),
        None => return Err(Unsupported::Incomplete),
    };
    let mode = capability.access_mode.unwrap_or_default().mode();
    let is_read_only = match mode {
        Mode::SingleNodeReaderOnly => true,
        Mode::SingleNodeWriter | Mode::SingleNodeSingleWriter | Mode::SingleNodeMultiWriter => {
            false
        }
        Mode::MultiNodeReaderOnly | Mode::MultiNodeSingleWriter | Mode::MultiNodeMultiWriter => {
            return Err(Unsupported::Shared);
        }
        Mode::Unknown => return Err(Unsupported::Incomplete),
    };
    let fs_type = mount.fs_type.trim();
    if !fs_type.is_empty() && !fs_type.eq_ignore_ascii_case(FILE_SYSTEM) {
        return Err(Unsupported::FileSystem(shorten(fs_type, 40)));
    }
    Ok(Access { mount, is_read_only, is_exclusive: mode == Mode::SingleNodeSingleWriter })
}

#[cfg(test)]
pub(super) fn example(mode: Mode, fs_type: &str) -> VolumeCapability {
    let mount = MountVolume { fs_type: fs_type.to_owned(), ..MountVolume::default() };
    VolumeCapability {
        access_type: Some(AccessType::Mount(mount)),
        access_mode: Some(crate::proto::csi::volume_capability::AccessMode { mode: mode.into() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::csi::volume_capability::BlockVolume;

    fn is_read_only(capability: &VolumeCapability) -> Result<bool, Unsupported> {
        accept(capability).map(|access| access.is_read_only)
    }

    #[test]
    fn ext4_for_one_node_is_accepted() {
        for fs_type in ["", "ext4", "EXT4"] {
            for mode in
                [Mode::SingleNodeWriter, Mode::SingleNodeSingleWriter, Mode::SingleNodeMultiWriter]
            {
                assert_eq!(is_read_only(&example(mode, fs_type)), Ok(false));
            }
            assert_eq!(is_read_only(&example(Mode::SingleNodeReaderOnly, fs_type)), Ok(true));
        }
    }

    #[test]
    fn block_mode_several_nodes_and_other_file_systems_are_refused() {
        let good = example(Mode::SingleNodeWriter, "");
        let block = Some(AccessType::Block(BlockVolume {}));
        for (capability, why) in [
            (VolumeCapability { access_type: block, ..good.clone() }, Unsupported::Block),
            (VolumeCapability { access_type: None, ..good.clone() }, Unsupported::Incomplete),
            (VolumeCapability { access_mode: None, ..good }, Unsupported::Incomplete),
            (example(Mode::MultiNodeReaderOnly, ""), Unsupported::Shared),
            (example(Mode::MultiNodeSingleWriter, ""), Unsupported::Shared),
            (example(Mode::MultiNodeMultiWriter, ""), Unsupported::Shared),
            (example(Mode::SingleNodeWriter, "xfs"), Unsupported::FileSystem("xfs".into())),
        ] {
            assert_eq!(is_read_only(&capability), Err(why));
        }
    }
}
