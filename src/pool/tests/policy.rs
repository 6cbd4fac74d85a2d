//! How many VMs each shape gets.

use tokio::time::{Instant, advance};

use super::{MINUTE, SECOND, between};
use crate::pool::miss::Miss;
use crate::pool::policy::{Limits, Policy};
use crate::pool::shape::Shape;

fn plain() -> Shape {
    Shape::default()
}

fn sized(name: impl ToString) -> Shape {
    Shape { size: Some(name.to_string()), ..plain() }
}

fn arrive(policy: &mut Policy, pods: usize, shape: &Shape) {
    (0..pods).for_each(|_| drop(policy.note_pod(shape.clone()).unwrap()));
}

/// The plain shape's, and then the others' in the order of their first pods.
fn counts(policy: &Policy) -> Vec<usize> {
    policy.targets().into_iter().map(|(_, target)| target.count.unwrap_or(0)).collect()
}

#[tokio::test(start_paused = true)]
async fn it_grows_at_once_and_shrinks_as_its_peaks_are_forgotten() {
    let mut policy = between(1, 8);
    arrive(&mut policy, 20, &plain());
    assert_eq!(counts(&policy), [8]);
    advance(30 * MINUTE).await;
    arrive(&mut policy, 3, &plain());
    for (minutes, expected) in [(29, 8), (1, 3), (30, 1)] {
        advance(minutes * MINUTE).await;
        assert_eq!(counts(&policy), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_slower_vms_boot_the_more_a_steady_stream_needs() {
    for (boot, expected) in [(15, 1), (50, 3), (130, 7)] {
        let mut policy = between(0, 8);
        (0..30).for_each(|_| policy.note_ready(&plain(), boot * SECOND));
        for _ in 0..20 {
            arrive(&mut policy, 1, &plain());
            advance(20 * SECOND).await;
        }
        assert_eq!(counts(&policy), [expected], "{boot} s");
    }
}

#[tokio::test(start_paused = true)]
async fn shapes_share_the_room_above_the_least() {
    let mut policy = between(2, 6);
    arrive(&mut policy, 9, &sized("a"));
    assert_eq!(counts(&policy), [2, 4]);
    arrive(&mut policy, 1, &sized("b"));
    assert_eq!(counts(&policy), [2, 3, 1]);
    arrive(&mut policy, 10, &plain());
    assert_eq!(counts(&policy), [3, 2, 1]);
    advance(60 * MINUTE).await;
    arrive(&mut policy, 1, &plain());
    assert_eq!(counts(&policy), [2]);
}

#[tokio::test(start_paused = true)]
async fn one_off_shapes_displace_nothing_and_are_bounded() {
    let mut policy = between(0, 2);
    arrive(&mut policy, 2, &sized("usual"));
    let admitted = (0..100).filter(|number| policy.note_pod(sized(number)).is_ok()).count();
    assert_eq!((admitted, &counts(&policy)[..4]), (30, &[0, 1, 1, 0][..]));
}

#[tokio::test(start_paused = true)]
async fn only_pods_that_could_take_a_vm_keep_a_pool_from_going_idle() {
    let (mut policy, never) =
        (Policy::new(Limits { least: 2, most: 2, idle: MINUTE }), between(2, 2));
    advance(59 * SECOND).await;
    assert_eq!(policy.note_pod(sized("a")), Err(Miss::Size));
    assert_eq!(counts(&policy), [2]);
    advance(SECOND).await;
    assert_eq!((policy.target(&plain()).count, counts(&never)), (Err(Miss::Idle), vec![2]));
    arrive(&mut policy, 1, &plain());
    assert_eq!(counts(&policy), [2]);
}

#[tokio::test(start_paused = true)]
async fn the_last_daemons_vms_count_as_demand_within_todays_limits() {
    let mut policy = between(1, 4);
    for shape in [plain(), plain(), sized("a"), sized("a"), sized("a")] {
        policy.note_left_vm(shape).unwrap();
    }
    assert_eq!(counts(&policy), [2, 2]);
    assert_eq!(between(1, 1).note_left_vm(sized("a")), Err(Miss::Size));
}

async fn seconds_until(is_over: impl Fn() -> bool) -> u64 {
    let began = Instant::now();
    while !is_over() {
        advance(5 * SECOND).await;
    }
    began.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_shapes_failures_back_off_up_to_a_limit_and_a_success_ends_that() {
    let (mut policy, shape) = (between(1, 2), sized("a"));
    arrive(&mut policy, 1, &shape);
    for expected in [30, 60, 120, 240, 480, 900, 900] {
        policy.note_failure(&shape);
        assert!(policy.target(&plain()).may_refill);
        let pause = seconds_until(|| policy.target(&shape).may_refill).await;
        assert!(pause.abs_diff(expected) <= expected / 4 + 5, "{pause} for {expected}");
    }
    policy.note_ready(&shape, MINUTE);
    policy.note_failure(&shape);
    assert!(seconds_until(|| policy.target(&shape).may_refill).await <= 40);
}

#[tokio::test(start_paused = true)]
async fn a_pool_does_not_take_back_at_once_what_it_gave_up() {
    let mut policy = between(2, 2);
    policy.note_given_way();
    assert_eq!(seconds_until(|| policy.target(&plain()).may_refill).await, 120);
}

#[tokio::test(start_paused = true)]
async fn refusals_in_a_row_switch_the_pool_off_and_it_tries_again_ever_more_rarely() {
    let mut policy = between(1, 1);
    let switches_off = |policy: &mut Policy, why| policy.note_refusal(&plain(), why).is_some();
    assert_eq!(["a", "b"].map(|why| switches_off(&mut policy, why)), [false; 2]);
    policy.note_claim(&plain());
    let outcomes = ["c", "d", "e", "f"].map(|why| switches_off(&mut policy, why));
    assert_eq!(outcomes, [false, false, true, false]);
    assert_eq!(policy.target(&plain()).count, Err(Miss::SwitchedOff("e".into())));
    for minutes in [15, 30, 60] {
        assert_eq!(seconds_until(|| counts(&policy) == [1]).await, 60 * minutes);
        assert!(switches_off(&mut policy, "g"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_refusals_of_a_shape_that_a_pod_brought_leave_the_others_on() {
    let (mut policy, shape) = (between(1, 2), sized("a"));
    arrive(&mut policy, 3, &shape);
    (0..3).for_each(|_| drop(policy.note_refusal(&shape, "no")));
    arrive(&mut policy, 1, &sized("b"));
    assert_eq!(counts(&policy), [1, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_retries_of_one_pod_are_no_burst() {
    let mut policy = between(0, 8);
    for _ in 0..200 {
        policy.note_sandbox(Some("failing"), plain()).unwrap();
        advance(10 * SECOND).await;
    }
    assert_eq!(counts(&policy), [1]);
    for uid in [Some("a"), None, None] {
        policy.note_sandbox(uid, plain()).unwrap();
    }
    assert_eq!(counts(&policy), [3]);
}
