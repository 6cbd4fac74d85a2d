//! The rules, by subject. Each is a function that objects to a pod, or does not.

pub mod annotations;
pub mod initdata;
pub mod network;
pub mod node;
pub mod tenants;
pub mod vm;
pub mod volumes;
