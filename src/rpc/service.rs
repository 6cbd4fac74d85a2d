//! The calls themselves, whichever protocol carried them.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::pod::{InvalidSandboxId, PodName, SandboxId};
use crate::printable;
use crate::proto::hypervisor::{
    CreateVmRequest, CreateVmResponse, StartVmRequest, StartVmResponse, StopVmRequest,
    StopVmResponse, VersionResponse,
};
use crate::proto::podvminfo::{GetInfoRequest, GetInfoResponse};
use crate::sandbox::{self, Error, Sandboxes};

#[derive(Clone)]
pub(super) struct Service {
    sandboxes: Sandboxes,
    calls: TaskTracker,
}

impl Service {
    pub fn new(sandboxes: Sandboxes, calls: TaskTracker) -> Self {
        Self { sandboxes, calls }
    }

    pub async fn create(&self, request: CreateVmRequest) -> Result<CreateVmResponse, Status> {
        let CreateVmRequest { id, annotations, network_namespace_path } = request;
        let socket =
            self.sandboxes.create(parse(&id)?, annotations, network_namespace_path.into()).await?;
        Ok(CreateVmResponse { agent_socket_path: socket.to_string_lossy().into_owned() })
    }

    pub async fn start(
        &self,
        request: StartVmRequest,
        timeout: Option<Duration>,
    ) -> Result<StartVmResponse, Status> {
        let _call = self.calls.token();
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.sandboxes.start(&parse(&request.id)?, deadline).await?;
        Ok(StartVmResponse {})
    }

    pub async fn stop(&self, request: StopVmRequest) -> Result<StopVmResponse, Status> {
        let _call = self.calls.token();
        self.sandboxes.stop(&parse(&request.id)?).await?;
        Ok(StopVmResponse {})
    }

    pub async fn info(
        &self,
        request: GetInfoRequest,
        timeout: Option<Duration>,
    ) -> Result<GetInfoResponse, Status> {
        let pod = PodName { namespace: request.pod_namespace, name: request.pod_name };
        // Just ahead of the caller's own limit, so that it hears what did not happen.
        let timeout = timeout.map_or(Duration::MAX, |timeout| timeout - timeout / 20);
        match tokio::time::timeout(timeout, self.sandboxes.vm_id(&pod, request.wait)).await {
            Ok(id) => Ok(GetInfoResponse { vmid: id?.to_string() }),
            Err(_) => {
                Err(Status::deadline_exceeded(format!("pod {pod} got no VM on this node in time")))
            }
        }
    }

    pub fn current_version() -> VersionResponse {
        VersionResponse { version: env!("CARGO_PKG_VERSION").to_owned() }
    }
}

fn parse(id: &str) -> Result<SandboxId, Status> {
    id.parse().map_err(|error: InvalidSandboxId| Status::invalid_argument(error.to_string()))
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        // The text goes on to the runtime's log and to the pod's events.
        let text = printable::escape(&error.to_string(), &[]);
        match error.status() {
            sandbox::Status::Invalid => Self::invalid_argument(text),
            sandbox::Status::NotFound => Self::not_found(text),
            sandbox::Status::AlreadyExists => Self::already_exists(text),
            sandbox::Status::Blocked => Self::failed_precondition(text),
            sandbox::Status::Exhausted => Self::resource_exhausted(text),
            sandbox::Status::Unavailable => Self::unavailable(text),
            sandbox::Status::TimedOut => Self::deadline_exceeded(text),
            sandbox::Status::Cancelled => Self::cancelled(text),
            sandbox::Status::Internal => Self::internal(text),
        }
    }
}
