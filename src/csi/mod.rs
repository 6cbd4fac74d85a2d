//! The CSI driver that gives peer pods Azure managed disks.

#![allow(dead_code, reason = "the node service and the controller are to come")]

mod capability;
mod identity;

/// The driver's name, in the CSIDriver, the StorageClass and each PersistentVolume.
pub const DRIVER: &str = "disk.csi.peerpod-azure";
