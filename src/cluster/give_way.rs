//! Asks other nodes to give up warm VMs whose quota a pod needs.
//!
//! Only its own daemon knows that no pod has just claimed a warm VM, so no other may delete it. Each
//! node reports its idle vCPUs in its Lease, and finds a request for them in an annotation there.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::runtime::watcher::Event;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::info;

use super::api::Feature;
use super::node_report::{Filed, Vcpus};
use super::view::{WATCH_AGAIN_AFTER, watch_until_failure};
use super::{Cluster, Error};
use crate::clock;

const ANNOTATION: &str = "peerpod-azure/give-way";
/// The pod has stopped waiting by then.
const STALE_AFTER: Duration = Duration::from_secs(120);

#[derive(Deserialize, Serialize, PartialEq)]
struct Request {
    vcpus: Vcpus,
    at: Timestamp,
}

impl Cluster {
    /// Asks only if the other nodes together can free that much. Returns whether it has.
    pub async fn ask_for_quota(&self, wanted: &Vcpus) -> bool {
        let asked = self.try_asking_for_quota(wanted).await;
        asked.inspect_err(|error| self.api.report(Feature::GiveWay, error)).unwrap_or(false)
    }

    async fn try_asking_for_quota(&self, wanted: &Vcpus) -> Result<bool, Error> {
        let offer = |lease: &Lease| {
            let Filed { node, report, is_current } = Filed::read(lease)?;
            let is_other = is_current && node != self.options.node_name;
            Some((lease.metadata.name.clone().filter(|_| is_other)?, report.idle_vcpus))
        };
        let mut offers = Vec::from_iter(self.ours::<Lease>().await?.iter().filter_map(offer));
        // So that pods which are short at the same time do not all count on one node.
        fastrand::shuffle(&mut offers);
        let Some(shares) = shares(wanted, offers) else { return Ok(false) };
        for (lease, count) in shares {
            let request =
                Request { vcpus: Vcpus { count, ..wanted.clone() }, at: Timestamp::now() };
            let patch =
                json!({"metadata": {"annotations": {ANNOTATION: json!(request).to_string()}}});
            self.own_leases()?.patch(&lease, patch).await?;
            info!("asked for {count} vCPUs of warm VMs, in the Lease {lease}");
        }
        Ok(true)
    }

    /// Calls `give_way` once for each request to this node.
    pub async fn hear_requests_for_quota(&self, give_way: impl Fn(&Vcpus)) -> Infallible {
        let mut last = None;
        loop {
            let Some(node_uid) = self.node_uid() else {
                clock::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let hear = |event| {
                if let Event::InitApply(lease) | Event::Apply(lease) = event
                    && let Some(request) = fresh_request(&lease)
                    && last.as_ref() != Some(&request)
                {
                    give_way(&request.vcpus);
                    last = Some(request);
                }
            };
            let own = format!("metadata.name={}", self.report_name(&node_uid));
            let namespace = self.own_namespace();
            watch_until_failure(&self.api, |api| api.within(namespace), &own, hear).await;
            clock::sleep(clock::jittered(WATCH_AGAIN_AFTER)).await;
        }
    }
}

fn fresh_request(lease: &Lease) -> Option<Request> {
    let text = lease.metadata.annotations.as_ref()?.get(ANNOTATION)?;
    let request: Request = serde_json::from_str(text).ok()?;
    (Timestamp::now().duration_since(request.at).unsigned_abs() < STALE_AFTER).then_some(request)
}

/// What to ask of whom, or `None` if all that is idle would not be enough.
fn shares(wanted: &Vcpus, offers: Vec<(String, Vec<Vcpus>)>) -> Option<Vec<(String, u32)>> {
    let (mut missing, mut shares) = (wanted.count, Vec::new());
    for (lease, idle) in offers {
        let usable =
            idle.iter().filter(|idle| wanted.is_served_by(idle.family.as_deref(), idle.spot));
        let share = usable.map(|idle| idle.count).fold(0, u32::saturating_add).min(missing);
        missing -= share;
        shares.extend((share > 0).then_some((lease, share)));
    }
    (missing == 0).then_some(shares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_asked_for_what_is_missing_and_only_if_that_is_enough() {
        let vcpus = |family: Option<&str>, spot, count| Vcpus {
            family: family.map(Into::into),
            spot,
            count,
        };
        let of = |wanted| {
            let offers = [
                ("one", vec![vcpus(Some("a"), false, 2), vcpus(Some("b"), false, 8)]),
                ("spot", vec![vcpus(Some("a"), true, 8)]),
                ("two", vec![vcpus(Some("a"), false, 4)]),
            ];
            shares(&wanted, offers.map(|(lease, idle)| (lease.to_owned(), idle)).into())
        };
        assert_eq!(
            of(vcpus(Some("a"), false, 4)),
            Some(vec![("one".into(), 2), ("two".into(), 2)])
        );
        assert_eq!(of(vcpus(Some("a"), false, 7)), None);
        assert_eq!(of(vcpus(None, false, 7)), Some(vec![("one".into(), 7)]));
        assert_eq!(of(vcpus(None, true, 2)), Some(vec![("spot".into(), 2)]));
    }
}
