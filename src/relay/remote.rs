//! The gRPC client through which `serve` drives one separate relay.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Streaming};

use super::attachment::{Attachment, End, SetupState, Status};
use super::error::{AttachError, Error};
use super::names;
use crate::clock;
use crate::pod::SandboxId;
use crate::proto::relay as v1;
use crate::proto::relay::list_response::Phase;
use crate::proto::relay::relay_client::RelayClient;

/// For a relay that is there but stuck. A working one answers in a millisecond.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Remote {
    pub socket: Arc<Path>,
    client: RelayClient<Channel>,
    /// Every sandbox meets an outage again and again, and the log should have it once.
    outage_logged: Arc<AtomicBool>,
}

/// What a relay says of itself.
pub struct Listing {
    pub version: Option<String>,
    pub phase: Phase,
    pub sandboxes: Vec<Status>,
}

/// Tells a relay that this daemon needs it, until it is dropped.
pub struct Pin {
    socket: Arc<Path>,
    call: Streaming<v1::PinResponse>,
}

impl Pin {
    /// A relay that has exited may have left its name to a new one.
    pub fn is_on(&mut self, relay: &Remote) -> bool {
        self.socket == relay.socket && self.call.message().now_or_never().is_none()
    }
}

type Answer<T> = Result<Response<T>, tonic::Status>;

impl Remote {
    pub fn new(socket: PathBuf) -> Self {
        let socket = Arc::<Path>::from(socket);
        let path = socket.clone();
        let connect =
            tower::service_fn(move |_| UnixStream::connect(path.clone()).map_ok(TokioIo::new));
        // The address is only the requests' authority.
        let channel =
            Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
        Self { socket, client: RelayClient::new(channel), outage_logged: Arc::default() }
    }

    /// `None` if the relay has exited.
    pub async fn list(&self) -> Result<Option<Listing>, Error> {
        let response = self.unless_gone(self.client.clone().list(v1::ListRequest {})).await?;
        let status = |v1::Sandbox { id, in_use }| Some(Status { id: id.parse().ok()?, in_use });
        Ok(response.map(|response| Listing {
            phase: response.phase(),
            version: response.version,
            sandboxes: response.sandboxes.into_iter().filter_map(status).collect(),
        }))
    }

    /// A relay that has exited holds nothing.
    pub async fn detach(&self, id: &SandboxId) -> Result<(), Error> {
        let request = v1::DetachRequest { id: id.to_string() };
        self.unless_gone(self.client.clone().detach(request)).await.map(drop)
    }

    pub async fn ended(&self, id: &SandboxId) -> Result<End, Error> {
        let request = v1::WatchRequest { id: id.to_string() };
        self.answer(self.client.clone().watch(request).await).map(Into::into)
    }

    pub async fn attach(&self, attachment: Attachment) -> Result<(), AttachError> {
        let limit = attachment.dial_timeout.saturating_add(clock::limit(ANSWER_LIMIT));
        let request = v1::AttachRequest::from(attachment);
        let answer = timeout(limit, self.client.clone().attach(request)).await;
        match answer.map_err(|_| self.stuck(limit))? {
            Err(it) if matches!(it.code(), Code::InvalidArgument | Code::FailedPrecondition) => {
                Err(AttachError::Failed(format!("the relay refused: {}", it.message())))
            }
            answer => {
                self.answer(answer)?.no_answer.map_or(Ok(()), |why| Err(AttachError::NoAnswer(why)))
            }
        }
    }

    pub async fn diagnose(&self, id: &SandboxId) -> Option<String> {
        let request = v1::DiagnoseRequest { id: id.to_string() };
        self.bounded(self.client.clone().diagnose(request)).await.ok()?.diagnosis
    }

    pub async fn setup_state(&self, id: &SandboxId) -> Option<SetupState> {
        let request = v1::WatchSetupRequest { id: id.to_string(), wait: false };
        self.bounded(self.client.clone().watch_setup(request)).await.ok()?.into()
    }

    pub async fn setup_settled(&self, id: &SandboxId) -> Result<Option<SetupState>, Error> {
        let request = v1::WatchSetupRequest { id: id.to_string(), wait: true };
        self.answer(self.client.clone().watch_setup(request).await).map(Into::into)
    }

    pub async fn pin(&self) -> Result<Pin, Error> {
        let call = self.bounded(self.client.clone().pin(v1::PinRequest {})).await?;
        Ok(Pin { socket: self.socket.clone(), call })
    }

    async fn unless_gone<T>(
        &self,
        call: impl Future<Output = Answer<T>>,
    ) -> Result<Option<T>, Error> {
        let error = match self.bounded(call).await {
            Ok(answer) => {
                self.outage_logged.store(false, Ordering::Relaxed);
                return Ok(Some(answer));
            }
            Err(_) if names::is_gone(&self.socket).await => return Ok(None),
            Err(error) => error,
        };
        if !self.outage_logged.swap(true, Ordering::Relaxed) {
            tracing::warn!(parent: None, "{error}");
        }
        Err(error)
    }

    async fn bounded<T>(&self, call: impl Future<Output = Answer<T>>) -> Result<T, Error> {
        let limit = clock::limit(ANSWER_LIMIT);
        self.answer(timeout(limit, call).await.map_err(|_| self.stuck(limit))?)
    }

    fn answer<T>(&self, answer: Answer<T>) -> Result<T, Error> {
        answer.map(Response::into_inner).map_err(|status| {
            // The outer layers say only "transport error".
            let causes =
                std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
            self.silent(causes.last().map_or_else(|| status.message().into(), ToString::to_string))
        })
    }

    fn stuck(&self, limit: Duration) -> Error {
        self.silent(format!("nothing came within {limit:.0?}"))
    }

    fn silent(&self, cause: String) -> Error {
        Error::Silent { socket: self.socket.to_path_buf(), cause }
    }
}
