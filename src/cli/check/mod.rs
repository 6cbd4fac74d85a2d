//! `check`: the daemon's preflight by itself, and what admission would say of pods.

mod command;
mod pods;
mod settings;

pub use command::{Args, run};
