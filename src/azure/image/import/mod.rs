//! Puts an image's file into a gallery, with no storage account:
//!
//! ```text
//! file ─▶ a disk, made for the upload ─▶ a managed image ─▶ a version in the gallery
//! ```
//!
//! The two in the middle are named after the file's hash, and the version is tagged with it. So each
//! run finds how far the last one came, and nothing is kept on this machine.

pub(in crate::azure) mod body;
mod error;
mod resource;
mod source;
mod upload;
mod vhd;

use std::collections::BTreeMap;

use serde_json::Value;

use self::body::{Bodies, HASH_TAG, suits_pod_vms};
pub use self::error::Error;
use self::resource::{Resource, has_succeeded};
pub use self::source::Source;
use self::source::Survey;
use crate::azure::{Arm, Request, ResourceId, api, same_region};

/// Where an image is to go. The names must be fit for an id.
pub struct Target {
    pub group: ResourceId,
    pub region: String,
    pub gallery: String,
    pub name: String,
    /// Without it, the next major version.
    pub version: Option<String>,
    pub tags: BTreeMap<String, String>,
}

pub struct Import<'a> {
    arm: &'a Arm,
    target: &'a Target,
    source: Source,
    survey: Survey,
    sha256: String,
    /// Is told what is going on, a line at a time.
    note: &'a dyn Fn(&str),
}

impl<'a> Import<'a> {
    /// Reads the whole file, and sends nothing.
    pub fn new(
        arm: &'a Arm,
        target: &'a Target,
        source: Source,
        note: &'a dyn Fn(&str),
    ) -> Result<Self, Error> {
        let survey = source.survey()?;
        let sha256 = survey.sha256.iter().fold(String::new(), |hex, it| format!("{hex}{it:02x}"));
        note(&format!("The disk has {} MiB, and the SHA-256 {sha256}", source.disk_bytes() >> 20));
        Ok(Self { arm, target, source, survey, sha256, note })
    }

    /// The name of the disk and of the managed image, which exist only until the import ends.
    pub fn scratch_name(&self) -> String {
        format!("peerpod-import-{}-{:.16}", self.target.region, self.sha256)
    }

    /// Returns the version's id.
    pub async fn run(&self) -> Result<ResourceId, Error> {
        let definition = self.definition().await?;
        let name = self.version_name(&definition).await?;
        let version = self.resource(&definition.id, &format!("versions/{name}"), api::GALLERIES)?;
        let scratch = |kind, api| self.compute(&format!("{kind}/{}", self.scratch_name()), api);
        let (disk, image) = (scratch("disks", api::DISKS)?, scratch("images", api::COMPUTE)?);

        let found = version.read().await?;
        found.iter().try_for_each(|found| self.require_ours(found))?;
        if !found.as_ref().is_some_and(has_succeeded) {
            self.upload(&disk).await?;
            (self.note)("Making a managed image of it");
            image.ensure(self.bodies().managed_image(&disk.id)).await?;
            (self.note)(&format!("Making the version {name}, which takes Azure some minutes"));
            let made = version.ensure(self.bodies().version(&image.id, &self.sha256)).await?;
            self.require_ours(&made)?;
        }
        (self.note)(&format!("The version {name} is ready; deleting what it was made from"));
        disk.delete().await?;
        image.delete().await?;
        Ok(version.id)
    }

    /// First, so that a missing right or a name in use shows before the upload.
    async fn definition(&self) -> Result<Resource<'a>, Error> {
        let Target { gallery: gallery_name, name, region, .. } = self.target;
        let require_here = |document: &Value, what: &str, flag: &str| {
            let location = document["location"].as_str().unwrap_or_default();
            let why = || format!("{what} is in {location}, not {region}; give another {flag}");
            same_region(location, region).then_some(()).ok_or_else(|| Error::Conflict(why()))
        };
        let gallery = self.compute(&format!("galleries/{gallery_name}"), api::GALLERIES)?;
        let document = gallery.ensure(self.bodies().gallery()).await?;
        require_here(&document, &format!("the gallery {gallery_name}"), "--gallery")?;

        let definition = self.resource(&gallery.id, &format!("images/{name}"), api::GALLERIES)?;
        let document = definition.ensure(self.bodies().definition(name)).await?;
        require_here(&document, &format!("the image {name}"), "--name")?;
        if !suits_pod_vms(&document) {
            return Err(Error::Conflict(format!(
                "the gallery's image {name} is not declared as generalized Linux of generation 2, \
                 for confidential VMs and NVMe; give another --name"
            )));
        }
        Ok(definition)
    }

    async fn version_name(&self, definition: &Resource<'_>) -> Result<String, Error> {
        if let Some(name) = &self.target.version {
            return Ok(name.clone());
        }
        let path = format!("{}/versions", definition.id);
        let all: Vec<Value> =
            self.arm.list(Request::get("list_image_versions", path, api::GALLERIES)).await?;
        let name = |version: &Value| version["name"].as_str().unwrap_or_default().to_owned();
        let major = |version| name(version).split('.').next()?.parse::<u64>().ok();
        let next = all.iter().filter_map(major).max().unwrap_or(0).saturating_add(1);
        let earlier = all.iter().find(|version| version["tags"][HASH_TAG] == self.sha256);
        Ok(earlier.map_or_else(|| format!("{next}.0.0"), name))
    }

    fn require_ours(&self, version: &Value) -> Result<(), Error> {
        if version["tags"][HASH_TAG] == self.sha256 {
            return Ok(());
        }
        let name = version["name"].as_str().unwrap_or_default();
        Err(Error::Conflict(format!(
            "the version {name} was made from another file; give another --image-version"
        )))
    }

    async fn upload(&self, disk: &Resource<'_>) -> Result<(), Error> {
        let document = disk.ensure(self.bodies().disk(self.source.disk_bytes())).await?;
        match document["properties"]["diskState"].as_str().unwrap_or("unknown") {
            "ReadyToUpload" | "ActiveUpload" => {}
            "Unattached" => return Ok(()),
            other => return Err(disk.unfinished(other)),
        }
        (self.note)(&format!("Uploading to the disk {}", disk.id.name()));
        let percent = |done: usize| done * 100 / self.survey.chunks.len();
        let progress = |done| {
            if percent(done) / 5 > percent(done - 1) / 5 {
                (self.note)(&format!("{:5}%", percent(done)));
            }
        };
        upload::fill(disk, &self.source, &self.survey, progress).await
    }

    fn bodies(&self) -> Bodies<'_> {
        Bodies { region: &self.target.region, tags: &self.target.tags }
    }

    fn compute(&self, path: &str, api: &'static str) -> Result<Resource<'a>, Error> {
        self.resource(&self.target.group, &format!("providers/Microsoft.Compute/{path}"), api)
    }

    fn resource(
        &self,
        parent: &ResourceId,
        path: &str,
        api: &'static str,
    ) -> Result<Resource<'a>, Error> {
        let id = parent.join(path).map_err(|error| Error::Conflict(error.to_string()))?;
        Ok(Resource { arm: self.arm, id, api })
    }
}
