//! Faults: those that a test orders, and those drawn at random.

use http::Method;
use serde::{Deserialize, Serialize};

use super::buckets::Shape;
use super::route::{Route, Target};
use super::state::State;
use super::wire::{Refusal, Request};

/// A fault, and the requests that meet it.
#[derive(Deserialize, Serialize)]
pub struct Order {
    operation: Option<String>,
    method: Option<String>,
    path: Option<String>,
    /// The id of the client whose token it carries.
    client: Option<String>,
    #[serde(default)]
    skip: u32,
    /// Zero is for ever.
    #[serde(default = "once")]
    times: u32,
    #[serde(flatten)]
    fault: Fault,
}

fn once() -> u32 {
    1
}

/// The control API's documentation says what each does.
#[derive(Clone, Deserialize, Serialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    Status {
        status: u16,
        code: Option<String>,
        message: Option<String>,
        retry_after: Option<u64>,
        #[serde(default)]
        applied: bool,
    },
    Answer {
        status: u16,
        #[serde(default)]
        body: String,
        #[serde(default)]
        padding: usize,
    },
    Throttle {
        shape: Shape,
        retry_after: Option<u64>,
    },
    Lose {
        #[serde(default)]
        applied: bool,
    },
    Late {
        seconds: f64,
    },
    Hang {
        #[serde(default)]
        applied: bool,
    },
    Hold {
        #[serde(default)]
        applied: bool,
    },
    Delay {
        seconds: f64,
    },
    FailOperation(Failure),
    ForeignOrigin {
        origin: String,
    },
}

/// How an operation is going to fail.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub code: String,
    pub message: Option<String>,
    #[serde(default)]
    pub canceled: bool,
    #[serde(default)]
    pub boots: bool,
}

impl Failure {
    pub fn refusal(&self) -> Refusal {
        let message = self.message.as_deref().unwrap_or("The operation failed.");
        Refusal::new(409, &self.code, message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { code: refusal.code, message: Some(refusal.message), ..Self::default() }
    }
}

/// The error of a `status` fault.
pub fn refusal(status: u16, code: Option<String>, message: Option<String>) -> Refusal {
    let usual = match status {
        400 => "BadRequest",
        401 => "ExpiredAuthenticationToken",
        403 => "AuthorizationFailed",
        404 => "ResourceNotFound",
        409 => "Conflict",
        429 => "SubscriptionRequestsThrottled",
        503 => "ServiceUnavailable",
        504 => "GatewayTimeout",
        _ => "InternalServerError",
    };
    let message = message.unwrap_or_else(|| "The simulator was told to fail this call.".into());
    Refusal::new(status, code.unwrap_or_else(|| usual.into()), message)
}

impl Order {
    fn matches(&self, request: &Request, route: &Route, client: Option<&String>) -> bool {
        let (method, path) = (request.method.as_str(), request.path.to_lowercase());
        self.operation.as_ref().is_none_or(|o| *o == route.operation)
            && self.method.as_ref().is_none_or(|m| m.eq_ignore_ascii_case(method))
            && self.path.as_ref().is_none_or(|p| path.contains(&p.to_lowercase()))
            && (self.client.is_none() || self.client.as_ref() == client)
    }
}

impl State {
    /// The fault that this request meets, if any. The oldest order goes first.
    pub fn fault_for(&mut self, request: &Request, route: &Route) -> Option<Fault> {
        let client = self.authenticate(request).ok();
        for (at, order) in self.orders.iter_mut().enumerate() {
            if !order.matches(request, route, client.as_ref()) {
                continue;
            }
            if order.skip > 0 {
                order.skip -= 1;
                continue;
            }
            if order.times == 1 {
                return Some(self.orders.remove(at).fault);
            }
            order.times = order.times.saturating_sub(1);
            return Some(order.fault.clone());
        }
        let rate = self.scenario.fault_rate;
        let unlucky =
            matches!(route.target, Target::Arm(_)) && rate > 0.0 && self.random.f64() < rate;
        unlucky.then(|| self.random_fault(request, route))
    }

    fn random_fault(&mut self, request: &Request, route: &Route) -> Fault {
        const SHAPES: [Shape; 4] =
            [Shape::Arm, Shape::Compute, Shape::ComputeBare, Shape::NetworkBusy];
        let random = &mut self.random;
        let status = |status, code: Option<&str>, message: Option<&str>, applied| Fault::Status {
            status,
            code: code.map(str::to_owned),
            message: message.map(str::to_owned),
            retry_after: None,
            applied,
        };
        let fail = |code: &str, canceled, boots| {
            Fault::FailOperation(Failure { code: code.to_owned(), message: None, canceled, boots })
        };
        // Each kind of call can meet the faults of the kinds before it too.
        let kinds = match request.method {
            Method::PUT if route.operation == "vm.put" => 11,
            Method::PUT | Method::DELETE => 8,
            _ => 6,
        };
        match random.u8(..kinds) {
            0 | 1 => status([500, 502, 503, 504][random.usize(..4)], None, None, random.bool()),
            2 | 3 => Fault::Lose { applied: random.bool() },
            4 => Fault::Throttle {
                shape: SHAPES[random.usize(..SHAPES.len())],
                retry_after: random.bool().then(|| random.u64(1..=10)),
            },
            5 => Fault::Delay { seconds: random.f64() * 20.0 },
            6 => Fault::Late { seconds: random.f64() * 120.0 },
            7 => fail("InternalExecutionError", random.bool(), false),
            8 => fail("AllocationFailed", false, false),
            9 => fail("OSProvisioningTimedOut", false, random.bool()),
            _ => {
                let message = "The operation would exceed the approved Family Cores quota.";
                status(409, Some("OperationNotAllowed"), Some(message), false)
            }
        }
    }
}
