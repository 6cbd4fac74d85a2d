//! The token buckets that ARM, Compute and Network publish, and the 429s that they give.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::route::Arm;
use super::state::State;
use super::wire::{Refusal, Reply, Request};

/// The ways in which Azure words a 429.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Arm,
    Compute,
    ComputeBare,
    NetworkBusy,
}

impl Shape {
    pub fn reply(self, policy: &str, retry_after: Option<u64>) -> Reply {
        let compute = json!({
            "code": "OperationNotAllowed",
            "message": "Too many requests have been received for this subscription.",
            "details": [{ "code": "TooManyRequests", "target": policy, "message": "The bucket is empty." }],
        });
        let reply = match self {
            Self::Arm => {
                let message = format!("The subscription has exceeded its limit of {policy}.");
                Refusal::new(429, "SubscriptionRequestsThrottled", message).into()
            }
            Self::Compute => Reply::json(429, &json!({ "error": compute })),
            Self::ComputeBare => Reply::json(429, &compute),
            Self::NetworkBusy => Refusal::busy("RetryableErrorDueToAnotherOperation").into(),
        };
        reply.retry_after(retry_after)
    }
}

/// A bucket's size, and how many tokens it gains in each period of seconds.
#[derive(Clone, Copy)]
struct Limit {
    size: f64,
    refill: f64,
    period: f64,
    /// The tokens come all at once, at the end of a period.
    stepwise: bool,
}

impl Limit {
    fn smooth(size: u32, refill: u32, period: u32) -> Self {
        Self { size: size.into(), refill: refill.into(), period: period.into(), stepwise: false }
    }

    fn times(self, factor: f64) -> Self {
        Self { size: (self.size * factor).max(1.0), refill: self.refill * factor, ..self }
    }
}

pub struct Bucket {
    tokens: f64,
    refilled: f64,
    /// A request that comes before a `Retry-After` has passed is refused again.
    closed_until: f64,
}

impl Bucket {
    fn full(limit: Limit, now: f64) -> Self {
        Self { tokens: limit.size, refilled: now, closed_until: now }
    }

    /// Returns the tokens that remain, or else the seconds to wait.
    fn take(&mut self, limit: Limit, now: f64) -> Result<u64, u64> {
        let periods = (now - self.refilled) / limit.period;
        let periods = if limit.stepwise { periods.floor() } else { periods };
        self.tokens = limit.size.min(self.tokens + periods * limit.refill);
        self.refilled += periods * limit.period;

        if now >= self.closed_until {
            if self.tokens >= 1.0 {
                self.tokens -= 1.0;
                return Ok(self.tokens as u64);
            }
            let periods = (1.0 - self.tokens) / limit.refill;
            let periods = if limit.stepwise { periods.ceil() } else { periods };
            self.closed_until = now + (self.refilled + periods * limit.period - now).ceil();
        }
        // Rounding in the sum above must not add a second.
        Err((self.closed_until - now - 1e-6).ceil().max(1.0) as u64)
    }
}

