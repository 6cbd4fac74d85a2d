//! The CSI driver that gives peer pods Azure managed disks.

#[allow(dead_code, reason = "the node service is to come")]
mod capability;
mod controller;
mod identity;

pub use controller::serve as serve_controller;

/// The driver's name, in the CSIDriver, the StorageClass and each PersistentVolume.
pub const DRIVER: &str = "disk.csi.peerpod-azure";
