//! Boots one warm VM.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::shape::Shape;
use super::vm::{Guest, WarmVm};
use crate::azure::{Addresses, Holder, Parts, Placement, ResourceId};
use crate::cluster::Reporter;
use crate::pod::ClientTls;
use crate::profile::Profile;
use crate::relay::PullError;
use crate::secret::Secret;
use crate::tunnel::{Reserved, Tunnels};
use crate::vms::{self, Answer, Booted, Progress, Vms, Wait};
use crate::{clock, guest};

/// The image sets up its route to the metadata service just after its forwarder listens, and a
/// claim must not meet that half done.
const SETTLE: Duration = Duration::from_secs(3);
/// So that a pool follows an image whose id means its latest version.
const MAX_AGE: Duration = Duration::from_hours(24);

#[derive(Debug, thiserror::Error)]
#[error("it gave way to a pod")]
pub(super) struct GaveWay;

pub(super) async fn boot(
    vms: &Vms,
    tunnels: &Tunnels,
    profile: &Profile,
    shape: &Shape,
    progress: &Progress,
    taken: &CancellationToken,
) -> anyhow::Result<WarmVm> {
    let record = vms.open_warm_record(vms.cluster_id().await?)?;
    let order = shape.order(record.owner.clone(), profile);
    // Not in the background: a pod that wants the same answer would wait for this call.
    let offer = Arc::new(profile.azure.offer(&order.image).await);
    let warming =
        Warming { tunnels, profile, shape, progress, taken, node_end: tunnels.node_end().await? };

    let reporter = Reporter::default();
    let promise = async {
        taken.cancelled().await;
        record.promise();
        std::future::pending::<Infallible>().await
    };
    let Booted { id, size, addresses, keys: (vni, tls), late_failure, .. } = tokio::select! {
        biased;
        () = record.gave_way() => return Err(GaveWay.into()),
        never = promise => match never {},
        booted = vms.supply().boot(&order, &warming, &reporter, progress) => booted?,
    };
    let guest = warming.guest(addresses, tls);
    let replace_at = Timestamp::now().checked_add(clock::scaled(clock::jittered(MAX_AGE)))?;
    let late_failure = late_failure.shared();
    Ok(WarmVm { record, id, vni, guest, late_failure, size, offer, replace_at })
}

/// The pool's side of a boot.
struct Warming<'a> {
    tunnels: &'a Tunnels,
    profile: &'a Profile,
    shape: &'a Shape,
    progress: &'a Progress,
    /// Fires when a pod has begun to wait for the VM.
    taken: &'a CancellationToken,
    node_end: (Ipv4Net, u16),
}

impl Warming<'_> {
    fn guest(&self, addresses: Addresses, tls: Option<ClientTls>) -> Guest {
        Guest { addresses, tls, node_end: self.node_end, port: self.profile.options.forwarder_port }
    }

    /// An image that cannot be pulled costs its pods only the time to pull it themselves.
    async fn pull_images(&self, guest: &Guest) -> anyhow::Result<()> {
        let images = &self.profile.options.warm_images;
        // A pod that is waiting for the VM may need none of them.
        if images.is_empty() || self.shape.is_for_logins || self.taken.is_cancelled() {
            return Ok(());
        }
        self.progress.wait_for(Wait::Images);
        for image in images {
            let began = Instant::now();
            match Box::pin(guest.pull(image)).await {
                Ok(()) => info!("a warm VM has pulled {image} in {:.1?}", began.elapsed()),
                Err(PullError::Refused(why)) => warn!(
                    "a warm VM goes without {image}: {why}; WARM_IMAGES must name images that need no pull secret"
                ),
                Err(PullError::Unanswered(why)) => {
                    bail!("it did not finish pulling {image}: {why}")
                }
            }
        }
        Box::pin(guest.cover_images()).await.context("it cannot keep its WARM_IMAGES")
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
            network: &guest::placeholder_network(self.node_end.0, self.node_end.1),
            vni: vni.vni,
            initdata: self.shape.initdata.as_ref(),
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
        let guest = self.guest(addresses, tls.clone());
        if let Err(error) = guest.greet(limit).await {
            return Ok(Answer::Silence(error.to_string()));
        }
        clock::sleep(SETTLE).await;
        self.pull_images(&guest).await?;
        Ok(Answer::Ready)
    }

    fn has_own_initdata(&self) -> bool {
        self.shape.initdata.is_some()
    }
}
