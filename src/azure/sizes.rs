//! What Azure says of the operator's VM sizes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::error::within;
use super::{Arm, Error, Options, Request, api, same_region};
use crate::clock;

/// Sizes seldom change, and one region's list is over a megabyte.
const KEEP_ANSWER: Duration = Duration::from_secs(6 * 3600);
/// Every new pod waits for the answer.
const FETCH_LIMIT: Duration = Duration::from_secs(20);
const KEEP_FAILURE: Duration = Duration::from_secs(60);

/// A VM size. What the source of the list does not tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub name: String,
    /// The name of its quota.
    pub family: Option<String>,
    pub vcpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    pub max_data_disks: Option<usize>,
    pub confidential: Option<bool>,
    /// The kind of TEE of a confidential size, such as `SNP`.
    pub tee: Option<String>,
    /// Lists such as `SCSI,NVMe` and `V1,V2`.
    pub controllers: Option<String>,
    pub generations: Option<String>,
    pub architecture: Option<String>,
    pub premium: Option<bool>,
    pub spot: Option<bool>,
    pub trusted_launch: Option<bool>,
    pub reservable: Option<bool>,
    /// The zones that offer it to this subscription.
    pub zones: Option<Vec<String>>,
    /// Why this subscription may not have it anywhere in the region.
    pub restriction: Option<String>,
}

/// The sizes that the settings name and the region has, or why that is not known.
pub type Catalogue = Result<Arc<[Size]>, Error>;

pub(super) struct Cache {
    /// In lower case.
    names: HashSet<String>,
    latest: Mutex<Option<(Instant, Catalogue)>>,
}

