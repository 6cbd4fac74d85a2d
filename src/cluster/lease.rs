//! The Lease that elects one daemon to sweep for the whole cluster.
//!
//! It saves Azure's read budget and nothing more. Two sweepers would apply the same rule, so
//! comparing one node's clock with another's is good enough.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;
use tracing::info;

use super::api::Feature;
use super::objects::Objects;
use super::{Cluster, Error};

pub(super) const NAME: &str = "peerpod-azure-sweep";
/// More than the largest list of VMs calls for.
const LONGEST_TERM: Duration = Duration::from_hours(4);

impl Cluster {
    /// Takes or renews the Lease for `term`. False if another node has it, or on any failure.
    pub async fn lead(&self, term: Duration) -> bool {
        match self.take_lease(term).await {
            Ok(leading) => leading,
            Err(error) if error.is_conflict() => false,
            Err(error) => {
                self.api.report(Feature::Lease, &error);
                false
            }
        }
    }

    pub(super) fn own_namespace(&self) -> &str {
        self.options.namespace.as_deref().unwrap_or(self.api.default_namespace())
    }

    pub(super) fn own_leases(&self) -> Result<Objects<Lease>, Error> {
        self.api.within(self.own_namespace())
    }

    async fn take_lease(&self, term: Duration) -> Result<bool, Error> {
        let leases = self.own_leases()?;
        let found = match leases.get(NAME).await {
            Ok(lease) => lease,
            Err(error) if error.is_not_found() => Lease::default(),
            Err(error) => return Err(error),
        };

        // The node is the holder, not the pod, so that a restarted daemon carries on at once.
        let node = &self.options.node_name;
        let before = found.spec.unwrap_or_default();
        let renewing = before.holder_identity.as_ref() == Some(node);
        let now = Timestamp::now();
        if !renewing && is_held(&before, now, term.max(LONGEST_TERM)) {
            return Ok(false);
        }

        let seconds = i32::try_from(term.as_millis().div_ceil(1000)).unwrap_or(i32::MAX);
        let spec = LeaseSpec {
            holder_identity: Some(node.clone()),
            lease_duration_seconds: Some(seconds.max(1)),
            acquire_time: (!renewing).then_some(MicroTime(now)),
            renew_time: Some(MicroTime(now)),
            ..LeaseSpec::default()
        };
        match found.metadata.resource_version {
            Some(version) => {
                let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec});
                leases.patch(NAME, patch).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
                leases.create(&Lease { metadata, spec: Some(spec) }).await?
            }
        };
        if !renewing {
            info!("this daemon now sweeps for the cluster");
        }
        Ok(true)
    }
}

/// A renewal far in the future is a wrong clock's, and must not keep everyone else out. Nor must a
/// term beyond the `longest`.
pub(super) fn is_held(lease: &LeaseSpec, now: Timestamp, longest: Duration) -> bool {
    match (&lease.renew_time, lease.lease_duration_seconds) {
        (Some(MicroTime(renewed)), Some(term)) => {
            now.duration_since(*renewed).unsigned_abs()
                < longest.min(Duration::from_secs(term.max(0) as u64))
        }
        _ => false,
    }
}
