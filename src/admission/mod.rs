//! Whether a pod would run in a VM as it was written: facts in, findings out, and no I/O.
//!
//! A new rule is a function in [`rules`], under a [`crate::pod::Code`] that has a row in
//! `docs/reference/codes.md`.

mod annotations;
mod check;
mod choice;
mod demand;
mod facts;
mod finding;
mod rules;
mod storage;
#[cfg(test)]
mod tests;

pub use annotations::{INITDATA, Passed, RUNTIME_CLASS};
pub use check::{check, recheck_network};
pub use choice::Choice;
pub use demand::{demand, image};
pub use facts::{Facts, Ipv6Obstacle};
pub use finding::Finding;
pub use storage::Storage;
