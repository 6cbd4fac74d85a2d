//! This node's relays, as `status` shows them.

use crate::cluster::RelayReport;
use crate::pod::{PodName, SandboxId};
use crate::relay::Summary;

/// The report is an annotation, which has a size limit.
const MAX_NAMES: usize = 10;

/// Only an older relay's pods are named: they are what keeps it running.
pub fn describe(
    relays: Vec<Summary>,
    pod_of: impl Fn(&SandboxId) -> Option<PodName>,
) -> Vec<RelayReport> {
    let report = |Summary { name, version, is_current, sandboxes }| {
        let named = sandboxes.iter().flatten().filter(|_| !is_current);
        let mut pod_names =
            Vec::from_iter(named.filter_map(|it| Some(pod_of(&it.id)?.to_string())));
        pod_names.sort();
        pod_names.truncate(MAX_NAMES);
        RelayReport {
            name,
            version,
            current: is_current,
            pods: sandboxes.map(|it| it.len()),
            pod_names,
        }
    };
    relays.into_iter().map(report).collect()
}

/// A relay that hangs outlives its pod's deletion, and its replacement makes the node healthy again.
pub fn warning(relays: &[RelayReport]) -> Option<String> {
    let silent = relays.iter().find(|relay| relay.pods.is_none() && !relay.current)?;
    relays.iter().any(|relay| relay.current).then(|| {
        format!(
            "the older relay {} does not answer, so this node sweeps no VM. If that lasts, delete its \
             pod with --grace-period=1, which ends the peer pods that it holds",
            silent.name
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_relay_draws_a_warning_where_the_node_is_otherwise_healthy() {
        let relay = |current, pods| RelayReport { current, pods, ..RelayReport::default() };
        assert!(warning(&[relay(true, Some(1)), relay(false, None)]).is_some());
        assert_eq!(warning(&[relay(true, Some(1)), relay(false, Some(2))]), None);
        assert_eq!(warning(&[relay(false, None)]), None);
    }
}
