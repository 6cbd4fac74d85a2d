//! The built binary against the simulator: one executable, with a module for each topic.

#![cfg(feature = "sim")]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod rig;

mod admission;
mod agreement;
mod bad_input;
mod chaos;
mod cluster_identity;
mod controller;
mod deletion;
mod dual_stack;
mod every_step;
mod faults;
mod forgotten;
mod fresh_evidence;
mod health;
mod isolation;
mod layers;
mod lifecycle;
mod lingering;
mod network;
mod node_service;
mod nodes;
mod operator;
mod other_networks;
mod port_forward;
mod profiles;
mod recovery;
mod redial;
mod relay;
mod restart;
mod secrets;
mod setup;
mod simulator;
mod sizes;
mod sweep;
mod tls;
mod tunnel_guard;
mod tunnel_upkeep;
mod upgrade;
mod view;
mod vm_options;
mod volumes;
mod warm;
