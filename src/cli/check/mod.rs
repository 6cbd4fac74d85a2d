//! `check`: the daemon's preflight by itself, and what admission would say of pods.

mod command;
mod pods;
mod settings;
mod volumes;

pub use command::{Args, run};
