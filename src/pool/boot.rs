//! Boots one warm VM, and checks it while it waits.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ipnet::Ipv4Net;
use tokio::time::{Instant, timeout};

use crate::azure::{Addresses, Demand, Offer, ResourceId};
use crate::cluster::Reporter;
use crate::pod::ClientTls;
use crate::profile::Profile;
use crate::tunnel::{Reserved, Tunnels};
use crate::vms::{Booting, Order, Progress, Vms, WarmRecord};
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

pub(super) async fn boot(
    vms: &Vms,
    tunnels: &Tunnels,
    profile: &Profile,
) -> anyhow::Result<WarmVm> {
    let record = vms.open_warm_record(vms.cluster_id().await?)?;
    let order = Order {
        owner: record.owner.clone(),
        azure: profile.azure.in_background(),
        profile: profile.name().to_owned(),
        tags: BTreeMap::new(),
        demand: Demand::default(),
        image: profile.azure.options.image.clone(),
        disks: Vec::new(),
        // That goes with the retagging.
        erase_user_data: false,
    };
    // Not in the background: a pod that wants the same answer would wait for this call.
    let offer = profile.azure.offer(&order.image).await;
    let (node_address, port) = tunnels.node_end().await?;
    let network = guest::placeholder_network(node_address, port);
    let (reporter, progress) = (Reporter::default(), Progress::default());

    let mut acquisition = vms.acquire(&order, &reporter, &progress).await?;
    loop {
        let (id, vni) = (acquisition.vm().clone(), tunnels.reserve().await?);
        let sandbox = guest::Sandbox {
            vm_name: id.name(),
            pod: &order.owner.pod,
            network: &network,
            vni: vni.vni,
            initdata: None,
            auth_json: None,
        };
        let guest::Provision { user_data, tls } =
            guest::provision(&profile.options.guest, sandbox)?;
        let Some(Booting { parts, failure }) = acquisition.request(&user_data).await? else {
            continue;
        };

        let reach = async {
            let (began, limit) = (Instant::now(), profile.options.proxy_timeout);
            let addresses = timeout(limit, order.azure.arm.wait_for_addresses(&id, &parts)).await;
            let addresses = addresses.context("it got no address")??;
            let guest =
                Guest { addresses, tls, node_address, port: profile.options.forwarder_port };
            guest.greet(limit.saturating_sub(began.elapsed())).await?;
            clock::sleep(SETTLE).await;
            anyhow::Ok(guest)
        };
        tokio::select! {
            biased;
            () = vms.until_left_the_pool(&order.owner.sandbox) => return Err(GaveWay.into()),
            reached = reach => {
                let guest = reached.map_err(|error| {
                    vms.give_up_silent(&order);
                    anyhow!("VM {} never answered: {error:#}", id.name())
                })?;
                acquisition.finish()?;
                return Ok(WarmVm { record, id, vni, guest, offer });
            }
            error = failure => acquisition.replace(error).await?,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it gave way to a pod")]
pub(super) struct GaveWay;
