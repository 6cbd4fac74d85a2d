//! Boots one warm VM, and checks it while it waits.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;
use ipnet::Ipv4Net;
use tokio::time::Instant;

use crate::azure::{Addresses, Holder, Offer, Parts, Placement, ResourceId};
use crate::cluster::Reporter;
use crate::pod::ClientTls;
use crate::profile::Profile;
use crate::secret::Secret;
use crate::tunnel::{Reserved, Tunnels};
use crate::vms::{self, Answer, Booted, LateFailure, Order, Progress, Vms, WarmRecord};
use crate::{clock, guest, relay};

/// The image sets up its route to the metadata service just after its forwarder listens, and a
/// claim must not meet that half done.
const SETTLE: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const CHECK_LIMIT: Duration = Duration::from_secs(20);

/// A VM that is ready for a pod. Dropping it deletes the VM, unless it has been claimed.
pub struct WarmVm {
    pub record: WarmRecord,
    pub id: ResourceId,
    pub vni: Reserved,
    pub guest: Guest,
    /// The pool listens for it until a pod takes the VM, and the pod from then on.
    pub late_failure: Shared<LateFailure>,
    /// What its size was chosen by.
    pub(super) offer: Offer,
}

/// How to reach a warm VM's guest.
#[derive(Clone)]
pub struct Guest {
    pub addresses: Addresses,
    pub tls: Option<ClientTls>,
    /// Where its end of the tunnel sends to.
    pub(super) node_address: Ipv4Net,
    port: u16,
}

impl Guest {
    async fn greet(&self, limit: Duration) -> Result<(), relay::AttachError> {
        let (forwarder, other) = self.addresses.forwarder(self.node_address.addr(), self.port);
        relay::greet(forwarder, other, self.tls.as_ref(), limit).await
    }

    /// Returns when the guest has stopped answering.
    pub(super) async fn lost(&self) -> relay::AttachError {
        loop {
            clock::sleep(clock::jittered(CHECK_INTERVAL)).await;
            if let Err(error) = self.greet(clock::limit(CHECK_LIMIT)).await {
                return error;
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it gave way to a pod")]
pub(super) struct GaveWay;

pub(super) async fn boot(
    vms: &Vms,
    tunnels: &Tunnels,
    profile: &Profile,
) -> anyhow::Result<WarmVm> {
    let record = vms.open_warm_record(vms.cluster_id().await?)?;
    let order = Order::plain(record.owner.clone(), profile.azure.in_background(), profile.name());
    // Not in the background: a pod that wants the same answer would wait for this call.
    let offer = profile.azure.offer(&order.image).await;
    let (node_address, vxlan_port) = tunnels.node_end().await?;
    let warming = Warming { tunnels, profile, node_address, vxlan_port };

    let (reporter, progress) = (Reporter::default(), Progress::default());
    let Booted { id, addresses, keys: (vni, tls), late_failure, .. } = tokio::select! {
        biased;
        () = record.gave_way() => return Err(GaveWay.into()),
        booted = vms.supply().boot(&order, &warming, &reporter, &progress) => booted?,
    };
    let guest = warming.guest(addresses, tls);
    Ok(WarmVm { record, id, vni, guest, late_failure: late_failure.shared(), offer })
}

/// The pool's side of a boot.
struct Warming<'a> {
    tunnels: &'a Tunnels,
    profile: &'a Profile,
    node_address: Ipv4Net,
    vxlan_port: u16,
}

impl Warming<'_> {
    fn guest(&self, addresses: Addresses, tls: Option<ClientTls>) -> Guest {
        let port = self.profile.options.forwarder_port;
        Guest { addresses, tls, node_address: self.node_address, port }
    }
}

impl vms::Guest for Warming<'_> {
    type Keys = (Reserved, Option<ClientTls>);
    type Error = anyhow::Error;

    async fn provision(&self, vm: &ResourceId) -> anyhow::Result<(Secret, Self::Keys)> {
        let vni = self.tunnels.reserve().await?;
        let sandbox = guest::Sandbox {
            vm_name: vm.name(),
            pod: Holder::Pool.name(),
            network: &guest::placeholder_network(self.node_address, self.vxlan_port),
            vni: vni.vni,
            initdata: None,
            auth_json: None,
        };
        let provision = guest::provision(&self.profile.options.guest, sandbox)?;
        Ok((provision.user_data, (vni, provision.tls)))
    }

    fn accepted(&self, _: &ResourceId, _: &Placement, _: &Parts) -> Instant {
        Instant::now() + self.profile.options.proxy_timeout
    }

    async fn dial(
        &self,
        addresses: Addresses,
        (_, tls): &Self::Keys,
        limit: Duration,
    ) -> anyhow::Result<Answer> {
        if let Err(error) = self.guest(addresses, tls.clone()).greet(limit).await {
            return Ok(Answer::Silence(error.to_string()));
        }
        clock::sleep(SETTLE).await;
        Ok(Answer::Ready)
    }
}