impl Cache {
    pub fn of<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        Self {
            names: names.map(|name| name.to_ascii_lowercase()).collect(),
            latest: Mutex::default(),
        }
    }

    pub async fn get(&self, arm: &Arm, options: &Options) -> Catalogue {
        let mut cache = self.latest.lock().await;
        if let Some((expiry, catalogue)) = &*cache
            && Instant::now() < *expiry
        {
            return catalogue.clone();
        }
        let fetched = within(FETCH_LIMIT, "list sizes", self.fetch(arm, options)).await;
        let (keep, catalogue) = match (fetched, cache.as_ref()) {
            (Ok(sizes), _) => (KEEP_ANSWER, Ok(sizes)),
            (Err(error), Some((_, Ok(stale)))) => {
                warn!("{error}; going on with the sizes as last read");
                (KEEP_FAILURE, Ok(stale.clone()))
            }
            (Err(error), _) => (KEEP_FAILURE, Err(error)),
        };
        cache.insert((Instant::now() + clock::scaled(keep), catalogue)).1.clone()
    }

    async fn fetch(&self, arm: &Arm, options: &Options) -> Catalogue {
        let (region, compute) = (&options.region, options.compute_path());
        let skus = Request::get("list_skus", format!("{compute}/skus"), api::SKUS)
            .query("$filter", format!("location eq '{region}'"));
        let sizes: Vec<Size> = match arm.list::<Sku>(skus).await {
            Ok(skus) => skus.into_iter().filter_map(|sku| sku.into_size(region)).collect(),
            // Roles on a resource group alone may not read the subscription's SKUs.
            Err(error) if error.is_forbidden() => {
                let path = options.region_path() + "/vmSizes";
                let sizes = arm.list::<VmSize>(Request::get("list_vm_sizes", path, api::COMPUTE));
                sizes.await?.into_iter().map(Size::from).collect()
            }
            Err(error) => return Err(error),
        };
        let named = |size: &Size| self.names.contains(&size.name.to_ascii_lowercase());
        Ok(sizes.into_iter().filter(named).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Sku {
    resource_type: String,
    name: String,
    family: Option<String>,
    location_info: Vec<Place>,
    capabilities: Vec<Capability>,
    restrictions: Vec<Restriction>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    location: String,
    zones: Vec<String>,
}

#[derive(Deserialize)]
struct Capability {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Restriction {
    r#type: String,
    reason_code: String,
    restriction_info: Place,
}

impl Sku {
    pub(super) fn into_size(self, region: &str) -> Option<Size> {
        if self.resource_type != "virtualMachines" {
            return None;
        }
        let place = self.location_info.iter().find(|place| same_region(&place.location, region))?;
        let capability =
            |name| self.capabilities.iter().find(|c| c.name == name).map(|c| c.value.as_str());
        let restricted = |kind| self.restrictions.iter().filter(move |r| r.r#type == kind);
        let is_open =
            |zone: &&String| !restricted("Zone").any(|r| r.restriction_info.zones.contains(zone));
        let text = |name| capability(name).map(str::to_owned);
        let flag = |name| capability(name).map(|value| value.eq_ignore_ascii_case("True"));
        Some(Size {
            tee: text("ConfidentialComputingType"),
            controllers: text("DiskControllerTypes").or(Some("SCSI".to_owned())),
            generations: text("HyperVGenerations"),
            architecture: text("CpuArchitectureType"),
            premium: flag("PremiumIO"),
            spot: flag("LowPriorityCapable"),
            trusted_launch: Some(flag("TrustedLaunchDisabled") != Some(true)),
            reservable: flag("CapacityReservationSupported"),
            vcpus: capability("vCPUsAvailable").or(capability("vCPUs"))?.parse().ok()?,
            memory_mib: (capability("MemoryGB")?.parse::<f64>().ok()? * 1024.0) as u64,
            gpus: capability("GPUs").and_then(|gpus| gpus.parse().ok()).unwrap_or(0),
            max_data_disks: capability("MaxDataDiskCount").and_then(|count| count.parse().ok()),
            confidential: Some(capability("ConfidentialComputingType").is_some()),
            zones: Some(place.zones.iter().filter(is_open).cloned().collect()),
            restriction: restricted("Location").next().map(|r| r.reason_code.clone()),
            name: self.name,
            family: self.family,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VmSize {
    name: String,
    number_of_cores: u32,
    #[serde(rename = "memoryInMB")]
    memory_in_mb: u64,
    max_data_disk_count: Option<usize>,
}

impl From<VmSize> for Size {
    fn from(size: VmSize) -> Self {
        Self {
            // This list does not count GPUs. The N series are the sizes that have at least one.
            gpus: size.name.starts_with("Standard_N").into(),
            vcpus: size.number_of_cores,
            memory_mib: size.memory_in_mb,
            max_data_disks: size.max_data_disk_count,
            ..Self::named(&size.name)
        }
    }
}

impl Size {
    /// Azure tells the model only in the name, as in `Standard_NC4as_T4_v3`. People write `t4`,
    /// `Tesla T4` or `nvidia-t4`.
    pub(super) fn has_gpu_model(&self, model: &str) -> bool {
        let is_version = |part: &&str| part.starts_with('v');
        let mut own = self.name.split('_').skip(2).filter(|part| !is_version(part));
        let words = || model.split(|c: char| !c.is_ascii_alphanumeric());
        own.any(|part| words().any(|word| word.eq_ignore_ascii_case(part)))
    }

    /// What its name alone tells. In a confidential size's, `a` stands for SEV-SNP and `e` for TDX.
    pub(super) fn named(name: &str) -> Self {
        let folded = name.to_ascii_lowercase();
        let mut series = ["standard_dc", "standard_ec", "standard_ncc"].into_iter();
        let rest = series.find_map(|series| folded.strip_prefix(series)).unwrap_or_default();
        let tee = match rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == 'i') {
            letters if letters.starts_with('a') => Some("SNP"),
            letters if letters.starts_with('e') => Some("TDX"),
            _ => None,
        };
        let is_nvme_only = tee == Some("TDX") && folded.ends_with("_v6");
        Self {
            name: name.to_owned(),
            tee: tee.map(str::to_owned),
            controllers: is_nvme_only.then(|| "NVMe".to_owned()),
            ..Self::default()
        }
    }
}
