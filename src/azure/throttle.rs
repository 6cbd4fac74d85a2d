//! The gate that every ARM request passes, so that the process as a whole keeps within its budget.
//!
//! Azure meters twice: ARM by kind of request (reads, writes, deletes), and each provider by
//! operation. A request therefore travels in two lanes, and waits for the slower. All nodes that
//! share an identity share the budget, so a lane cannot count tokens itself. It goes by what Azure
//! last said was left, and spaces requests out as that falls.

use std::collections::HashMap;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Request;
use super::error::Refusal;
use crate::clock;
use crate::telemetry::metrics;

/// How long a lane stays shut after a 429 that does not say.
const DEFAULT_CLOSURE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// Creations, deletions and address reads.
    Urgent,
    /// Status polls, lists and checks.
    Background,
}

#[derive(Default)]
pub(super) struct Gate {
    lanes: Mutex<HashMap<&'static str, Lane>>,
}

#[derive(Default)]
struct Lane {
    shut_until: Option<Instant>,
    last_sent: Option<Instant>,
    remaining: Option<u32>,
}

impl Lane {
    fn opens_at(&self, priority: Priority) -> Option<Instant> {
        // Background work slows down sooner and further, which leaves the last tokens to urgent work.
        let (reserve, widest_gap, deference) = match priority {
            Priority::Urgent => (5, Duration::from_millis(500), Duration::ZERO),
            Priority::Background => (40, Duration::from_secs(8), Duration::from_secs(1)),
        };
        let shortfall = reserve - self.remaining.unwrap_or(reserve).min(reserve);
        let gap = widest_gap * shortfall.pow(2) / reserve.pow(2);
        let paced = self.last_sent.map(|sent| sent + clock::scaled(gap));
        paced.max(self.shut_until.map(|until| until + clock::scaled(deference)))
    }
}

impl Gate {
    /// Waits until `request` may be sent.
    pub async fn admit(&self, request: &Request) {
        while let Some(wait) = self.try_admit(request, Instant::now()) {
            tokio::time::sleep(wait).await;
            metrics().arm_throttle_wait.inc_by(wait.as_secs_f64());
        }
    }

    /// Admits the request, or says how long to wait before asking again.
    fn try_admit(&self, request: &Request, now: Instant) -> Option<Duration> {
        let names = [kind(request), request.label];
        let mut lanes = self.lanes.lock();
        let opens =
            names.iter().filter_map(|name| lanes.get(name)?.opens_at(request.priority)).max();
        if let Some(opens) = opens.filter(|opens| *opens > now) {
            return Some(opens - now);
        }
        for name in names {
            lanes.entry(name).or_default().last_sent = Some(now);
        }
        None
    }

    /// Notes what an answer says is left.
    pub fn observe(&self, request: &Request, headers: &HeaderMap) {
        let values = |name: &str| {
            let values = headers.get_all(name).into_iter();
            values.filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','))
        };
        let kind = kind(request);
        let of_kind = ["", "global-"]
            .iter()
            .flat_map(|scope| {
                values(&format!("x-ms-ratelimit-remaining-subscription-{scope}{kind}"))
            })
            .filter_map(|count| count.trim().parse().ok())
            .min();
        let of_operation = values("x-ms-ratelimit-remaining-resource")
            .filter_map(|entry| entry.split_once(';'))
            .filter(|(policy, _)| !is_per_resource(policy))
            .filter_map(|(_, count)| count.trim().parse().ok())
            .min();
        let mut lanes = self.lanes.lock();
        for (name, remaining) in [(kind, of_kind), (request.label, of_operation)] {
            let lane = lanes.entry(name).or_default();
            lane.remaining = remaining.or(lane.remaining);
        }
    }

    /// Shuts the lane that a 429 is about, if it concerns more than the request that got it.
    pub fn refused(&self, request: &Request, refusal: &Refusal) {
        // Network says 429 when it is merely busy with that one resource.
        if refusal.status != Some(StatusCode::TOO_MANY_REQUESTS)
            || refusal.fault.find("RetryableError").is_some()
        {
            return;
        }
        metrics().arm_throttled.inc();
        let policy =
            refusal.fault.find("TooManyRequests").and_then(|fault| fault.target.as_deref());
        let name = match policy {
            Some(policy) if is_per_resource(policy) => return,
            Some(_) => request.label,
            None => kind(request),
        };
        let until = Instant::now() + clock::scaled(refusal.retry_after.unwrap_or(DEFAULT_CLOSURE));
        let mut lanes = self.lanes.lock();
        let lane = lanes.entry(name).or_default();
        lane.shut_until = lane.shut_until.max(Some(until));
        // So that those who waited do not all rush in together.
        lane.remaining = Some(0);
    }
}

