//! Notices a pod that has gone without StopVM.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::time::sleep;
use tracing::debug;

use super::absence::Absence;
use super::handle::{Phase, Sandbox};
use super::registry::Registry;
use crate::cluster::Cluster;
use crate::fail_point;
use crate::relay::Relay;
use crate::tunnel::Netns;

const REPLACED: &str = "its Pod has started a newer sandbox";

pub(super) struct Liveness<'a> {
    pub sandbox: &'a Sandbox,
    pub registry: &'a Registry,
    pub relay: &'a Relay,
    pub cluster: Option<&'a Cluster>,
    pub agent_socket: PathBuf,
}

impl Liveness<'_> {
    /// Checks every `interval` until there is proof that no pod uses the sandbox, and says what it is.
    pub async fn pod_gone(self, mut absence: Absence, interval: Duration) -> &'static str {
        loop {
            sleep(absence.next_check(interval)).await;
            if let Some(why) = Box::pin(self.check(&mut absence)).await {
                return why;
            }
        }
    }

    async fn check(&self, absence: &mut Absence) -> Option<&'static str> {
        let sandbox = self.sandbox;
        let is_running = sandbox.phase() == Phase::Running;
        if is_running {
            fail_point::reach("running", &sandbox.pod.name);
        }
        let netns_is_gone = netns_of(sandbox)?.is_gone().await;
        if netns_is_gone {
            // One wrong mount hides every namespace from us, so a connected shim outweighs that.
            if !is_running || !self.shim_may_be_connected().await {
                return Some("the pod's network namespace is gone");
            }
            // Where nobody saw the newer sandbox start, the namespaces tell which of the two it is.
            for other in self.registry.others_of_the_pod(sandbox) {
                if let Some(netns) = netns_of(&other)
                    && netns.is_present().await
                {
                    return Some(REPLACED);
                }
            }
        }
        let listing = self.cluster?.look_up(&sandbox.pod, absence.uid()).await;
        let listing =
            listing.inspect_err(|error| debug!("cannot look the Pod up: {error}")).ok()?;
        absence.observe(&listing, netns_is_gone).then_some("its Pod has been deleted")
    }

    async fn shim_may_be_connected(&self) -> bool {
        if let Ok(attached) = self.relay.list().await {
            return attached.iter().any(|status| status.id == self.sandbox.id && status.in_use);
        }
        // A relay that has died, unlike one that we cannot reach, has left the agent socket too.
        let refusal = UnixStream::connect(&self.agent_socket).await.err().map(|error| error.kind());
        !matches!(refusal, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused))
    }
}

/// Kubelet gives a pod a new sandbox only when it has stopped or lost the earlier ones. They go
/// first, because their VMs may hold the disks and the quota that this one needs.
pub(super) async fn stop_predecessors(sandbox: &Sandbox, registry: &Registry) {
    for other in registry.others_of_the_pod(sandbox) {
        if other.created < sandbox.created {
            other.ask_to_stop(REPLACED);
            other.until_phase(|phase| phase >= Phase::Stopping).await;
        }
    }
}

fn netns_of(sandbox: &Sandbox) -> Option<Netns> {
    sandbox.holdings.lock().netns.clone()
}
