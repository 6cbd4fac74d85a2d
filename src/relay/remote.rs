//! The gRPC client through which `serve` drives a separate relay.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response};

use super::api::claim_request;
use super::{AttachError, Attachment, ClaimState, End, Error, Status};
use crate::clock;
use crate::pod::SandboxId;
use crate::proto::relay as v1;
use crate::proto::relay::relay_client::RelayClient;

/// For a relay that is there but stuck. A working one answers in a millisecond.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Remote {
    socket: Arc<Path>,
    client: RelayClient<Channel>,
    /// Every sandbox meets an outage again and again, and the log should have it once.
    outage_logged: Arc<AtomicBool>,
}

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

    /// A relay that is starting or restarting is waited for, as part of the guest's time.
    pub async fn attach(&self, attachment: Attachment) -> Result<(), AttachError> {
        let began = Instant::now();
        let mut dial_timeout = attachment.dial_timeout;
        loop {
            let request =
                v1::AttachRequest::from(Attachment { dial_timeout, ..attachment.clone() });
            let limit = dial_timeout.saturating_add(clock::limit(ANSWER_LIMIT));
            let call = async {
                match attachment.claim.clone() {
                    Some(claim) => self.client.clone().claim(claim_request(request, claim)).await,
                    None => self.client.clone().attach(request).await,
                }
            };
            let status = match timeout(limit, call).await {
                Ok(Ok(response)) => {
                    let no_answer = response.into_inner().no_answer;
                    return no_answer.map_or(Ok(()), |why| Err(AttachError::NoAnswer(why)));
                }
                Ok(Err(status)) => status,
                Err(_) => return Err(self.stuck(limit).into()),
            };
            if let Code::InvalidArgument | Code::FailedPrecondition | Code::Unimplemented =
                status.code()
            {
                return Err(AttachError::Failed(format!(
                    "the relay refused: {}",
                    status.message()
                )));
            }
            self.log_outage(&self.unreachable(&status));
            clock::sleep(RETRY_PAUSE).await;
            dial_timeout = attachment.dial_timeout.saturating_sub(began.elapsed());
            if dial_timeout.is_zero() {
                return Err(self.unreachable(&status).into());
            }
        }
    }

    pub async fn detach(&self, id: &SandboxId) -> Result<(), Error> {
        let request = v1::DetachRequest { id: id.to_string() };
        self.bounded(self.client.clone().detach(request)).await.map(drop)
    }

    pub async fn list(&self) -> Result<Vec<Status>, Error> {
        let response = self.bounded(self.client.clone().list(v1::ListRequest {})).await?;
        let status = |v1::Sandbox { id, in_use }| Some(Status { id: id.parse().ok()?, in_use });
        Ok(response.sandboxes.into_iter().filter_map(status).collect())
    }

    /// A failure is not logged as an outage: an older relay refuses this call and is healthy.
    pub async fn diagnose(&self, id: &SandboxId) -> Option<String> {
        let request = v1::DiagnoseRequest { id: id.to_string() };
        let answer =
            timeout(clock::limit(ANSWER_LIMIT), self.client.clone().diagnose(request)).await;
        answer.ok()?.ok()?.into_inner().diagnosis
    }

    pub async fn version(&self) -> Result<Option<String>, Error> {
        self.bounded(async {
            match self.client.clone().describe(v1::DescribeRequest {}).await {
                Err(status) if status.code() == Code::Unimplemented => Ok(Response::new(None)),
                answer => Ok(answer?.map(|answer| Some(answer.version))),
            }
        })
        .await
    }

    pub async fn claim_state(&self, id: &SandboxId) -> Option<ClaimState> {
        let request = v1::WatchClaimRequest { id: id.to_string(), wait: false };
        self.bounded(self.client.clone().watch_claim(request)).await.ok()?.into()
    }

    pub async fn claim_settled(&self, id: &SandboxId) -> Option<ClaimState> {
        loop {
            let request = v1::WatchClaimRequest { id: id.to_string(), wait: true };
            match self.client.clone().watch_claim(request).await {
                Ok(response) => return response.into_inner().into(),
                Err(status) => self.log_outage(&self.unreachable(&status)),
            }
            clock::sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn ended(&self, id: &SandboxId) -> End {
        loop {
            match self.client.clone().watch(v1::WatchRequest { id: id.to_string() }).await {
                Ok(response) => return response.into_inner().into(),
                Err(status) => self.log_outage(&self.unreachable(&status)),
            }
            clock::sleep(RETRY_PAUSE).await;
        }
    }

    async fn bounded<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, tonic::Status>>,
    ) -> Result<T, Error> {
        let limit = clock::limit(ANSWER_LIMIT);
        let error = match timeout(limit, call).await {
            Ok(Ok(response)) => {
                self.outage_logged.store(false, Ordering::Relaxed);
                return Ok(response.into_inner());
            }
            Ok(Err(status)) => self.unreachable(&status),
            Err(_) => self.stuck(limit),
        };
        self.log_outage(&error);
        Err(error)
    }

    fn log_outage(&self, error: &Error) {
        if !self.outage_logged.swap(true, Ordering::Relaxed) {
            tracing::warn!(parent: None, "{error}");
        }
    }

    fn stuck(&self, limit: Duration) -> Error {
        Error {
            socket: self.socket.to_path_buf(),
            cause: format!("nothing came within {limit:.0?}"),
        }
    }

    fn unreachable(&self, status: &tonic::Status) -> Error {
        // The outer layers say only "transport error".
        let causes =
            std::iter::successors(std::error::Error::source(status), |cause| cause.source());
        let cause = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        Error { socket: self.socket.to_path_buf(), cause }
    }
}
