//! The simulator's networks, built from the kernel's own parts.
//!
//! ```text
//! pod ─ veth ─┐                            ┌─ veth ─ VM ─ vxlan ─ the VM's end of the pod
//! pod ─ veth ─┴─ node ─ veth ─ the router ─┴─ veth ─ VM
//! ```
//!
//! Each name is a network namespace. The node is the one that the simulator itself runs in.

pub mod netlink;
pub mod netns;
pub mod pods;
pub mod vnet;
