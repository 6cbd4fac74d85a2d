//! The record of every request, and the requests that a fault is holding.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::route::{Route, Target};
use super::wire::{self, Request};

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    /// Sending lets the request go on. Dropping the sender drops its connection.
    pub held: Vec<(usize, oneshot::Sender<()>)>,
}

#[derive(Serialize)]
pub struct Entry {
    seq: usize,
    operation: String,
    method: String,
    host: String,
    path: String,
    query: String,
    status: Option<u16>,
    fault: Option<Value>,
    client_request_id: Option<String>,
    at: f64,
    answered_at: Option<f64>,
    body: Option<Value>,
}

impl Log {
    /// Returns the entry's number.
    pub fn open(&mut self, request: &Request, route: &Route, fault: Option<Value>) -> usize {
        let body = match route.target {
            Target::Token { .. } => {
                let mut form = wire::form(&request.body);
                form.remove("client_secret");
                Some(json!(form))
            }
            _ => serde_json::from_slice(&request.body).ok(),
        };
        // An operation's certificate would be most of the log.
        let query = request.query.iter().filter(|(name, _)| *name != "c");
        let query: Vec<_> = query.map(|(name, value)| format!("{name}={value}")).collect();
        let seq = self.entries.len();
        self.entries.push(Entry {
            seq,
            operation: route.operation.clone(),
            method: request.method.to_string(),
            host: request.host.clone(),
            path: request.path.clone(),
            query: query.join("&"),
            status: None,
            fault,
            client_request_id: request.header("x-ms-client-request-id").map(str::to_owned),
            at: unix(Timestamp::now()),
            answered_at: None,
            body,
        });
        seq
    }

    pub fn close(&mut self, seq: usize, status: u16) {
        if let Some(entry) = self.entries.get_mut(seq) {
            entry.status = Some(status);
            entry.answered_at = Some(unix(Timestamp::now()));
        }
    }
}

pub fn unix(at: Timestamp) -> f64 {
    at.as_duration().as_secs_f64()
}
