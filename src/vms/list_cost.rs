//! Spaces out the sweeps, so that their lists take no more of Azure's budget as the cluster grows.
//!
//! A list has every VM of the resource group, and a subscription gets 18,000 pages an hour. Unasked,
//! the elected sweeper takes at most 900 of them, and all nodes together 300.

use std::collections::HashSet;
use std::time::Duration;

use crate::azure::Vm;
use crate::clock;

const CLUSTER_PACE: Duration = Duration::from_secs(4);
const NODE_PACE: Duration = Duration::from_secs(12);

/// What the latest list took, and how many nodes it showed to be listing too.
#[derive(Clone, Copy, Default)]
pub(super) struct ListCost {
    pub pages: u32,
    pub nodes: u32,
}

impl ListCost {
    pub fn of(vms: &[Vm], pages: u32) -> Self {
        let nodes: HashSet<_> = vms.iter().filter_map(Vm::owner).map(|owner| owner.node).collect();
        Self { pages, nodes: nodes.len().max(1) as u32 }
    }

    /// Whether one list by each node would be more than their share of an hour.
    pub fn is_high(self) -> bool {
        NODE_PACE * self.pages * self.nodes > Duration::from_secs(3600)
    }

    /// The least wait between two lists by a daemon that has a reason for them.
    pub fn least_wait(self) -> Duration {
        clock::scaled(CLUSTER_PACE * self.pages)
    }

    /// The least wait between two lists by a node that has nothing to look for.
    pub fn least_quiet_wait(self) -> Duration {
        clock::scaled(NODE_PACE * self.pages * self.nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_sweeps_together_stay_under_a_tenth_of_the_limit_at_any_size() {
        for (nodes, pages) in [(1, 1), (10, 2), (500, 100), (500, 250), (5000, 1000)] {
            let cost = ListCost { pages, nodes };
            let hourly = |wait: Duration| f64::from(pages) * 3600.0 / wait.as_secs_f64();
            let all =
                hourly(cost.least_wait()) + f64::from(nodes) * hourly(cost.least_quiet_wait());
            assert!(all < 1800.0, "{all} pages an hour for {nodes} nodes");
        }
    }
}
