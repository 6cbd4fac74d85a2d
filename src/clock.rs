//! The pace of the daemon's built-in waits.
//!
//! Polls, retries and time limits are tuned to Azure, where a VM takes half a minute. `TIME_SCALE`
//! divides them all alike, so that the real binary can be tried against a faster stand-in. Durations
//! that the operator or a caller gave are never scaled.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use backon::{Backoff, BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, Interval, MissedTickBehavior};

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

/// Ticks at once, and then together with every other of that period. Waking an idle process costs
/// more than a short job does, and this way many jobs share one wake-up.
pub fn shared_ticks(period: Duration) -> Interval {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (origin, now) = (*ORIGIN, Instant::now());
    let since_last = now.saturating_duration_since(origin).as_nanos() % period.as_nanos();
    let mut ticks = tokio::time::interval_at(now - Duration::from_nanos_u128(since_last), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn ticks_that_began_apart_come_at_once_and_then_together() {
        let (period, ms) = (Duration::from_millis(200), Duration::from_millis);
        // Past the origin, which a test with another clock may have set.
        tokio::time::advance(Duration::from_hours(24)).await;
        let mut all = Vec::new();
        for _ in 0..3 {
            let (mut ticks, began) = (shared_ticks(period), Instant::now());
            ticks.tick().await;
            assert!(began.elapsed() <= ms(1));
            all.push(ticks);
            tokio::time::advance(ms(270)).await;
        }
        let mut next = Vec::new();
        for ticks in &mut all {
            next.push(ticks.tick().await);
        }
        assert!(next.iter().all(|it| (*it - next[0]).as_nanos() % period.as_nanos() == 0));
    }
}
