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
