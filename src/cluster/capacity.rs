//! The extended resource that tells the scheduler how many peer pods a node takes.
//!
//! It is never withdrawn: during a restart the node's pods still hold their share, and kubelet
//! would refuse the ones on their way.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tracing::{info, warn};

use super::api::Feature;
use super::node::Node;
use super::{Cluster, Error};
use crate::clock;

pub(super) const RESOURCE: &str = "kata.peerpods.io/vm";
const OWNER: &str = "kata.peerpods.io/caa-owner";
const CHECK_EVERY: Duration = Duration::from_secs(20);

impl Cluster {
    /// Advertises the limit, and puts it back whenever something else (kubelet registering again,
    /// upstream's daemon on its way out) changes it.
    ///
    /// Call it only while holding the journal's lock, or two daemons with different limits take turns.
    pub async fn advertise(&self) -> Infallible {
        let mut advertised = None;
        let mut failing = false;
        loop {
            let outcome = self.assert_capacity(advertised.as_deref()).await;
            self.is_cordoned.lock().get_or_insert(false);
            match outcome {
                Ok(quantity) => (advertised, failing) = (quantity, false),
                Err(_) if failing => {}
                Err(error) => {
                    warn!("cannot advertise {RESOURCE}, and will keep trying: {error}");
                    failing = true;
                }
            }
            clock::sleep(clock::jittered(CHECK_EVERY)).await;
        }
    }

    /// Returns the quantity as the API server spells it (1000 is `1k`), to be recognised next time.
    async fn assert_capacity(&self, advertised: Option<&str>) -> Result<Option<String>, Error> {
        let (nodes, name) = (self.api.all::<Node>(), &self.options.node_name);
        let mut node = nodes.get(name).await?;
        *self.is_cordoned.lock() = Some(node.spec.unschedulable);
        let found = node.status.capacity.remove(RESOURCE);
        let Some(limit) =
            self.options.limit.filter(|_| found.is_none() || found.as_deref() != advertised)
        else {
            return Ok(found);
        };

        // An upstream daemon that finds another owner here leaves the capacity and the socket alone.
        if let Some(uid) = &self.options.pod_uid {
            let patch = json!({"metadata": {"annotations": {OWNER: uid}}});
            match nodes.patch(name, patch).await {
                Ok(_) => {}
                Err(error) if error.is_forbidden() => {
                    self.api.report(Feature::OwnerAnnotation, &error);
                }
                Err(error) => return Err(error),
            }
        }

        let patch = json!({"status": {"capacity": {RESOURCE: limit.to_string()}}});
        let mut node = nodes.patch_status(name, patch).await?;
        info!(limit, "advertised {RESOURCE}");
        Ok(node.status.capacity.remove(RESOURCE))
    }
}