/// A Compute policy: its name, and its buckets' sizes for one resource and for the subscription.
/// Each regains a third of its size in a minute.
type Policy = (&'static str, Option<(String, u32)>, u32);

fn compute_policy(method: &Method, target: &Arm, exists: bool) -> Option<Policy> {
    let each = |id: &dyn ToString, size| Some((id.to_string().to_lowercase(), size));
    Some(match (method, target) {
        (&Method::PUT | &Method::PATCH, Arm::Vm(id)) if exists => ("UpdateVM", each(id, 12), 1500),
        (&Method::PUT, Arm::Vm(id)) => ("PutVM", each(id, 12), 1500),
        (&Method::DELETE, Arm::Vm(id)) => ("DeleteVM", each(id, 12), 1500),
        (_, Arm::Vm(id) | Arm::InstanceView(id) | Arm::BootDiagnostics(id)) => {
            ("LowCostGet", each(id, 36), 24_000)
        }
        (_, Arm::Vms(_)) => ("HighCostGet", None, 900),
        (_, Arm::Operation { id, compute: true }) => ("GetOperation", each(id, 45), 15_000),
        (_, Arm::Sizes { .. } | Arm::Usages { .. }) => ("GetSubscriptionInfo", None, 360),
        _ => return None,
    })
}

impl State {
    /// Takes a token from each bucket that the request draws on. Returns the headers that tell what
    /// remains, or the 429.
    pub fn charge(
        &mut self,
        request: &Request,
        target: &Arm,
    ) -> Result<Vec<(String, String)>, Reply> {
        const REMAINING: &str = "x-ms-ratelimit-remaining";
        if self.scenario.buckets <= 0.0 {
            return Ok(Vec::new());
        }

        let (kind, limit) = match request.method {
            Method::GET => ("reads", Limit::smooth(250, 25, 1)),
            Method::DELETE => ("deletes", Limit::smooth(200, 10, 1)),
            _ => ("writes", Limit::smooth(200, 10, 1)),
        };
        let header = format!("{REMAINING}-subscription-{kind}");
        let left = self
            .take(kind, limit)
            .map_err(|wait| Shape::Arm.reply(kind, Some(wait)).header(&header, 0))?;
        // All principals together get 15 times as much, and ours is the only one.
        let global = left + 14 * limit.times(self.scenario.buckets).size as u64;
        let mut headers = vec![
            (header, left.to_string()),
            (format!("{REMAINING}-subscription-global-{kind}"), global.to_string()),
        ];

        if request.path.to_lowercase().contains("/microsoft.network/") {
            let (name, size) = match request.method {
                Method::GET => ("Network reads", 10_000),
                _ => ("Network writes", 1000),
            };
            self.take(name, Limit::smooth(size, size, 300))
                .map_err(|wait| Shape::Arm.reply(name, Some(wait)))?;
        }

        let exists = matches!(target, Arm::Vm(id) if self.vms.contains_key(id));
        let Some((policy, each, all)) = compute_policy(&request.method, target, exists) else {
            return Ok(headers);
        };
        let shape = match self.scenario.quirks.bare_throttle_errors {
            true => Shape::ComputeBare,
            false => Shape::Compute,
        };
        let header = format!("{REMAINING}-resource");
        let each = each.map(|(id, size)| ("Resource", id, size));
        let mut counts = Vec::new();
        for (scope, id, size) in
            each.into_iter().chain([("SubscriptionMaximum", String::new(), all)])
        {
            let name = format!("Microsoft.Compute/{policy}{scope}");
            let limit = Limit {
                stepwise: self.scenario.quirks.refill_by_the_minute,
                ..Limit::smooth(size, size / 3, 60)
            };
            let left = self.take(&format!("{name}{id}"), limit).map_err(|wait| {
                let reply = shape.reply(policy, Some(wait)).headers(headers.clone());
                reply.header(&header, format!("{name};0"))
            })?;
            counts.push(format!("{name};{left}"));
        }
        // Azure gives them in either order.
        fastrand::shuffle(&mut counts);
        headers.push((header, counts.join(",")));
        Ok(headers)
    }

    fn take(&mut self, bucket: &str, limit: Limit) -> Result<u64, u64> {
        let (now, limit) = (self.now(), limit.times(self.scenario.buckets));
        let bucket = self.buckets.entry(bucket.to_owned());
        bucket.or_insert(Bucket::full(limit, now)).take(limit, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a client that polls an operation at this interval is first refused, within an hour.
    fn runs_dry(interval: u32, stepwise: bool) -> Option<u32> {
        let limit = Limit { stepwise, ..Limit::smooth(45, 15, 60) };
        let mut bucket = Bucket::full(limit, 0.0);
        let mut times = (0..3600).step_by(interval as usize);
        times.find(|&now| bucket.take(limit, now.into()).is_err())
    }

    #[test]
    fn polling_every_four_seconds_never_runs_dry_and_faster_does() {
        assert_eq!(runs_dry(4, false), None);
        assert_eq!(runs_dry(4, true), None);
        assert_eq!(runs_dry(1, true), Some(45));
        assert_eq!(runs_dry(1, false), Some(59));
    }

    #[test]
    fn a_request_before_the_retry_time_is_refused_although_a_token_has_come() {
        let limit = Limit::smooth(1, 25, 1);
        let mut bucket = Bucket::full(limit, 0.0);
        assert_eq!(bucket.take(limit, 0.0), Ok(0));
        assert_eq!(bucket.take(limit, 0.0), Err(1));
        assert_eq!(bucket.take(limit, 0.5), Err(1));
        assert_eq!(bucket.take(limit, 1.0), Ok(0));
    }
}
