//! Carries the shims' agent calls to each pod's VM.
//!
//! Neither shim ever redials its agent connection, so a pod lives only as long as whatever holds
//! that connection. The same code therefore runs either inside `serve` or in a process of its own,
//! which outlives `serve`; [`Relay`] hides which.

mod api;
mod budget;
mod calls;
mod claim;
mod control;
mod diagnosis;
mod dial;
mod guest;
mod local;
mod mount_failure;
mod read_ahead;
mod remote;
mod rewrite;
mod session;
mod shims;
mod socket;
mod statistics;
mod tls;
mod window;
mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::pod::{Claim, ClientTls, PodName, SandboxId, Volume};
pub use control::Control;
use local::Local;
use remote::Remote;

/// All that the relay needs to know of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub id: SandboxId,
    pub pod: PodName,
    /// Where the shim will connect. The directory must exist.
    pub agent_socket: PathBuf,
    pub forwarder: SocketAddr,
    /// Another address of the same forwarder. Whichever answers first is used.
    pub alternative: Option<SocketAddr>,
    pub tls: Option<ClientTls>,
    pub volumes: Vec<Volume>,
    /// How long the guest may take to answer.
    pub dial_timeout: Duration,
    /// For a warm VM.
    pub claim: Option<Claim>,
}

/// What has become of a warm VM's claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimState {
    Pending,
    Done,
    /// The guest would not or could not take it, and so would the next one.
    Refused(String),
    /// For a reason of this pod's or this VM's own.
    Failed(String),
}

/// Dials a forwarder from this process until its agent answers, and hangs up.
pub async fn greet(
    forwarder: SocketAddr,
    alternative: Option<SocketAddr>,
    tls: Option<&ClientTls>,
    dial_timeout: Duration,
) -> Result<(), AttachError> {
    dial::first(forwarder, alternative, tls, dial_timeout, &Default::default()).await.map(drop)
}

/// An attached sandbox, which may have ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub id: SandboxId,
    /// Whether a connection to its agent socket is open.
    pub in_use: bool,
}

/// Why a sandbox is of no more use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The last agent connection that carried a request has closed.
    ShimLeft,
    /// The forwarder connection broke for good, for this reason.
    GuestLost(String),
    /// The relay does not hold it: it was detached, or the relay has restarted.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    /// The guest never answered. The text says how far dialling got, and the likely cause.
    #[error("{0}")]
    NoAnswer(String),
    /// The relay could not do its own part.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Relay(#[from] Error),
}

/// A separate relay did not answer. That proves nothing about its sandboxes.
#[derive(Debug, thiserror::Error)]
#[error(
    "the relay at {} does not answer: {cause}; check that `peerpod-azure relay` runs on this node \
     with the same RELAY_SOCKET",
    socket.display()
)]
pub struct Error {
    socket: PathBuf,
    cause: String,
}

#[derive(Clone)]
pub struct Relay(Place);

#[derive(Clone)]
enum Place {
    Local(Local),
    Remote(Remote),
}

impl Relay {
    pub fn in_process() -> Self {
        Self(Place::Local(Local::default()))
    }

    /// The relay that listens on `socket`, now or later.
    pub fn at(socket: impl Into<PathBuf>) -> Self {
        Self(Place::Remote(Remote::new(socket.into())))
    }

    /// Dials the forwarder until its agent answers, then binds the agent socket. Dropping the
    /// future abandons the attempt. It replaces any earlier attachment of the sandbox.
    pub async fn attach(&self, attachment: Attachment) -> Result<(), AttachError> {
        match &self.0 {
            Place::Local(local) => local.attach(attachment).await,
            Place::Remote(remote) => remote.attach(attachment).await,
        }
    }

    /// Closes the sandbox's connections, removes its agent socket and forgets it, if it is known.
    pub async fn detach(&self, id: &SandboxId) -> Result<(), Error> {
        match &self.0 {
            Place::Local(local) => local.detach(id).await,
            Place::Remote(remote) => remote.detach(id).await?,
        }
        Ok(())
    }

    pub async fn list(&self) -> Result<Vec<Status>, Error> {
        match &self.0 {
            Place::Local(local) => Ok(local.list()),
            Place::Remote(remote) => remote.list().await,
        }
    }

    /// How far an [`attach`](Self::attach) that is under way has got, and the likely cause.
    pub async fn diagnose(&self, id: &SandboxId) -> Option<String> {
        match &self.0 {
            Place::Local(local) => local.diagnose(id),
            Place::Remote(remote) => remote.diagnose(id).await,
        }
    }

    /// `None` for a relay that is too old to say, and so too old to claim a warm VM.
    pub async fn version(&self) -> Result<Option<String>, Error> {
        match &self.0 {
            Place::Local(_) => Ok(Some(env!("CARGO_PKG_VERSION").to_owned())),
            Place::Remote(remote) => remote.version().await,
        }
    }

    /// `None` if the sandbox has no claim, or the relay does not say.
    pub async fn claim_state(&self, id: &SandboxId) -> Option<ClaimState> {
        match &self.0 {
            Place::Local(local) => local.claim_state(id, false).await,
            Place::Remote(remote) => remote.claim_state(id).await,
        }
    }

    /// Waits until the claim is settled or the sandbox has ended, however long the relay is unreachable.
    pub async fn claim_settled(&self, id: &SandboxId) -> Option<ClaimState> {
        match &self.0 {
            Place::Local(local) => local.claim_state(id, true).await,
            Place::Remote(remote) => remote.claim_settled(id).await,
        }
    }

    /// Waits for proof that the sandbox has ended, however long the relay is unreachable.
    pub async fn ended(&self, id: &SandboxId) -> End {
        match &self.0 {
            Place::Local(local) => local.ended(id).await,
            Place::Remote(remote) => remote.ended(id).await,
        }
    }
}
