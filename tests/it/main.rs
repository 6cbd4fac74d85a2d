//! The built binary against the simulator: one executable, with a module for each topic.

#![cfg(feature = "sim")]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod rig;

mod network;
mod operator;
mod simulator;
mod tls;
