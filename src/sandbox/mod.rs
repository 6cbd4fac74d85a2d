//! The life of a sandbox.

mod options;

pub use options::Options;
