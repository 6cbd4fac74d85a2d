//! What the relay must know of a call: whom to answer, and whether it may be sent twice.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;
use tonic::Status;

use super::rewrite;
use super::wire::{self, Malformed};
use crate::ttrpc::{Frame, Kind};

pub const HEALTH: &str = "grpc.Health";
pub const CHECK: &str = "Check";
/// The answer to a health check: status SERVING.
pub const SERVING: Bytes = Bytes::from_static(&[0x08, 0x01]);

pub const AGENT: &str = "grpc.AgentService";

/// The agent's methods that change nothing. One that we have never heard of might.
const REPEATABLE: [&str; 13] = [
    "GetDiagnosticData",
    "GetGuestDetails",
    "GetIPTables",
    "GetMetrics",
    "GetOOMEvent",
    "GetVolumeStats",
    "ListInterfaces",
    "ListRoutes",
    "ReadStderr",
    "ReadStdout",
    "StatsContainer",
    "Version",
    "WaitProcess",
];

/// Kubelet reads the whole node's statistics in one go, so one guest's silence would hold up all.
const STATISTICS: [&str; 3] = ["GetMetrics", "GetVolumeStats", "StatsContainer"];

/// Real ones are under 200 bytes. Keeping larger ones would let the table of calls grow large.
const MAX_REPEATABLE: usize = 4 << 10;

/// Where a call's answer goes.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub shim: u64,
    pub stream: u32,
}

impl Caller {
    /// The relay itself. Shims are numbered from 1.
    pub fn relay(stream: u32) -> Self {
        Self { shim: 0, stream }
    }

    pub fn is_relay(self) -> bool {
        self.shim == 0
    }
}

/// The agent's methods that bear on a set-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    CopyFile,
    CreateContainer,
    ExecProcess,
    RemoveContainer,
    SetPolicy,
    Other,
}

impl Method {
    fn of_agent(name: &[u8]) -> Self {
        match name {
            b"CopyFile" => Self::CopyFile,
            b"CreateContainer" => Self::CreateContainer,
            b"ExecProcess" => Self::ExecProcess,
            b"RemoveContainer" => Self::RemoveContainer,
            b"SetPolicy" => Self::SetPolicy,
            _ => Self::Other,
        }
    }
}

/// What becomes of a call whose connection breaks before its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnBreak {
    /// One failed health check ends the pod, so we vouch for the guest while we redial.
    AnswerServing,
    Repeat,
    Fail,
}

#[derive(Debug)]
pub struct Call {
    pub caller: Caller,
    pub request: Frame,
    pub on_break: OnBreak,
    /// When the caller stops waiting. The forwarder enforces it; we only avoid sending a call late.
    pub deadline: Option<Instant>,
    /// When it was made, if it asks for statistics.
    pub statistics_since: Option<Instant>,
    pub method: Method,
}

impl Call {
    /// Reads just enough of a request to route it, and rewrites a CreateContainer.
    pub fn admit(caller: Caller, mut request: Frame) -> Result<Self, Status> {
        let body = request.body().clone();
        let Envelope { service, method, timeout } = peek(&body).map_err(|error| {
            Status::invalid_argument(format!("cannot relay the request: {error}"))
        })?;
        let (health, agent) = (service == HEALTH.as_bytes(), service == AGENT.as_bytes());
        tracing::trace!(method = %method.escape_ascii(), "relaying a call");

        let known = if agent { Method::of_agent(method) } else { Method::Other };
        if known == Method::CreateContainer {
            let rewritten = rewrite::create_container(&body).map_err(|error| {
                Status::invalid_argument(format!(
                    "cannot read the CreateContainer request: {error}"
                ))
            })?;
            if let Some(body) = rewritten {
                request = Frame::new(request.stream, Kind::Request, body.into())?;
            }
        }

        let repeatable = REPEATABLE.iter().any(|name| name.as_bytes() == method);
        let on_break = if health && method == CHECK.as_bytes() {
            OnBreak::AnswerServing
        } else if (health || agent) && repeatable && body.len() <= MAX_REPEATABLE {
            OnBreak::Repeat
        } else {
            OnBreak::Fail
        };
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let is_statistics = agent && STATISTICS.iter().any(|name| name.as_bytes() == method);
        let statistics_since = is_statistics.then(Instant::now);
        Ok(Self { caller, request, on_break, deadline, statistics_since, method: known })
    }

    /// The fields of its message that `M` knows.
    pub fn decode<M: Message + Default>(&self) -> Result<M, Status> {
        let message = rewrite::payload(self.request.body()).map_err(|it| self.unreadable(it))?;
        M::decode(message).map_err(|_| self.unreadable(Malformed))
    }

    /// The same call with another envelope.
    pub fn rewritten(
        &self,
        change: impl FnOnce(&[u8]) -> Result<Vec<u8>, Malformed>,
    ) -> Result<Self, Status> {
        let body = change(self.request.body()).map_err(|it| self.unreadable(it))?;
        Ok(Self { request: Frame::new(self.request.stream, Kind::Request, body.into())?, ..*self })
    }

    fn unreadable(&self, error: Malformed) -> Status {
        Status::invalid_argument(format!("cannot read the {:?} request: {error}", self.method))
    }

    /// The call as it is remembered until its answer: with its body only if that may be needed.
    pub fn sent(self) -> Self {
        let request = match self.on_break {
            OnBreak::Repeat => self.request.detached(),
            _ => self.request.emptied(),
        };
        Self { request, ..self }
    }
}

/// What the relay needs to know of a request.
struct Envelope<'a> {
    service: &'a [u8],
    method: &'a [u8],
    timeout: Option<Duration>,
}

fn peek(envelope: &[u8]) -> Result<Envelope<'_>, Malformed> {
    let (mut service, mut method, mut nanos) = (&[][..], &[][..], 0);
    for field in wire::fields(envelope) {
        let field = field?;
        service = field.bytes(1).unwrap_or(service);
        method = field.bytes(2).unwrap_or(method);
        nanos = field.varint(4).unwrap_or(nanos);
    }
    let timeout = (nanos.cast_signed() > 0).then(|| Duration::from_nanos(nanos));
    Ok(Envelope { service, method, timeout })
}
