//! Each daemon's versions and counts, kept in a Lease for `status` and `withdraw` to read.
//!
//! They change with every pod. On the Node, each change would be sent to all that watch nodes.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::api::Feature;
use super::lease::is_held;
use super::relay_report::RelayReport;
use super::{Cluster, Error, legacy_relay};
use crate::clock;
use crate::problem::Problem;

const ANNOTATION: &str = "peerpod-azure/status";
const RENEW_EVERY: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_secs(10);
/// The next daemon waits for this one's exit.
const LAST_REPORT_LIMIT: Duration = Duration::from_secs(2);
/// After this long with no renewal the daemon counts as gone.
const TERM_SECONDS: i32 = 180;
const MAX_NAME: usize = 253;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct NodeReport {
    pub daemon_version: Option<String>,
    /// The newest first.
    pub relays: Vec<RelayReport>,
    pub pods: usize,
    pub limit: Option<u32>,
    /// In any state, warm ones too.
    pub vms: usize,
    pub warm_vms: usize,
    /// What its warm VMs would free for the pods of other nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idle_vcpus: Vec<Vcpus>,
    pub stuck_deletions: usize,
    /// What is wrong, but stops no pod from starting.
    pub warnings: Vec<String>,
}

/// An amount of one of Azure's quotas.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Vcpus {
    /// `None` for any family.
    pub family: Option<String>,
    /// Spot VMs have a quota of their own.
    pub spot: bool,
    pub count: u32,
}

impl Vcpus {
    /// Whether deleting such a VM frees some of this quota.
    pub fn is_served_by(&self, family: Option<&str>, spot: bool) -> bool {
        spot == self.spot && family.zip(self.family.as_deref()).is_none_or(|(a, b)| a == b)
    }
}

/// All that a daemon tells the cluster about its node.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Standing {
    pub problem: Option<Problem>,
    pub report: NodeReport,
}

impl Standing {
    /// How many warm VMs a pod could take now.
    pub(super) fn usable_warm_vms(&self) -> usize {
        let can_start = self.problem.as_ref().is_none_or(Problem::spares_warm_starts);
        if can_start { self.report.warm_vms } else { 0 }
    }
}

/// A report as it was found.
pub(super) struct Filed {
    pub node: String,
    pub report: NodeReport,
    pub is_current: bool,
}

impl Filed {
    pub fn read(lease: &Lease) -> Option<Self> {
        let (spec, annotations) = (lease.spec.as_ref()?, lease.metadata.annotations.as_ref()?);
        Some(Self {
            node: spec.holder_identity.clone()?,
            report: serde_json::from_str(annotations.get(ANNOTATION)?).ok()?,
            is_current: is_held(spec, Timestamp::now(), Duration::MAX),
        })
    }
}

impl Cluster {
    pub(super) async fn keep_report(&self, mut standing: watch::Receiver<Standing>) -> Infallible {
        let mut is_failing = false;
        let mut label = self.options.legacy_relay_label.as_deref();
        loop {
            let told = standing.borrow().report.clone();
            let Some(node_uid) = self.node_uid() else {
                clock::sleep(Duration::from_secs(1)).await;
                continue;
            };
            if let Some(value) = label.filter(|_| legacy_relay::is_done(&told.relays)) {
                match legacy_relay::end(&self.api, &self.options.node_name, value).await {
                    Ok(()) => label = None,
                    Err(error) => warn!("the relay of release 0.2.0 stays for now: {error}"),
                }
            }
            let outcome = self.file_report(&told, &node_uid).await;
            match &outcome {
                Err(error) if is_failing => debug!("{error}"),
                Err(error) => self.api.report(Feature::NodeReport, error),
                Ok(()) => {}
            }
            is_failing = outcome.is_err();
            let is_transient = outcome.is_err_and(|error| !error.is_forbidden());
            let wait = if is_transient { RETRY_EVERY } else { RENEW_EVERY };
            tokio::select! {
                () = clock::sleep(clock::jittered(wait)) => {}
                Ok(_) = standing.wait_for(|now| now.report != told), if !is_failing => {}
            }
        }
    }

    /// Says what a daemon leaves behind, since a start may have finished while it shut down.
    pub async fn file_last_report(&self, report: &NodeReport) {
        let Some(node_uid) = self.node_uid() else { return };
        if let Ok(Err(error)) =
            timeout(LAST_REPORT_LIMIT, self.file_report(report, &node_uid)).await
        {
            debug!("{error}");
        }
    }

    pub(super) fn report_name(&self, node_uid: &str) -> String {
        let name = format!("peerpod-azure.node.{}", self.options.node_name);
        if name.len() <= MAX_NAME { name } else { format!("peerpod-azure.node.{node_uid}") }
    }

    async fn file_report(&self, report: &NodeReport, node_uid: &str) -> Result<(), Error> {
        let (node, name) = (&self.options.node_name, self.report_name(node_uid));
        // The Lease goes with the Node, unless it is all that would tell of the node's VMs.
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid});
        let owners = Vec::from_iter((report.vms == 0).then_some(owner));
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": name,
                "labels": {"app.kubernetes.io/name": "peerpod-azure"},
                "annotations": {ANNOTATION: json!(report).to_string()},
                "ownerReferences": owners,
            },
            "spec": {
                "holderIdentity": node,
                "leaseDurationSeconds": TERM_SECONDS,
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let leases = self.own_leases()?;
        let applied = leases.apply(&name, lease).await?.metadata;
        // Applying removes nothing that a patch has set.
        if applied.owner_references.is_some_and(|found| found.len() > owners.len()) {
            leases.patch(&name, json!({"metadata": {"ownerReferences": owners}})).await?;
        }
        Ok(())
    }
}
