//! The gRPC server through which `serve` drives a separate relay.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use tokio::net::UnixStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::api::invalid;
use super::local::Local;
use super::{AttachError, Attachment, socket};
use crate::proto::relay as v1;
use crate::proto::relay::relay_server::{Relay, RelayServer};

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("another relay is listening on {}; a node needs only one", .0.display())]
    Taken(PathBuf),
    #[error("cannot listen on {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
}

/// A relay's control socket.
pub struct Control(socket::Incoming);

impl Control {
    pub async fn listen(path: &Path) -> Result<Self, ListenError> {
        // Taking a live relay's socket would make `serve` believe that all its pods had ended.
        if UnixStream::connect(path).await.is_ok() {
            return Err(ListenError::Taken(path.to_owned()));
        }
        crate::socket::make_room(path)
            .and_then(|()| socket::listen(path))
            .map(Self)
            .map_err(|error| ListenError::Io { path: path.to_owned(), error })
    }

    /// Relays for whoever connects, for as long as the future is polled.
    pub async fn serve(self) -> Result<(), tonic::transport::Error> {
        Server::builder()
            // Every sandbox keeps a Watch open.
            .max_concurrent_streams(u32::from(u16::MAX))
            .serve_with_incoming(RelayServer::new(Local::default()), self.0.map(io::Result::Ok))
            .await
    }
}

type Reply<T> = Result<Response<T>, Status>;

async fn attach(local: &Local, attachment: Attachment) -> Reply<v1::AttachResponse> {
    let no_answer = match local.attach(attachment).await {
        Ok(()) => None,
        Err(AttachError::NoAnswer(diagnosis)) => Some(diagnosis),
        Err(error) => return Err(Status::failed_precondition(error.to_string())),
    };
    Ok(v1::AttachResponse { no_answer }.into())
}

#[tonic::async_trait]
impl Relay for Local {
    async fn attach(&self, request: Request<v1::AttachRequest>) -> Reply<v1::AttachResponse> {
        attach(self, request.into_inner().try_into()?).await
    }

    async fn claim(&self, request: Request<v1::ClaimRequest>) -> Reply<v1::AttachResponse> {
        attach(self, request.into_inner().try_into()?).await
    }

    async fn watch_claim(
        &self,
        request: Request<v1::WatchClaimRequest>,
    ) -> Reply<v1::WatchClaimResponse> {
        let v1::WatchClaimRequest { id, wait } = request.into_inner();
        Ok(Response::new(self.claim_state(&id.parse().map_err(invalid)?, wait).await.into()))
    }

    async fn describe(&self, _: Request<v1::DescribeRequest>) -> Reply<v1::DescribeResponse> {
        Ok(v1::DescribeResponse { version: env!("CARGO_PKG_VERSION").to_owned() }.into())
    }

    async fn detach(&self, request: Request<v1::DetachRequest>) -> Reply<v1::DetachResponse> {
        Local::detach(self, &request.get_ref().id.parse().map_err(invalid)?).await;
        Ok(v1::DetachResponse {}.into())
    }

    async fn list(&self, _: Request<v1::ListRequest>) -> Reply<v1::ListResponse> {
        let sandboxes = Local::list(self)
            .into_iter()
            .map(|status| v1::Sandbox { id: status.id.to_string(), in_use: status.in_use })
            .collect();
        Ok(v1::ListResponse { sandboxes }.into())
    }

    async fn diagnose(&self, request: Request<v1::DiagnoseRequest>) -> Reply<v1::DiagnoseResponse> {
        let diagnosis = Local::diagnose(self, &request.get_ref().id.parse().map_err(invalid)?);
        Ok(v1::DiagnoseResponse { diagnosis }.into())
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<v1::WatchResponse> {
        let end = self.ended(&request.get_ref().id.parse().map_err(invalid)?).await;
        Ok(Response::new(end.into()))
    }
}
