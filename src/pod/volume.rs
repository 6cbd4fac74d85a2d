//! A pod's persistent disks.

/// A CSI direct volume, and the slot that its disk takes on the pod's VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub lun: u8,
    /// Where kubelet would mount it. Containers name this path as a mount's source.
    pub target_path: String,
    /// The managed disk's resource id.
    pub disk_id: String,
    pub fs_type: String,
    pub encrypt_type: Option<String>,
    pub key_id: Option<String>,
}

impl Volume {
    /// That of its PersistentVolume or, for an inline one, of the pod's volume.
    pub fn name(&self) -> &str {
        self.target_path.rsplit('/').nth(1).unwrap_or_default()
    }
}
