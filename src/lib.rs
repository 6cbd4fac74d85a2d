//! Gives each Kata peer pod its own Azure confidential VM.
//!
//! The product is the `peerpod-azure` binary; `docs/dev/architecture.md` maps the modules.

pub mod cli;

mod admission;
mod azure;
mod clock;
mod cluster;
mod config;
mod csi;
mod daemon;
mod descriptors;
mod fail_point;
mod guest;
mod health;
mod journal;
mod json;
mod pod;
mod pool;
mod printable;
mod problem;
mod profile;
mod proto;
mod relay;
mod rpc;
mod sandbox;
mod secret;
mod selftest;
mod shell;
#[cfg(feature = "sim")]
mod sim;
mod socket;
mod task;
mod telemetry;
mod ttrpc;
mod tunnel;
mod vms;
mod volumes;
mod wildcard;
mod workloads;
