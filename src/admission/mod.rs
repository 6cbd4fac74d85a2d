//! Whether a pod would run in a VM as it was written: facts in, findings out, and no I/O.

mod check;
mod facts;
mod finding;
mod storage;
mod volumes;

pub use check::check;
pub use facts::Facts;
pub use storage::Storage;
