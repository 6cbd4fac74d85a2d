//! The CSI driver that gives peer pods Azure managed disks.

mod capability;
mod controller;
mod identity;
pub mod node;

pub use controller::serve as serve_controller;

pub use crate::pod::DISK_DRIVER as DRIVER;
