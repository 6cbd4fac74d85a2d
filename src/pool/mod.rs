//! Warm VMs: booted for no pod, kept for each profile that asks, and handed out once each.
//!
//! The VMs themselves are in the ledger of [`crate::vms`] like any other.
//!
//! | File | Its part |
//! |---|---|
//! | `shape` | What makes a VM the one that a pod would ask for |
//! | `arrivals`, `policy`, `plan`, `pace` | Decide how many of each shape to keep, and when to ask for one |
//! | `stock`, `slot` | Hold a profile's VMs, each with its task |
//! | `boot`, `stored`, `vm` | Get a VM from Azure or from the last daemon, and reach its guest |

mod arrivals;
mod boot;
mod miss;
mod pace;
mod plan;
mod policy;
mod request;
mod shape;
mod slot;
mod stock;
mod stored;
mod taken;
#[cfg(test)]
mod tests;
mod upkeep;
mod vm;

pub use self::miss::Miss;
pub use self::request::PoolRequest;
pub use self::upkeep::{Attempt, Pool, Services};
pub use self::vm::WarmVm;
