//! The node's own checks, which cost no call to Azure.

use std::path::PathBuf;

use crate::cluster::Cluster;
use crate::journal::Journal;
use crate::problem::{Problem, Reason};
use crate::relay::{self, Relay};
use crate::tunnel;

pub struct NodeChecks {
    pub pods_dir: PathBuf,
    pub tunnel: tunnel::Options,
    pub relay: Relay,
    pub cluster: Option<Cluster>,
}

impl NodeChecks {
    /// The first problem that any of them finds.
    pub async fn all(&self) -> Option<Problem> {
        self.journal_and_tunnel()
            .await
            .or(self.relay.check().await.err().map(relay_down))
            .or(self.runtime_handler_at_start().await)
    }

    pub(super) async fn runtime_handler_at_start(&self) -> Option<Problem> {
        self.cluster.as_ref()?.read_own_node().await;
        self.runtime_handler()
    }

    pub(super) fn runtime_handler(&self) -> Option<Problem> {
        let message = "the container runtime has not loaded the handler kata-remote; install Kata's \
                       remote shim on this node, and restart the runtime";
        let is_missing = self.cluster.as_ref().is_some_and(Cluster::lacks_runtime_handler);
        is_missing.then(|| Reason::RuntimeHandlerMissing.because(message))
    }

    pub(super) async fn journal_and_tunnel(&self) -> Option<Problem> {
        if let Err(error) = Journal::check(&self.pods_dir) {
            return Some(Reason::JournalUnwritable.because(error));
        }
        tunnel::trial(&self.tunnel).await.err().map(|error| Reason::TunnelUnusable.because(error))
    }
}

pub(super) fn relay_down(error: relay::Error) -> Problem {
    let fix = "see the log of this node's newest peerpod-azure-relay pod, or delete that pod";
    Reason::RelayDown.because(format!("{error}; {fix}"))
}
