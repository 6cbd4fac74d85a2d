//! Seeded days of one node's arrivals, against the pool's policy. `--nocapture` prints the figures.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, advance};

use super::{SECOND, between};
use crate::pool::policy::Policy;
use crate::pool::shape::Shape;
use crate::pool::upkeep::TICK;

const DAY: u32 = 24 * 3600;
/// One day's figures swing by a tenth with its seed.
const DAYS: u64 = 7;

/// The seconds at which pods come. From nine to six there is one every four minutes, and a burst
/// of three to eight every twenty. Around those hours there are two an hour, and at night hardly any.
fn arrivals(seed: u64) -> Vec<u32> {
    let (mut rng, mut pods) = (Rng::with_seed(seed), Vec::new());
    for minute in 0..DAY / 60 {
        let (minutes_per_pod, has_bursts) = match minute / 60 {
            9..18 => (4, true),
            7..9 | 18..21 => (30, false),
            _ => (120, false),
        };
        if rng.u32(..minutes_per_pod) == 0 {
            pods.push(60 * minute + rng.u32(..60));
        }
        if has_bursts && rng.u32(..20) == 0 {
            let size = rng.u32(3..=8);
            pods.extend((0..size).map(|_| 60 * minute + rng.u32(..20)));
        }
    }
    pods.sort_unstable();
    pods
}

#[derive(Debug, Default)]
struct Tally {
    pods: u32,
    /// Those that found a VM ready. One that waits for a booting VM does not count.
    warm: u32,
    idle: Duration,
}

impl Tally {
    async fn of(policy: impl Fn() -> Policy) -> Self {
        let mut tally = Self::default();
        for seed in 0..DAYS {
            tally.add_day(policy(), seed).await;
        }
        tally
    }

    async fn add_day(&mut self, mut policy: Policy, seed: u64) {
        let (plain, mut boots, midnight) = (Shape::default(), Rng::with_seed(seed), Instant::now());
        let mut coming = arrivals(seed).into_iter().map(|it| midnight + it * SECOND).peekable();
        // When each VM is ready.
        let mut vms = Vec::<Instant>::new();
        while midnight.elapsed() < DAY * SECOND {
            let now = Instant::now();
            vms.sort_unstable();
            while coming.next_if(|arrival| *arrival <= now).is_some() {
                policy.note_pod(plain.clone()).unwrap();
                self.pods += 1;
                self.warm += u32::from(!vms.is_empty() && vms.remove(0) <= now);
            }
            let target = policy.target(&plain).count.unwrap();
            vms.truncate(target);
            if vms.len() < target {
                // Azure's recorded creations, and the pool's own few seconds.
                let boot = boots.u32(30..=50) * SECOND;
                policy.note_ready(&plain, boot);
                vms.push(now + boot);
            }
            let quiet = coming.peek().map_or(Duration::MAX, |next| *next - now).min(120 * SECOND);
            let step = if vms.len() < target { TICK } else { quiet };
            self.idle += vms.iter().map(|ready| (now + step) - now.max(*ready)).sum::<Duration>();
            advance(step).await;
        }
    }

    fn warm_share(&self) -> f64 {
        f64::from(self.warm) / f64::from(self.pods)
    }

    fn print(&self, settings: &str) {
        let hours = self.idle.as_secs_f64() / 3600.0 / DAYS as f64;
        let (share, pods) = (100.0 * self.warm_share(), u64::from(self.pods) / DAYS);
        println!(
            "{settings}: {share:.1}% of {pods} pods a day start warm, for {hours:.0} idle hours"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nine_pods_in_ten_start_warm_at_half_the_cost_of_the_fixed_pool_that_does_as_well() {
    let following = Tally::of(|| between(0, 8)).await;
    following.print("WARM_VMS_MAX=8");
    assert!(following.warm_share() >= 0.9, "{following:?}");

    let mut size = 4;
    let fixed = loop {
        let fixed = Tally::of(|| between(size, size)).await;
        fixed.print(&format!("WARM_VMS={size}"));
        if fixed.warm >= following.warm {
            break fixed;
        }
        size += 1;
    };
    assert!(size > 4, "a smaller fixed pool may do as well");
    assert!(following.idle <= fixed.idle / 2, "{following:?} {fixed:?}");
}
