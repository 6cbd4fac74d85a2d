//! Long-running operations: their signed URLs, their polls and their `Retry-After` hints.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::faults::Failure;
use super::names::{REGION, SIGNATURE, SUBSCRIPTION};
use super::state::State;
use super::wire::{self, Answer, Refusal, Reply, Request};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    CreateVm,
    Disk,
    /// Any other operation of Compute's.
    Compute,
    Network,
}

pub struct Operation {
    kind: Kind,
    started: Timestamp,
    polls: u32,
    ended: Option<(Timestamp, Option<Failure>)>,
    /// What its `Location` answers once it has succeeded.
    output: Option<Value>,
}

/// Stands for the certificate that makes Azure's operation URLs 3 KB long.
fn certificate() -> String {
    "MIIH".repeat(640)
}

impl State {
    /// Returns the new operation's id.
    pub fn begin(&mut self, kind: Kind) -> String {
        let id = self.guid();
        let operation =
            Operation { kind, started: Timestamp::now(), polls: 0, ended: None, output: None };
        self.operations.insert(id.clone(), operation);
        id
    }

    pub fn set_output(&mut self, id: &str, output: Value) {
        if let Some(operation) = self.operations.get_mut(id) {
            operation.output = Some(output);
        }
    }

    /// Ends an operation, unless it has been preempted.
    pub fn end(&mut self, id: &str, failure: Option<Failure>) {
        if let Some(operation) = self.operations.get_mut(id) {
            operation.ended.get_or_insert((Timestamp::now(), failure));
        }
    }

    /// Begins an operation that has its effect after a short while, or fails with none.
    pub fn briefly(
        &mut self,
        kind: Kind,
        failure: Option<Failure>,
        effect: impl FnOnce(&mut Self) + Send + 'static,
    ) -> String {
        let id = self.begin(kind);
        let operation = id.clone();
        self.after(self.scenario.timing.network, move |state| {
            if failure.is_none() {
                effect(state);
            }
            state.end(&operation, failure);
        });
        id
    }

    /// Adds the headers that lead a client to the operation.
    pub fn announce(&self, reply: Reply, request: &Request, id: &str) -> Reply {
        let (provider, collection) = match self.operations.get(id).map(|it| it.kind) {
            Some(Kind::Network) => ("Network", "operations"),
            Some(Kind::Disk) => ("Compute", "DiskOperations"),
            _ => ("Compute", "operations"),
        };
        let url = format!(
            "{}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.{provider}/locations/{REGION}\
             /{collection}/{id}?api-version={}&c={}&s={SIGNATURE}",
            request.origin,
            request.api_version(),
            certificate(),
        );
        let reply = match reply.status {
            202 => reply.header("location", format!("{url}&monitor=true")),
            _ => reply,
        };
        reply.header("azure-asyncoperation", url).retry_after(Some(10))
    }

    pub fn poll(&mut self, request: &Request, id: &str) -> Answer {
        let signed =
            request.param("s") == Some(SIGNATURE) && request.param("c") == Some(&certificate());
        wire::require(signed, || {
            Refusal::new(400, "BadRequest", "The operation's URL has been altered.")
        })?;
        let operation = self.operations.get_mut(id).ok_or_else(|| Refusal::not_found(id))?;
        operation.polls += 1;
        let hint = match (operation.kind, operation.polls) {
            _ if operation.ended.is_some() => None,
            (Kind::Network, _) => Some(10),
            (Kind::CreateVm, 1) => Some(35),
            _ => Some(30),
        };
        let failure = operation.ended.as_ref().map(|(_, failure)| failure.as_ref());

        if request.param("monitor") == Some("true") {
            return match failure {
                None => Ok(Reply::empty(202).retry_after(hint)),
                Some(None) => Ok(operation
                    .output
                    .as_ref()
                    .map_or(Reply::empty(200), |it| Reply::json(200, it))),
                Some(Some(failure)) => Err(failure.refusal()),
            };
        }
        let status = match failure {
            None => "InProgress",
            Some(None) => "Succeeded",
            Some(Some(failure)) if failure.canceled => "Canceled",
            Some(Some(_)) => "Failed",
        };
        let error = failure.flatten().map(|failure| failure.refusal().error());
        let mut body = json!({ "status": status, "error": error });
        if operation.kind != Kind::Network {
            body["name"] = id.into();
            body["startTime"] = wire::time(operation.started).into();
            body["endTime"] = json!(operation.ended.as_ref().map(|(at, _)| wire::time(*at)));
        }
        Ok(Reply::json(200, &body).retry_after(hint))
    }
}
