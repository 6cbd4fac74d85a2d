//! A pod's persistent disks.

/// The CSI driver's name, in the CSIDriver, the StorageClass and each PersistentVolume.
pub const DISK_DRIVER: &str = "disk.csi.peerpod-azure";

/// The one file in the directory that our driver gives kubelet in a disk's place. It holds the path
/// of that directory, so that the relay can tell which disk the shim has made a copy of.
pub const DISK_MARKER: &str = ".peerpod-disk";

/// A disk that a CSI driver has published for a pod, and the slot that it takes on the pod's VM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub lun: u8,
    /// Where kubelet would mount it.
    pub target_path: String,
    /// The managed disk's resource id.
    pub disk_id: String,
    pub mount_options: Vec<String>,
    pub is_read_only: bool,
    pub is_encrypted: bool,
}

impl Volume {
    /// That of its PersistentVolume or, for an inline one, of the pod's volume.
    pub fn name(&self) -> &str {
        self.target_path.rsplit('/').nth(1).unwrap_or_default()
    }

    pub fn disk_name(&self) -> &str {
        self.disk_id.rsplit('/').next().unwrap_or_default()
    }
}
