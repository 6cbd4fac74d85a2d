//! What a node's pools should do now, and which pods they may serve. No I/O.

use super::miss::Miss;
use super::policy::Policy;
use crate::problem::Problem;
use crate::vms::Room;

/// What holds for all of a node's pools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Open,
    /// Not all is known yet, or the relay has just failed to answer.
    InDoubt,
    /// Its warm VMs may still serve, and may be all that it can get.
    Unhealthy,
    Closed(Miss),
}

/// What one profile's pool is after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Aim {
    Fill(usize),
    /// Keep up to so many, and ask for none. With what to tell a pod that finds none.
    Hold(usize, Miss),
    Empty(Miss),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decision {
    /// How many VMs each pool may keep.
    pub keep: Vec<usize>,
    /// The pool that is next in line for a VM.
    pub refill: Option<usize>,
}

/// What sets a pod apart from those that a warm VM can serve, but for its size.
#[derive(Default)]
pub struct Pod {
    pub has_initdata: bool,
    pub has_annotated_policy: bool,
    /// It outlives its Pod, so only tags that name it keep a sweep off its VM.
    pub is_static: bool,
    pub has_disks: bool,
    pub has_other_image: bool,
    pub has_unusual_network: bool,
    pub has_failed_a_claim: bool,
}

/// `problem` is the profile's.
pub fn aim(node: &Node, problem: Option<&Problem>, policy: &Policy) -> Aim {
    let size = match (node, policy.target()) {
        (Node::Closed(miss), _) => return Aim::Empty(miss.clone()),
        _ if problem.is_some_and(|it| it.refuses_pods) => return Aim::Empty(Miss::Unhealthy),
        (_, Err(miss)) => return Aim::Empty(miss),
        (_, Ok(size)) => size,
    };
    if *node == Node::Unhealthy || problem.is_some() {
        Aim::Hold(size, Miss::Unhealthy)
    } else if *node == Node::InDoubt || !policy.may_refill() {
        Aim::Hold(size, Miss::Empty)
    } else {
        Aim::Fill(size)
    }
}

/// `pools` are how many VMs each has, and its aim. The one that has fewest is refilled first.
pub fn decide(pools: &[(usize, Aim)], room: Room) -> Decision {
    let mut left = room.eventually;
    let keep = Vec::from_iter(pools.iter().map(|(vms, aim)| {
        let keep = match aim {
            Aim::Fill(size) | Aim::Hold(size, _) => left.min(*vms).min(*size),
            Aim::Empty(_) => 0,
        };
        left -= keep;
        keep
    }));
    let is_short = |&index: &usize| matches!(pools[index].1, Aim::Fill(size) if keep[index] < size);
    let neediest = (0..pools.len()).filter(is_short).min_by_key(|&index| keep[index]);
    Decision { refill: neediest.filter(|_| keep.iter().sum::<usize>() < room.now), keep }
}

/// Why the pod takes no VM from a pool with this aim, if it takes none.
pub fn obstacle(pod: &Pod, aim: &Aim) -> Option<Miss> {
    let own = [
        (pod.has_initdata, Miss::Initdata),
        (pod.has_annotated_policy, Miss::Policy),
        (pod.is_static, Miss::Static),
        (pod.has_disks, Miss::Volumes),
        (pod.has_other_image, Miss::Image),
        (pod.has_unusual_network, Miss::Network),
        (pod.has_failed_a_claim, Miss::FailedClaim),
    ];
    let own = own.into_iter().find_map(|(holds, miss)| holds.then_some(miss));
    own.or_else(|| if let Aim::Empty(miss) = aim { Some(miss.clone()) } else { None })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;

    use super::Aim::{Empty, Fill, Hold};
    use super::*;
    use crate::problem::Reason;

    const MINUTE: Duration = Duration::from_secs(60);
    const AMPLE: Room = Room { now: 100, eventually: 100 };

    fn outcome(pools: &[(usize, Aim)], room: Room) -> (Vec<usize>, Option<usize>) {
        let Decision { keep, refill } = decide(pools, room);
        (keep, refill)
    }

    #[tokio::test(start_paused = true)]
    async fn ill_health_keeps_the_vms_that_could_still_serve_and_buys_none() {
        let policy = Policy::new(2, Duration::ZERO);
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
            assert_eq!(aim(&node, problem, &policy), expected, "{node:?} {problem:?}");
        }
        let held = Hold(2, Miss::Unhealthy);
        assert_eq!(obstacle(&Pod::default(), &held), None);
        assert_eq!(outcome(&[(1, held)], AMPLE), (vec![1], None));
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_pool_empties_and_the_next_pod_brings_it_back() {
        let mut policy = Policy::new(2, MINUTE);
        advance(MINUTE).await;
        let idle = aim(&Node::Open, None, &policy);
        assert_eq!(obstacle(&Pod::default(), &idle), Some(Miss::Idle));
        assert_eq!(outcome(&[(2, idle)], AMPLE), (vec![0], None));
        policy.note_pod();
        assert_eq!(outcome(&[(0, aim(&Node::Open, None, &policy))], AMPLE), (vec![0], Some(0)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pool_does_not_take_back_at_once_what_it_gave_up() {
        let mut policy = Policy::new(2, Duration::ZERO);
        policy.note_given_way();
        advance(MINUTE).await;
        assert_eq!(aim(&Node::Open, None, &policy), Hold(2, Miss::Empty));
        advance(MINUTE).await;
        assert_eq!(aim(&Node::Open, None, &policy), Fill(2));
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

    #[test]
    fn a_pods_own_reason_comes_before_the_pools() {
        let pod = Pod { has_disks: true, has_failed_a_claim: true, ..Pod::default() };
        assert_eq!(obstacle(&pod, &Empty(Miss::Cordoned)), Some(Miss::Volumes));
    }
}
