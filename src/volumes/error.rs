//! Why a pod's disks cannot be used.

use std::io;
use std::path::PathBuf;

/// Azure numbers a VM's data disks from 0 to 63.
pub const LUNS: u8 = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list the node's volumes in {}: {cause}", dir.display())]
    List { dir: PathBuf, cause: io::Error },
    #[error(
        "pods on this node have disks, and without this pod's UID there is no telling which are \
         its own"
    )]
    UnknownPod,
    #[error("the pod has disks, and without its Pod there is no telling where they go")]
    NoManifest,
    #[error("the record of the pod's volume, {}, is damaged: {cause}", file.display())]
    Damaged { file: PathBuf, cause: io::Error },
    #[error(
        "the volume at {target_path} names {id:?}, which is not the id of an Azure managed disk"
    )]
    NoDisk { target_path: String, id: String },
    #[error("the volume {volume} is to hold {kind:?}, and a pod VM can make and check only ext4")]
    FileSystem { volume: String, kind: String },
    #[error("the pod has {0} disks, and an Azure VM takes at most {LUNS}")]
    TooMany(usize),
}

impl Error {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::List { .. } => {
                "check DIRECT_VOLUMES_DIR and KUBELET_DIR, and that the daemon's pod mounts them"
            }
            Self::UnknownPod | Self::NoManifest => {
                "the daemon needs to read the Pod from Kubernetes"
            }
            Self::Damaged { .. } => "check the CSI driver that wrote it, and create the pod again",
            Self::NoDisk { .. } => "check its PersistentVolume",
            Self::FileSystem { .. } => "copy its data to a volume with ext4",
            Self::TooMany(_) => "use fewer",
        }
    }
}
