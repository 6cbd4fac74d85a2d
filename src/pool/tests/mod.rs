//! The pool's decisions, on a paused clock.

mod day;
mod pace;
mod plan;
mod policy;

use std::time::Duration;

use super::policy::{Limits, Policy};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn between(least: usize, most: usize) -> Policy {
    Policy::new(Limits { least, most, idle: Duration::ZERO })
}
