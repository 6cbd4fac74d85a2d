//! A warm VM that is ready, and how to reach its guest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Shared, select_ok};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::miss::Miss;
use super::request::PoolRequest;
use crate::azure::{Addresses, Offer, ResourceId};
use crate::pod::ClientTls;
use crate::tunnel::Reserved;
use crate::vms::{ClusterId, LateFailure, WarmRecord};
use crate::{clock, relay};

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const CHECK_LIMIT: Duration = Duration::from_secs(20);
const PULL_LIMIT: Duration = Duration::from_mins(10);

/// Dropping it deletes the VM, unless it has been claimed.
pub struct WarmVm {
    pub record: WarmRecord,
    pub id: ResourceId,
    pub vni: Reserved,
    pub guest: Guest,
    /// The pool listens for it until a pod takes the VM, and the pod from then on.
    pub late_failure: Shared<LateFailure>,
    pub(super) size: String,
    /// What its size was chosen by.
    pub(super) offer: Arc<Offer>,
    pub(super) replace_at: Timestamp,
}

impl WarmVm {
    /// For a VM of the pod's shape: why the pod's cold start would still get another, if it would.
    pub(super) fn misfit(&self, pod: &PoolRequest<'_>) -> Option<Miss> {
        // Its tags must name the pod's cluster, or it would pass for another's once claimed.
        if ClusterId::of(&self.record.owner) != ClusterId::of(&pod.order.owner) {
            Some(Miss::Empty)
        } else if !pod.size.is_some_and(|size| size.eq_ignore_ascii_case(&self.size)) {
            Some(Miss::Size)
        } else if self.guest.node_end != (pod.network.node_address, pod.network.tunnel_port) {
            Some(Miss::Network)
        } else {
            None
        }
    }
}

#[derive(Clone)]
pub struct Guest {
    pub addresses: Addresses,
    pub tls: Option<ClientTls>,
    /// The address and the port that its end of the tunnel sends to.
    pub(super) node_end: (Ipv4Net, u16),
    pub(super) port: u16,
}

impl Guest {
    fn forwarder(&self) -> (SocketAddr, Option<SocketAddr>) {
        self.addresses.forwarder(self.node_end.0.addr(), self.port)
    }

    pub(super) async fn greet(&self, limit: Duration) -> Result<(), relay::AttachError> {
        let (forwarder, other) = self.forwarder();
        relay::greet(forwarder, other, self.tls.as_ref(), limit).await
    }

    pub(super) async fn pull(&self, image: &str) -> Result<(), relay::PullError> {
        relay::pull(self.forwarder(), self.tls.as_ref(), image, clock::limit(PULL_LIMIT)).await
    }

    pub(super) async fn cover_images(&self) -> Result<(), relay::PullError> {
        relay::cover_images(self.forwarder(), self.tls.as_ref(), clock::limit(CHECK_LIMIT)).await
    }

    /// Whether its forwarder's port takes a connection. The two kernels see to that, however busy
    /// the node or the guest is.
    pub async fn listens_within(&self, limit: Duration) -> bool {
        let (forwarder, other) = self.forwarder();
        let connections = other.into_iter().chain([forwarder]).map(TcpStream::connect);
        matches!(timeout(limit, select_ok(connections.map(Box::pin))).await, Ok(Ok(_)))
    }

    /// Returns when the guest has stopped answering.
    pub(super) async fn lost(&self) -> relay::AttachError {
        loop {
            clock::sleep(clock::jittered(CHECK_INTERVAL)).await;
            if let Err(error) = Box::pin(self.greet(clock::limit(CHECK_LIMIT))).await {
                return error;
            }
        }
    }
}
