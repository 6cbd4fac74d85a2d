//! What the daemon tells a relay of a sandbox, and what it hears back.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::pod::{ClientTls, PodName, SandboxId, Setup};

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
    /// How long the guest may take to answer.
    pub dial_timeout: Duration,
    pub setup: Setup,
}

/// What has become of a set-up's steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetupState {
    Pending,
    Done,
    Failed { culprit: Culprit, why: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Culprit {
    /// The agent policy that is in the VM's image or its initdata.
    BootPolicy,
    /// The one that the shim has sent, from the pod's annotation.
    SetPolicy,
    /// It lacks what any pod would need.
    Image,
    /// Something of this pod's or this VM's own.
    Other,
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
