//! Reads what Azure says of an image, and remembers its traits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{Image, Traits};
use crate::azure::error::within;
use crate::azure::network::model::Resource;
use crate::azure::{Arm, Error, Options, Request, api, same_region};
use crate::clock;

/// A definition never changes, but `latest` may come to mean a larger version.
const KEEP_ANSWER: Duration = Duration::from_secs(3600);
const KEEP_FAILURE: Duration = Duration::from_secs(60);
/// A new pod waits for the answer, and can start without it.
const POD_LIMIT: Duration = Duration::from_secs(10);
/// Pods' authors can name any number.
const MAX_REMEMBERED: usize = 64;

pub(in crate::azure) struct Description {
    pub definition: Result<Resource<Definition>, Error>,
    /// The versions that the id may stand for. A managed image has none.
    pub versions: Result<Vec<Resource<Version>>, Error>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::azure) struct Definition {
    features: Option<Vec<Feature>>,
    #[serde(rename = "hyperVGeneration")]
    generation: Option<String>,
    architecture: Option<String>,
    purchase_plan: Value,
    os_type: Value,
    os_state: Value,
    /// Only a managed image has one.
    storage_profile: Value,
}

#[derive(Deserialize)]
struct Feature {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::azure) struct Version {
    /// Only in one's own gallery. The others show a region just the versions that it has.
    publishing_profile: Option<Publishing>,
    exclude_from_latest: Option<bool>,
    storage_profile: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Publishing {
    target_regions: Vec<Resource<()>>,
    exclude_from_latest: Option<bool>,
}

impl Version {
    pub fn is_in(&self, region: &str) -> bool {
        self.publishing_profile.as_ref().is_none_or(|publishing| {
            publishing.target_regions.iter().any(|target| same_region(&target.name, region))
        })
    }

    fn may_be_latest(&self) -> bool {
        let published = self.publishing_profile.as_ref().and_then(|it| it.exclude_from_latest);
        published.or(self.exclude_from_latest) != Some(true)
    }
}

impl Description {
    pub fn traits(&self, region: &str) -> Traits {
        let number = |name: &str| -> Vec<u64> { name.split('.').flat_map(str::parse).collect() };
        let versions = self.versions.iter().flatten().filter(|it| it.properties.is_in(region));
        let version = versions.max_by_key(|it| (it.properties.may_be_latest(), number(&it.name)));
        // A private gallery spells the size one way, and the other two another.
        let disk = version.map(|version| &version.properties.storage_profile["osDiskImage"]);
        let gb = |size: &Value| u32::try_from(size.as_u64()?).ok();
        let disk_gb = disk.and_then(|disk| gb(&disk["sizeInGB"]).or(gb(&disk["diskSizeGB"])));

        let Ok(Resource { properties: definition, .. }) = &self.definition else {
            return Traits { disk_gb, ..Traits::default() };
        };
        let feature = |name: &str, unset: &str| {
            let mut features = definition.features.iter().flatten();
            let found = features.find(|feature| feature.name.eq_ignore_ascii_case(name));
            Some(found.map_or(unset, |feature| &feature.value).to_owned())
        };
        let plan = ["publisher", "product", "name"]
            .map(|part| definition.purchase_plan[part].as_str().unwrap_or_default());
        let managed = &definition.storage_profile["osDisk"];
        let says = |values: [&Value; 2], word: &str| {
            values.iter().any(|it| it.as_str().is_some_and(|it| it.eq_ignore_ascii_case(word)))
        };
        Traits {
            is_specialized: says([&definition.os_state, &managed["osState"]], "Specialized"),
            is_windows: says([&definition.os_type, &managed["osType"]], "Windows"),
            security_type: feature("SecurityType", ""),
            controllers: feature("DiskControllerTypes", "SCSI"),
            generation: definition.generation.clone(),
            // A managed image cannot say, and is never anything else.
            architecture: definition.architecture.clone().or(Some("x64".to_owned())),
            disk_gb: disk_gb.or(gb(&managed["diskSizeGB"])),
            purchase_plan: (plan != [""; 3]).then(|| plan.join(":")),
        }
    }
}

/// An image's traits, and when to read them again. Its lock makes a burst of pods share one read.
type Slot = Arc<tokio::sync::Mutex<Option<(Instant, Traits)>>>;

pub(in crate::azure) struct Cache {
    /// The operator's own, which are never forgotten.
    kept: HashSet<Image>,
    slots: Mutex<HashMap<Image, Slot>>,
}

impl Cache {
    pub fn keeping(images: impl Iterator<Item = Image>) -> Self {
        Self { kept: images.collect(), slots: Mutex::default() }
    }

    /// As last read, unless that is long ago.
    pub async fn traits(&self, arm: &Arm, options: &Options, image: &Image) -> Traits {
        let slot = self.slot(image);
        let mut known = slot.lock().await;
        match &*known {
            Some((expiry, traits)) if Instant::now() < *expiry => traits.clone(),
            _ => Self::remember(
                &mut known,
                &Self::read(arm, options, image, POD_LIMIT).await,
                options,
            ),
        }
    }

    /// Always asks Azure.
    pub async fn describe(&self, arm: &Arm, options: &Options, limit: Duration) -> Description {
        let image = &options.image;
        let description = Self::read(arm, options, image, limit).await;
        Self::remember(&mut *self.slot(image).lock().await, &description, options);
        description
    }

    fn slot(&self, image: &Image) -> Slot {
        let (kept, mut slots) = (&self.kept, self.slots.lock());
        if slots.len() >= kept.len() + MAX_REMEMBERED {
            slots.retain(|known, _| kept.contains(known));
        }
        slots.entry(image.clone()).or_default().clone()
    }

    fn remember(
        known: &mut Option<(Instant, Traits)>,
        read: &Description,
        options: &Options,
    ) -> Traits {
        let is_whole = read.definition.is_ok() && read.versions.is_ok();
        let stale = known.take().filter(|_| read.definition.is_err());
        let traits = stale.map_or_else(|| read.traits(&options.region), |(_, traits)| traits);
        let keep = if is_whole { KEEP_ANSWER } else { KEEP_FAILURE };
        known.insert((Instant::now() + clock::scaled(keep), traits)).1.clone()
    }

    async fn read(arm: &Arm, options: &Options, image: &Image, limit: Duration) -> Description {
        let id = image.id();
        let version = id.segment("versions");
        let definition = version.and_then(|_| id.parent()).unwrap_or(id.clone());
        let path = match image {
            Image::Private(_) => definition.to_string(),
            _ => format!("{}{definition}", options.region_path()),
        };
        let api = if image.is_managed() { api::COMPUTE } else { api::GALLERIES };
        let versions = async {
            match version.filter(|version| !version.eq_ignore_ascii_case("latest")) {
                _ if image.is_managed() => Ok(Vec::new()),
                Some(version) => {
                    let path = format!("{path}/versions/{version}");
                    Ok(vec![arm.read(Request::get("get_image_version", path, api)).await?])
                }
                None => {
                    let path = format!("{path}/versions");
                    arm.list(Request::get("list_image_versions", path, api)).await
                }
            }
        };
        let (definition, versions) = tokio::join!(
            within(limit, "get image", arm.read(Request::get("get_image", &path, api))),
            within(limit, "get image version", versions),
        );
        Description { definition, versions }
    }
}
