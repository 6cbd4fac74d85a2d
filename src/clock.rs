//! The pace of the daemon's built-in waits.
//!
//! Polls, retries and time limits are tuned to Azure, where a VM takes half a minute. `TIME_SCALE`
//! divides them all alike, so that the real binary can be tried against a faster stand-in. Durations
//! that the operator or a caller gave are never scaled.

use std::sync::OnceLock;
use std::time::Duration;

use backon::{Backoff, BackoffBuilder, ExponentialBuilder};

static SCALE: OnceLock<u32> = OnceLock::new();

/// Sets the scale for the life of the process. Only the first call counts.
pub fn set_scale(scale: u32) {
    let _ = SCALE.set(scale.max(1));
}

/// A built-in wait, at the process's pace.
pub fn scaled(wait: Duration) -> Duration {
    wait / SCALE.get().copied().unwrap_or(1)
}

/// A built-in time limit. It shrinks like a wait, but not so far that a busy machine trips it.
pub fn limit(limit: Duration) -> Duration {
    scaled(limit).max(limit.min(Duration::from_secs(3)))
}

/// Sleeps for a built-in wait.
pub async fn sleep(wait: Duration) {
    tokio::time::sleep(scaled(wait)).await;
}

/// `wait`, give or take a quarter, so that nodes that started together drift apart.
pub fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(0.75 + fastrand::f64() / 2.0)
}

/// Built-in waits that double from `first` to `longest` without end, with jitter, for `backon`.
pub fn backoff(first: Duration, longest: Duration) -> impl Backoff {
    let waits = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
    waits.without_max_times().build().map(|wait| scaled(jittered(wait)))
}
