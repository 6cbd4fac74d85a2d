//! What the daemon tells a relay of a sandbox, and what it hears back.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::pod::{Claim, ClientTls, PodName, SandboxId, Volume};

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
    /// No relay holds it: it was detached, or its relay has exited.
    Unknown,
}
