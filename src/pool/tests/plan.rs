//! What a node's pools do about their targets.

use crate::pool::miss::Miss;
use crate::pool::plan::Aim::{Empty, Fill, Hold};
use crate::pool::plan::{Aim, Decision, Node, aim, decide};
use crate::pool::policy::Target;
use crate::problem::{Problem, Reason};
use crate::vms::Room;

const AMPLE: Room = Room { now: 100, eventually: 100 };

fn outcome(pools: &[(usize, Aim)], room: Room) -> (Vec<usize>, Option<usize>) {
    let Decision { keep, refill } = decide(pools, room);
    (keep, refill)
}

#[test]
fn ill_health_keeps_the_vms_that_could_still_serve_and_buys_none() {
    let mild = Reason::AzureUnreachable.because("down");
    let grave = Problem { refuses_pods: true, ..mild.clone() };
    for (node, problem, expected) in [
        (Node::Open, None, Fill(2)),
        (Node::InDoubt, None, Hold(2, Miss::Empty)),
        (Node::Unhealthy, None, Hold(2, Miss::Unhealthy)),
        (Node::Open, Some(&mild), Hold(2, Miss::Unhealthy)),
        (Node::Open, Some(&grave), Empty(Miss::Unhealthy)),
        (Node::Closed(Miss::Cordoned), None, Empty(Miss::Cordoned)),
    ] {
        let target = Target { count: Ok(2), may_refill: true };
        assert_eq!(aim(&node, problem, target), expected, "{node:?} {problem:?}");
    }
    assert_eq!(outcome(&[(1, Hold(2, Miss::Unhealthy))], AMPLE), (vec![1], None));
}

#[test]
fn a_paused_pool_holds_and_an_idle_one_empties() {
    let of = |count, may_refill| aim(&Node::Open, None, Target { count, may_refill });
    assert_eq!(of(Ok(2), false), Hold(2, Miss::Empty));
    assert_eq!(outcome(&[(2, of(Err(Miss::Idle), true))], AMPLE), (vec![0], None));
}

#[test]
fn the_pool_with_fewest_is_refilled_within_the_guard_on_cost() {
    let pools = [(2, Fill(5)), (1, Fill(5)), (0, Hold(5, Miss::Empty))];
    for (now, eventually, keep, refill) in [
        (4, 4, [2, 1, 0], Some(1)),
        (3, 3, [2, 1, 0], None),
        // VMs that are being deleted put a refill off, but cost no warm VM its place.
        (0, 4, [2, 1, 0], None),
        (1, 1, [1, 0, 0], None),
        (0, 0, [0, 0, 0], None),
    ] {
        assert_eq!(outcome(&pools, Room { now, eventually }), (keep.to_vec(), refill));
    }
    assert_eq!(outcome(&[(3, Fill(2))], AMPLE), (vec![2], None));
}
