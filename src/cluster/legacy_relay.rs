//! Ends the relay of release 0.2.0 on this node, once its last pod has gone.
//!
//! That relay exits at once on SIGTERM, so an upgrade must leave its pod alone. The chart keeps its
//! DaemonSet, on every node that lacks the label which is set here.

use serde_json::json;
use tracing::info;

use super::api::Api;
use super::error::Error;
use super::node::Node;
use super::relay_report::RelayReport;

pub const LABEL: &str = "peerpod-azure/legacy-relay-done";

/// Only that relay names no release. One that does not answer could be it.
pub fn is_done(relays: &[RelayReport]) -> bool {
    relays.iter().any(|relay| relay.current)
        && relays.iter().all(|relay| relay.version.is_some() || relay.pods == Some(0))
}

/// Call it only while holding the journal's lock, so that no older daemon gives that relay a pod.
pub async fn end(api: &Api, node: &str, value: &str) -> Result<(), Error> {
    api.all::<Node>().patch(node, json!({"metadata": {"labels": {LABEL: value}}})).await?;
    info!("labelled the node {LABEL}={value}: no relay of release 0.2.0 holds a pod here");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_done_only_on_proof_that_it_holds_no_pod() {
        let relay = |version: Option<&str>, current, pods| RelayReport {
            version: version.map(Into::into),
            current,
            pods,
            ..RelayReport::default()
        };
        let beside_current = |other| is_done(&[relay(Some("0.4.0"), true, Some(1)), other]);
        assert!(beside_current(relay(None, false, Some(0))));
        assert!(beside_current(relay(Some("0.3.0"), false, Some(2))));
        assert!(!beside_current(relay(None, false, Some(1))));
        assert!(!beside_current(relay(None, false, None)));
        assert!(!is_done(&[]));
    }
}
