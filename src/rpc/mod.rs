//! The hypervisor socket. It speaks ttrpc, as both Kata shims do, and gRPC, as tools do.

mod grpc;
mod service;
mod ttrpc;

use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;
use tracing::warn;

use self::service::Service;
use crate::sandbox::Sandboxes;
use crate::{clock, socket};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A call's answer is written just after its handler returns.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {}: {cause}; check REMOTE_HYPERVISOR_ENDPOINT", path.display())]
    Listen { path: PathBuf, cause: io::Error },
    #[error("cannot set up gRPC reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Serves for the life of the process. The socket's file stays even then: by the time that this
/// daemon exits it may be its successor's, and runtime-rs does not start without it.
pub struct Server {
    calls: TaskTracker,
}

impl Server {
    /// The future serves for as long as it is polled.
    pub async fn bind(
        path: &Path,
        sandboxes: Sandboxes,
    ) -> Result<(Self, impl Future<Output = ()> + use<>), Error> {
        let socket = Socket::bind(path)?;
        let calls = TaskTracker::new();
        let service = Service::new(sandboxes, calls.clone());
        let (to_grpc, incoming) = mpsc::unbounded_channel();
        let grpc = grpc::server(service.clone(), incoming).await?;
        let serve = async move {
            tokio::select! {
                _ = grpc => {}
                never = socket.serve(service, to_grpc) => match never {},
            }
        };
        Ok((Self { calls }, serve))
    }

    /// Waits until the StartVM and StopVM calls under way have been answered.
    pub async fn finish(self, deadline: Instant) {
        self.calls.close();
        let _ = timeout_at(deadline, self.calls.wait()).await;
        tokio::time::sleep(LINGER).await;
    }
}

struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

impl Socket {
    fn bind(path: &Path) -> Result<Self, Error> {
        let bind = || {
            socket::create_parent(path)?;
            let listener = socket::bind(path)?;
            Ok(Self { path: path.to_owned(), listener })
        };
        bind().map_err(|cause| Error::Listen { path: path.to_owned(), cause })
    }

    async fn serve(
        mut self,
        service: Service,
        grpc: mpsc::UnboundedSender<UnixStream>,
    ) -> Infallible {
        let mut checks = tokio::time::interval(clock::scaled(CHECK_INTERVAL));
        loop {
            tokio::select! {
                stream = socket::accept(&self.listener) => {
                    tokio::spawn(dispatch(stream, service.clone(), grpc.clone()));
                }
                _ = checks.tick() => self.reassert(),
            }
        }
    }

    /// Upstream's daemon unlinks the path as it exits, even after we have taken over.
    fn reassert(&mut self) {
        if fs::metadata(&self.path).is_err() {
            warn!("{} was removed; listening on it again", self.path.display());
            match Self::bind(&self.path) {
                Ok(socket) => *self = socket,
                Err(error) => warn!("{error}"),
            }
        }
    }
}

/// HTTP/2 opens with `PRI`. A ttrpc frame opens with its length, which is far too small for that.
async fn dispatch(stream: UnixStream, service: Service, grpc: mpsc::UnboundedSender<UnixStream>) {
    let mut first = [0];
    let peek = || Ok(recv(stream.as_raw_fd(), &mut first, MsgFlags::MSG_PEEK)?);
    match stream.async_io(Interest::READABLE, peek).await {
        Ok(1) if first == *b"P" => drop(grpc.send(stream)),
        Ok(1) => ttrpc::serve(stream, service).await,
        _ => {}
    }
}
