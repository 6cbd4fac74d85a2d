//! The gate that every ARM request passes, so that the process as a whole keeps within its budget.
//!
//! Azure meters twice: ARM by kind of request (reads, writes, deletes), and each provider by
//! operation. A request therefore travels in two lanes, and waits for the slower. All nodes that
//! share an identity share the budget, so a lane cannot count tokens itself. It goes by what Azure
//! last said was left, and spaces requests out as that falls. Requests of one priority take their
//! turns in order, and neither priority uses up the other's, so all are slowed and none is starved.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::Refusal;
use super::request::{Priority, Request};
use crate::clock;
use crate::telemetry::metrics;

/// How long a lane stays shut after a 429 that does not say.
const DEFAULT_CLOSURE: Duration = Duration::from_secs(5);
/// How fast a reading of what is left grows stale. Every shared bucket refills faster than this.
const REFILL: Duration = Duration::from_secs(1);
/// How often the request at the head of a queue looks whether the lane has eased.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Gate {
    lanes: Mutex<HashMap<&'static str, Lane>>,
}

#[derive(Default)]
struct Lane {
    shut_until: Option<Instant>,
    /// What Azure last said was left, and when.
    remaining: Option<(u32, Instant)>,
    queues: HashMap<Priority, Queue>,
}

#[derive(Default)]
struct Queue {
    /// Held by the request that goes next. Tokio's mutex is fair.
    head: Arc<tokio::sync::Mutex<()>>,
    last_sent: Option<Instant>,
}

impl Lane {
    /// Admits a request, or says how long it has to wait.
    fn try_admit(&mut self, priority: Priority) -> Option<Duration> {
        // Background work slows down sooner and further, which leaves the last tokens to urgent work.
        let (reserve, widest_gap, deference) = match priority {
            Priority::Urgent => (5, Duration::from_millis(500), Duration::ZERO),
            Priority::Background => (40, Duration::from_secs(8), Duration::from_secs(1)),
        };
        let now = Instant::now();
        let remaining = self.remaining.map_or(reserve, |(count, read_at)| {
            let refilled = (now - read_at).div_duration_f64(clock::scaled(REFILL));
            count.saturating_add(refilled as u32)
        });
        let gap = widest_gap * reserve.saturating_sub(remaining).pow(2) / reserve.pow(2);
        let queue = self.queues.entry(priority).or_default();
        let paced = queue.last_sent.map(|sent| sent + clock::scaled(gap));
        let opens = paced.max(self.shut_until.map(|until| until + clock::scaled(deference)));
        if let Some(opens) = opens.filter(|opens| *opens > now) {
            return Some(opens - now);
        }
        queue.last_sent = Some(now);
        None
    }
}

impl Gate {
    /// Waits until `request` may be sent. Returns whether it had to.
    pub async fn admit(&self, request: &Request) -> bool {
        let (began, mut has_waited) = (Instant::now(), false);
        // One lane at a time, so that an operation's shut lane holds up no other operation.
        for lane in [request.label, kind(request)] {
            let head =
                self.with(lane, |it| it.queues.entry(request.priority).or_default().head.clone());
            has_waited |= head.try_lock().is_err();
            let _turn = head.lock().await;
            while let Some(wait) = self.with(lane, |it| it.try_admit(request.priority)) {
                has_waited = true;
                tokio::time::sleep(wait.min(clock::scaled(RECHECK))).await;
            }
        }
        if has_waited {
            metrics().arm_throttle_wait.inc_by(began.elapsed().as_secs_f64());
        }
        has_waited
    }

    fn with<T>(&self, lane: &'static str, act: impl FnOnce(&mut Lane) -> T) -> T {
        act(self.lanes.lock().entry(lane).or_default())
    }

    /// What Azure last said was left for a write with this label, if it has said.
    pub fn writes_left(&self, label: &'static str) -> Option<u32> {
        let lanes = [label, "writes"].into_iter();
        lanes.filter_map(|lane| self.with(lane, |it| it.remaining)).map(|(count, _)| count).min()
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
        for (lane, remaining) in [(kind, of_kind), (request.label, of_operation)] {
            if let Some(count) = remaining {
                self.with(lane, |lane| lane.remaining = Some((count, Instant::now())));
            }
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
        self.with(name, |lane| {
            lane.shut_until = lane.shut_until.max(Some(until));
            // So that those who waited do not all rush in together.
            lane.remaining = Some((0, until));
        });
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
    use futures_util::future::join_all;

    use super::super::error::Fault;
    use super::*;

    fn poll() -> Request {
        Request::get("poll", "", "").background()
    }

    fn read_nic() -> Request {
        Request::get("get_nic", "", "")
    }

    async fn wait_of(gate: &Gate, request: &Request) -> Duration {
        let began = Instant::now();
        gate.admit(request).await;
        began.elapsed()
    }

    fn say_remaining(gate: &Gate, count: u32) {
        let name = http::HeaderName::from_static("x-ms-ratelimit-remaining-subscription-reads");
        gate.observe(&poll(), &HeaderMap::from_iter([(name, count.into())]));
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

    #[tokio::test(start_paused = true)]
    async fn a_429_holds_back_exactly_the_requests_that_it_is_about() {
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
            let waits = join_all(requests.iter().map(|request| wait_of(&gate, request))).await;
            assert_eq!(Vec::from_iter(waits.iter().map(|wait| !wait.is_zero())), held, "{body}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn address_reads_go_first_after_a_429() {
        let (gate, poll, read_nic) = (gate_after_429(""), poll(), read_nic());
        let waits = tokio::join!(wait_of(&gate, &poll), wait_of(&gate, &read_nic));
        assert!(waits.1 < waits.0);
    }

    #[tokio::test(start_paused = true)]
    async fn polls_slow_down_as_the_budget_falls_and_address_reads_only_at_its_end() {
        let mut waits = Vec::new();
        for remaining in [200, 30, 10, 0] {
            let (gate, poll, read_nic) = (Gate::default(), poll(), read_nic());
            tokio::join!(gate.admit(&poll), gate.admit(&read_nic));
            say_remaining(&gate, remaining);
            waits.push(tokio::join!(wait_of(&gate, &poll), wait_of(&gate, &read_nic)));
        }
        assert!(waits.is_sorted_by(|more, less| more.0 < less.0), "{waits:?}");
        let urgent = Vec::from_iter(waits.iter().map(|(_, urgent)| !urgent.is_zero()));
        assert_eq!(urgent, [false, false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn address_reads_starve_no_poll() {
        let gate = Gate::default();
        let repeat = async |request: Request, pause| loop {
            gate.admit(&request).await;
            say_remaining(&gate, 5);
            tokio::time::sleep(pause).await;
        };
        let (poll, second) = (poll(), Duration::from_secs(1));
        tokio::select! {
            biased;
            _ = join_all([repeat(read_nic(), second / 2), repeat(poll.clone(), second)]) => {}
            waits = join_all((0..10).map(|_| wait_of(&gate, &poll))) => {
                assert!(waits[0] < 8 * second && waits[9] < 80 * second, "{waits:?}");
            }
            () = tokio::time::sleep(90 * second) => panic!("the polls are starved"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_pace_recovers_from_a_429_without_any_word_from_azure() {
        let gate = gate_after_429("");
        for _ in 0..40 {
            gate.admit(&poll()).await;
        }
        tokio::time::sleep(Duration::from_secs(40)).await;
        gate.admit(&poll()).await;
        assert_eq!(wait_of(&gate, &poll()).await, Duration::ZERO);
    }
}
