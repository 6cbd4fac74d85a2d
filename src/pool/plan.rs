//! What a node's pools should do now, and which pods they may serve. No I/O.

use super::miss::Miss;
use super::policy::Target;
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

/// What the pool of one profile and shape is after.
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

/// What sets a pod apart from those that a warm VM can serve.
pub struct Pod {
    /// An agent policy of its own, which may refuse the claim.
    pub has_policy: bool,
    /// It outlives its Pod, so only tags that name it keep a sweep off its VM.
    pub is_static: bool,
    pub has_disks: bool,
    pub has_unusual_network: bool,
    pub has_failed_a_claim: bool,
}

/// `problem` is the profile's.
pub fn aim(node: &Node, problem: Option<&Problem>, target: Target) -> Aim {
    let size = match (node, target.count) {
        (Node::Closed(miss), _) => return Aim::Empty(miss.clone()),
        _ if problem.is_some_and(|it| it.refuses_pods) => return Aim::Empty(Miss::Unhealthy),
        (_, Err(miss)) => return Aim::Empty(miss),
        (_, Ok(size)) => size,
    };
    if *node == Node::Unhealthy || problem.is_some() {
        Aim::Hold(size, Miss::Unhealthy)
    } else if *node == Node::InDoubt || !target.may_refill {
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

/// Why no warm VM could serve the pod, if none could.
pub fn obstacle(pod: &Pod) -> Option<Miss> {
    [
        (pod.has_policy, Miss::Policy),
        (pod.is_static, Miss::Static),
        (pod.has_disks, Miss::Volumes),
        (pod.has_unusual_network, Miss::Network),
        (pod.has_failed_a_claim, Miss::FailedClaim),
    ]
    .into_iter()
    .find_map(|(holds, miss)| holds.then_some(miss))
}
