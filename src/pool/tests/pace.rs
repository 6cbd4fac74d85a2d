//! Refills against a model of the two buckets that Azure publishes for a VM's PUT.

use std::time::Duration;

use tokio::time::advance;

use crate::pool::pace::Pace;
use crate::pool::upkeep::TICK;

const STEP: Duration = Duration::from_millis(100);
/// ARM's writes and Compute's creations: the size, and the tokens that each second adds.
const BUCKETS: [(f64, f64); 2] = [(200.0, 10.0), (1500.0, 500.0 / 60.0)];

/// All nodes start in the same tick, with empty pools. Returns the seconds until the last VM is
/// asked for, and the fewest tokens that a pod would have found.
async fn fill(nodes: usize, vms_each: usize) -> (f64, f64) {
    fastrand::seed(1);
    let steps_per_tick = TICK.div_duration_f64(STEP) as usize;
    let mut nodes = Vec::from_iter((0..nodes).map(|_| (Pace::default(), None, vms_each)));
    let (mut tokens, mut fewest, mut step) = (BUCKETS.map(|(size, _)| size), f64::MAX, 0);
    while nodes.iter().any(|(.., missing)| *missing > 0) {
        let ticking = nodes.iter_mut().skip(step % steps_per_tick).step_by(steps_per_tick);
        for (pace, told, missing) in ticking {
            if *missing > 0 && pace.is_due(*told, 0) {
                tokens = tokens.map(|left| left - 1.0);
                let left = tokens[0].min(tokens[1]);
                (*told, *missing, fewest) = (Some(left as u32), *missing - 1, fewest.min(left));
                pace.note_refill();
            }
        }
        for (left, (size, rate)) in tokens.iter_mut().zip(BUCKETS) {
            *left = size.min(*left + rate * STEP.as_secs_f64());
        }
        advance(STEP).await;
        step += 1;
    }
    (step as f64 * STEP.as_secs_f64(), fewest)
}

#[tokio::test(start_paused = true)]
async fn a_node_asks_for_eight_vms_in_less_than_the_shortest_boot() {
    let (seconds, _) = fill(1, 8).await;
    assert!(seconds < 24.0, "{seconds} s");
}

#[tokio::test(start_paused = true)]
async fn a_hundred_nodes_that_fill_at_once_always_leave_tokens_for_pods() {
    // The second is long enough to use up Compute's bucket too.
    for vms_each in [8, 120] {
        let (seconds, fewest) = fill(100, vms_each).await;
        assert!(fewest >= 25.0, "{fewest} tokens with {vms_each} VMs each");
        assert!(seconds < 15.0 * vms_each as f64, "{seconds} s for {vms_each} VMs each");
    }
}

#[test]
fn a_node_waits_for_answers_before_it_asks_for_more() {
    assert_eq!([1, 2].map(|unanswered| Pace::default().is_due(None, unanswered)), [true, false]);
}
