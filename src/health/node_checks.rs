//! The node's own checks, which cost no call to Azure or Kubernetes.

use std::path::PathBuf;

use crate::journal::Journal;
use crate::problem::{Problem, Reason};
use crate::relay::{self, Relay};
use crate::tunnel;

pub struct NodeChecks {
    pub pods_dir: PathBuf,
    pub tunnel: tunnel::Options,
    pub relay: Relay,
}

impl NodeChecks {
    /// The first problem that any of them finds.
    pub async fn all(&self) -> Option<Problem> {
        self.journal_and_tunnel().await.or(self.relay.check().await.err().map(relay_down))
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
