//! A separate relay: the gRPC server through which `serve` drives it, and its way of stopping.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::api::invalid;
use super::error::AttachError;
use super::local::Local;
use super::names::{self, Name};
use super::socket::Incoming;
use super::survey::VERSION;
use super::tls;
use crate::clock;
use crate::proto::relay as v1;
use crate::proto::relay::list_response::Phase;
use crate::proto::relay::relay_server::{Relay, RelayServer};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// How long a stopping relay keeps sandboxes that no shim uses. That lets a shim connect after
/// StartVM, and a restarting daemon hear how its pods ended. Where the daemon has been removed,
/// nobody would ever detach them.
const KEEP_UNUSED: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {}: {error}", path.display())]
pub struct ListenError {
    path: PathBuf,
    error: io::Error,
}

/// What a relay that is told to stop does about new pods. It keeps those that it has either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStop {
    Refuse,
    /// It goes on taking the pods of a daemon that has no other relay of its own release. An upgrade
    /// stops every node's relay at once, but replaces the daemons one by one, or stalls.
    StayForDaemon,
}

/// A relay's control socket.
pub struct Control {
    name: Name,
    incoming: Incoming,
}

impl Control {
    pub async fn listen(path: &Path) -> Result<Self, ListenError> {
        tls::gather_entropy();
        let taken = names::take(path).await;
        let (name, incoming) = taken.map_err(|error| ListenError { path: path.into(), error })?;
        Ok(Self { name, incoming })
    }

    /// Where it stays reachable after another relay has started.
    pub fn socket(&self) -> &Path {
        &self.name.own
    }

    /// Relays until `stop` has resolved and the last pod has gone. Dropping the future ends every pod.
    pub async fn serve(
        self,
        stop: impl Future<Output = ()>,
        on_stop: OnStop,
    ) -> Result<(), tonic::transport::Error> {
        let Self { name, incoming } = self;
        let service = Arc::new(Service {
            local: Local::default(),
            phase: Mutex::new(Phase::Serving),
            pins: watch::Sender::new(()),
        });
        let server = Server::builder()
            // Every sandbox keeps a Watch open.
            .max_concurrent_streams(u32::from(u16::MAX))
            .serve_with_incoming(
                RelayServer::from_arc(service.clone()),
                incoming.map(io::Result::Ok),
            );
        let linger = async {
            stop.await;
            drop(name);
            service.linger(on_stop).await;
        };
        tokio::select! {
            outcome = server => outcome,
            () = linger => Ok(()),
        }
    }
}

struct Service {
    local: Local,
    phase: Mutex<Phase>,
    /// Each open Pin call has a receiver.
    pins: watch::Sender<()>,
}

impl Service {
    async fn linger(&self, on_stop: OnStop) {
        let stays = on_stop == OnStop::StayForDaemon;
        *self.phase.lock() = if stays { Phase::Staying } else { Phase::Draining };
        let until = if stays { ", and no daemon needs this relay" } else { "" };
        let pods = self.local.list().len();
        tracing::info!(pods, "told to stop: exiting once the last pod has gone{until}");

        let mut last_needed = Instant::now();
        loop {
            if self.local.is_busy() || stays && self.pins.receiver_count() > 0 {
                last_needed = Instant::now();
            } else if self.local.is_empty() || last_needed.elapsed() >= clock::limit(KEEP_UNUSED) {
                return;
            }
            clock::sleep(CHECK_EVERY).await;
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Relay for Service {
    async fn list(&self, _: Request<v1::ListRequest>) -> Reply<v1::ListResponse> {
        let sandboxes = (self.local.list().into_iter())
            .map(|status| v1::Sandbox { id: status.id.to_string(), in_use: status.in_use })
            .collect();
        let (version, phase) = (Some(VERSION.to_owned()), *self.phase.lock());
        Ok(v1::ListResponse { sandboxes, version, phase: phase.into() }.into())
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<v1::WatchResponse> {
        let end = self.local.ended(&request.get_ref().id.parse().map_err(invalid)?).await;
        Ok(Response::new(end.into()))
    }

    async fn detach(&self, request: Request<v1::DetachRequest>) -> Reply<v1::DetachResponse> {
        self.local.detach(&request.get_ref().id.parse().map_err(invalid)?).await;
        Ok(v1::DetachResponse {}.into())
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Reply<v1::AttachResponse> {
        if *self.phase.lock() == Phase::Draining {
            return Err(Status::unavailable("it is stopping, and takes no new pods"));
        }
        let no_answer = match self.local.attach(request.into_inner().try_into()?).await {
            Ok(()) => None,
            Err(AttachError::NoAnswer(diagnosis)) => Some(diagnosis),
            Err(error) => return Err(Status::failed_precondition(error.to_string())),
        };
        Ok(v1::AttachResponse { no_answer }.into())
    }

    async fn diagnose(&self, request: Request<v1::DiagnoseRequest>) -> Reply<v1::DiagnoseResponse> {
        let diagnosis = self.local.diagnose(&request.get_ref().id.parse().map_err(invalid)?);
        Ok(v1::DiagnoseResponse { diagnosis }.into())
    }

    async fn watch_setup(
        &self,
        request: Request<v1::WatchSetupRequest>,
    ) -> Reply<v1::WatchSetupResponse> {
        let v1::WatchSetupRequest { id, wait } = request.into_inner();
        Ok(Response::new(self.local.setup_state(&id.parse().map_err(invalid)?, wait).await.into()))
    }

    type PinStream = BoxStream<'static, Result<v1::PinResponse, Status>>;

    async fn pin(&self, _: Request<v1::PinRequest>) -> Reply<Self::PinStream> {
        let pin = self.pins.subscribe();
        let until_cancelled = async move {
            let _pin = pin;
            std::future::pending().await
        };
        Ok(Response::new(stream::once(until_cancelled).boxed()))
    }
}
