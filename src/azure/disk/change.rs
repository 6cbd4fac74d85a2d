//! Makes, grows and deletes the disks of volumes.
//!
//! Each change is followed to its end if Azure lets us. Only a read of the disk afterwards shows what
//! came of it.

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tracing::{debug, info};

use super::DiskStatus;
use crate::azure::{Arm, Error, Request, ResourceId, api};
use crate::clock;

/// A disk's operation takes a few seconds.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const WAIT_LIMIT: Duration = Duration::from_secs(300);

/// A zone-redundant disk leaves its VM free to be in any zone.
const DEFAULT_SKU: &str = "StandardSSD_ZRS";
/// For a disk with a zone, and for a region that has no zone-redundant disks.
const DEFAULT_LOCAL_SKU: &str = "StandardSSD_LRS";

/// A blank disk to make.
#[derive(Clone, Debug)]
pub struct DiskSpec {
    pub id: ResourceId,
    pub region: String,
    pub gib: u32,
    /// Without it a Standard SSD, which is zone-redundant if it can be.
    pub sku: Option<&'static str>,
    pub zone: Option<String>,
    pub encryption_set: Option<ResourceId>,
    pub tags: BTreeMap<String, String>,
}

impl DiskSpec {
    /// The SKUs that will do: the best, and the one for a region that lacks it.
    pub fn skus(&self) -> (&'static str, Option<&'static str>) {
        match (self.sku, &self.zone) {
            (Some(sku), _) => (sku, None),
            (None, Some(_)) => (DEFAULT_LOCAL_SKU, None),
            (None, None) => (DEFAULT_SKU, Some(DEFAULT_LOCAL_SKU)),
        }
    }

    /// `encryption_type` is that of the encryption set, which the request has to repeat.
    pub(in crate::azure) fn put(&self, sku: &str, encryption_type: Option<&str>) -> Request {
        let encryption = (self.encryption_set.as_ref())
            .map(|set| json!({"diskEncryptionSetId": set, "type": encryption_type}));
        let body = json!({
            "location": self.region,
            "sku": {"name": sku},
            "zones": self.zone.as_ref().map(|zone| [zone]),
            "tags": self.tags,
            "properties": {
                "creationData": {"createOption": "Empty"},
                "diskSizeGB": self.gib,
                "encryption": encryption,
                // Otherwise whoever may ask for a link can download it from anywhere.
                "networkAccessPolicy": "DenyAll",
                "publicNetworkAccess": "Disabled",
            },
        });
        Request::put("put_disk", &self.id, api::DISKS, body)
    }
}

pub(in crate::azure) fn resize_request(id: &ResourceId, gib: u32) -> Request {
    Request::patch("resize_disk", id, api::DISKS, json!({"properties": {"diskSizeGB": gib}}))
}

impl Arm {
    /// Reads a disk once Azure has finished working on it, or else as it is after some minutes.
    pub async fn find_settled_disk(&self, id: &ResourceId) -> Result<Option<DiskStatus>, Error> {
        let give_up = Instant::now() + clock::limit(WAIT_LIMIT);
        loop {
            match self.find_disk(id).await? {
                Some(disk) if disk.is_changing() && Instant::now() < give_up => {}
                found => return Ok(found),
            }
            clock::sleep(clock::jittered(POLL_INTERVAL)).await;
        }
    }

    /// Azure has no way to refuse this if the disk exists, so read it first.
    pub async fn create_disk(&self, spec: &DiskSpec) -> Result<(), Error> {
        let encryption_type = match &spec.encryption_set {
            Some(set) => self.encryption_type(set).await?,
            None => None,
        };
        let put = |sku| self.change_disk(spec.put(sku, encryption_type.as_deref()));
        let (best, fallback) = spec.skus();
        match (put(best).await, fallback) {
            (Err(error), Some(fallback)) if lacks_sku(&error, best) => {
                info!("{} has no {best} disks, so {} is {fallback}", spec.region, spec.id.name());
                put(fallback).await
            }
            (outcome, _) => outcome,
        }
    }

    pub async fn resize_disk(&self, id: &ResourceId, gib: u32) -> Result<(), Error> {
        self.change_disk(resize_request(id, gib)).await
    }

    /// Azure refuses this while the disk is attached.
    pub async fn delete_data_disk(&self, id: &ResourceId) -> Result<(), Error> {
        match self.change_disk(Request::delete("delete_disk", id, api::DISKS)).await {
            Err(error) if error.proves_absence() => Ok(()),
            outcome => outcome,
        }
    }

    async fn encryption_type(&self, set: &ResourceId) -> Result<Option<String>, Error> {
        let set: Value = self.read(Request::get("get_encryption_set", set, api::DISKS)).await?;
        Ok(String::deserialize(&set["properties"]["encryptionType"]).ok())
    }

    async fn change_disk(&self, request: Request) -> Result<(), Error> {
        let Some(operation) = self.send(request).await?.operation() else { return Ok(()) };
        match timeout(clock::limit(WAIT_LIMIT), self.follow(&operation, POLL_INTERVAL)).await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(error)) => debug!("cannot follow the operation: {error}"),
            Err(_) => debug!("the operation has not ended"),
        }
        Ok(())
    }
}

/// Azure has no code of its own for this.
fn lacks_sku(error: &Error, sku: &str) -> bool {
    let mut faults = error.refusal().into_iter().flat_map(|refusal| refusal.fault.all());
    error.status() == Some(StatusCode::BAD_REQUEST)
        && faults.any(|fault| fault.message.contains(&format!("SKU {sku} is not ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_sku_itself_leads_to_another() {
        for (status, message, is_lacking) in [
            (
                400,
                "SKU StandardSSD_ZRS is not supported for resource type Disk in this region.",
                true,
            ),
            (400, "SKU StandardSSD_ZRS is not available.", true),
            (400, "The value of parameter disk.name is invalid.", false),
            (403, "SKU StandardSSD_ZRS is not allowed by policy.", false),
        ] {
            let error = Error::example(status, "InvalidParameter", message);
            assert_eq!(lacks_sku(&error, DEFAULT_SKU), is_lacking, "{message}");
        }
    }
}
