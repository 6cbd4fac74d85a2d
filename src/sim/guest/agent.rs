//! A very small kata-agent: enough to keep a shim's calls pending, streaming and checked.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Condition, Guest, container};

/// How long a container takes to print its next line.
const LINE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_READ: u32 = 1 << 20;
/// The status of a process that was killed.
const KILLED: i32 = 137;
/// `HealthCheckResponse { status: SERVING }`.
const SERVING: &[u8] = &[0x08, 0x01];

#[derive(Default)]
pub struct Agent {
    /// A container exists as soon as a call names it.
    containers: Mutex<HashMap<String, Container>>,
    sandbox: CancellationToken,
    /// What the next read gets.
    stderr: Mutex<Option<String>>,
}

struct Container {
    lines: u64,
    exited: CancellationToken,
}

/// How the requests about a process all begin.
#[derive(Message)]
struct ProcessRequest {
    #[prost(string, tag = "1")]
    container_id: String,
    /// How much a read asks for.
    #[prost(uint32, tag = "3")]
    len: u32,
}

#[derive(Message)]
struct WaitProcessResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

#[derive(Message)]
struct ReadStreamResponse {
    #[prost(string, tag = "1")]
    data: String,
}

impl ProcessRequest {
    fn read(request: Bytes) -> Result<Self, Status> {
        Self::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

impl Agent {
    pub fn write_stderr(&self, text: String) {
        *self.stderr.lock() = Some(text);
    }

    fn with<T>(&self, request: Bytes, act: impl FnOnce(&mut Container) -> T) -> Result<T, Status> {
        let request = ProcessRequest::read(request)?;
        let mut containers = self.containers.lock();
        let container = containers.entry(request.container_id);
        Ok(act(
            container.or_insert_with(|| Container { lines: 0, exited: self.sandbox.child_token() })
        ))
    }
}

pub async fn call(
    guest: &Guest,
    service: &str,
    method: &str,
    request: Bytes,
) -> Result<Bytes, Status> {
    *guest.report.lock().calls.entry(method.into()).or_default() += 1;
    let mut condition = guest.condition.subscribe();
    // The sender is the guest's own, so this cannot fail.
    let _ = (condition.wait_for(|now| *now != Condition::SilentAgent)).await;

    if *condition.borrow() == Condition::RudeAgent {
        let forgery = "no\nFORGED ERROR line\r\x1b[2J\u{9b}\u{2028}";
        return Err(Status::internal(forgery.repeat(10_000)));
    }

    let agent = &guest.agent;
    let reply = match (service, method) {
        ("sim.Echo", "Echo") => return Ok(request),
        ("sim.Guest", "Name") => guest.name.clone().into_bytes(),
        ("grpc.Health", "Check") => SERVING.to_vec(),
        ("grpc.Health", "Version") => Vec::new(),
        ("grpc.AgentService", "StartContainer" | "RemoveContainer") => Vec::new(),
        ("grpc.AgentService", "CreateSandbox") => {
            container::create_sandbox(guest)?;
            Vec::new()
        }
        ("grpc.AgentService", "DestroySandbox") => {
            agent.sandbox.cancel();
            Vec::new()
        }
        ("grpc.AgentService", "CreateContainer") => {
            container::create(guest, request).await?;
            Vec::new()
        }
        ("grpc.AgentService", "CopyFile") => {
            container::copy_file(guest, request)?;
            Vec::new()
        }
        ("grpc.AgentService", "SignalProcess") => {
            agent.with(request, |container| container.exited.cancel())?;
            Vec::new()
        }
        ("grpc.AgentService", "WaitProcess") => {
            let exited = agent.with(request, |container| container.exited.clone())?;
            exited.cancelled().await;
            WaitProcessResponse { status: KILLED }.encode_to_vec()
        }
        ("grpc.AgentService", "ReadStdout") => {
            // Taken before the wait: as in the real agent, a read that is abandoned swallows a line.
            let data = agent.with(request, |container| {
                container.lines += 1;
                format!("{}\n", container.lines)
            })?;
            tokio::time::sleep(LINE_INTERVAL).await;
            ReadStreamResponse { data }.encode_to_vec()
        }
        // A flood: every read is filled at once.
        ("grpc.AgentService", "ReadStderr") => {
            let len = ProcessRequest::read(request)?.len.min(MAX_READ);
            let data = agent.stderr.lock().take().unwrap_or_else(|| "e".repeat(len as usize));
            ReadStreamResponse { data }.encode_to_vec()
        }
        _ => return Err(Status::unimplemented(format!("method {method}"))),
    };
    Ok(reply.into())
}
