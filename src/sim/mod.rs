//! A simulated Azure and Kubernetes node, on which the real daemon runs unchanged.
//!
//! [`isolate`] moves the process into namespaces of its own, and [`World`] furnishes them.
//! Nothing here uses the daemon's `azure`, `guest` or `tunnel` modules, so that it cannot share
//! their mistakes. `docs/dev/simulator.md` is the manual.

pub mod arm;
mod control;
mod disks;
mod fleet;
pub mod guest;
mod https;
pub mod isolate;
mod net;
mod world;

pub use net::pods::{Pod, PodSpec};
pub use world::{CONTROL, HYPERVISOR_SOCKET, World};