fn kind(request: &Request) -> &'static str {
    match request.method {
        Method::GET => "reads",
        Method::DELETE => "deletes",
        _ => "writes",
    }
}

/// Such a bucket belongs to one VM or one operation, and says nothing about the others.
fn is_per_resource(policy: &str) -> bool {
    policy.ends_with("Resource")
}

#[cfg(test)]
mod tests {
    use super::super::error::Fault;
    use super::*;

    fn poll() -> Request {
        Request::get("poll", "", "").background()
    }

    fn read_nic() -> Request {
        Request::get("get_nic", "", "")
    }

    fn gate_after_429(body: &str) -> Gate {
        let status = StatusCode::TOO_MANY_REQUESTS;
        let refusal = Refusal {
            call: String::new(),
            status: Some(status),
            fault: Fault::parse(status, body.as_bytes()),
            request_id: None,
            retry_after: Some(Duration::from_secs(600)),
        };
        let gate = Gate::default();
        gate.refused(&poll(), &refusal);
        gate
    }

    #[test]
    fn a_429_holds_back_exactly_the_requests_that_it_is_about() {
        let compute = |policy| {
            format!(
                r#"{{"code":"OperationNotAllowed","details":[{{"code":"TooManyRequests","target":"{policy}"}}]}}"#
            )
        };
        for (body, held) in [
            (
                r#"{"error":{"code":"SubscriptionRequestsThrottled"}}"#.to_owned(),
                [true, true, false],
            ),
            ("<html>".to_owned(), [true, true, false]),
            (compute("GetOperationSubscriptionMaximum"), [true, false, false]),
            (format!(r#"{{"error":{}}}"#, compute("GetOperation3Min")), [true, false, false]),
            (compute("GetOperationResource"), [false; 3]),
            (r#"{"error":{"code":"RetryableError"}}"#.to_owned(), [false; 3]),
        ] {
            let gate = gate_after_429(&body);
            let requests = [poll(), read_nic(), Request::delete("delete_vm", "", "")];
            let waits = requests.map(|request| gate.try_admit(&request, Instant::now()).is_some());
            assert_eq!(waits, held, "{body}");
        }
    }

    #[test]
    fn address_reads_go_first_after_a_429() {
        let (gate, now) = (gate_after_429(""), Instant::now());
        assert!(gate.try_admit(&read_nic(), now) < gate.try_admit(&poll(), now));
    }

    #[test]
    fn polls_slow_down_as_the_budget_falls_and_address_reads_only_at_its_end() {
        let waits = [200, 30, 10, 0].map(|remaining: u32| {
            let (gate, now) = (Gate::default(), Instant::now());
            gate.try_admit(&poll(), now);
            let name = http::HeaderName::from_static("x-ms-ratelimit-remaining-subscription-reads");
            gate.observe(&poll(), &HeaderMap::from_iter([(name, remaining.into())]));
            (gate.try_admit(&poll(), now), gate.try_admit(&read_nic(), now))
        });
        assert!(waits.is_sorted_by(|more, less| more.0 < less.0), "{waits:?}");
        assert_eq!(waits.map(|(_, urgent)| urgent.is_some()), [false, false, false, true]);
    }
}
