//! Images in private, community and shared galleries, and what each allows a VM to be.

use serde_json::{Value, json};

use super::document::{items, merge};
use super::id::Id;
use super::names::is_our_region;
use super::state::State;
use super::wire::{Answer, Refusal, Reply, Request, require};

/// An image that a VM can be made from.
pub struct Image {
    pub version: Option<String>,
    pub security_type: String,
    /// In lower case, as is the security type.
    pub controllers: String,
    pub generation: String,
    pub architecture: String,
    pub disk_gb: u64,
    pub has_purchase_plan: bool,
    pub is_specialized: bool,
}

impl Image {
    /// `disk` describes the OS disk, whose size has one of two names.
    fn new(definition: &Value, disk: &Value, version: Option<String>) -> Self {
        let properties = &definition["properties"];
        let feature = |name: &str, unset: &str| {
            let found = items(&properties["features"]).find(|feature| feature["name"] == name);
            found.and_then(|feature| feature["value"].as_str()).unwrap_or(unset).to_lowercase()
        };
        Self {
            version,
            security_type: feature("SecurityType", ""),
            controllers: feature("DiskControllerTypes", "SCSI"),
            generation: properties["hyperVGeneration"].as_str().unwrap_or("V1").into(),
            architecture: properties["architecture"].as_str().unwrap_or("x64").into(),
            disk_gb: disk["sizeInGB"].as_u64().or(disk["diskSizeGB"].as_u64()).unwrap_or(1),
            is_specialized: [properties, disk].iter().any(|it| it["osState"] == "Specialized"),
            has_purchase_plan: properties["purchasePlan"].is_object(),
        }
    }
}

impl State {
    /// The version that `id` names. No version, or `latest`, is the highest.
    fn image_version(&self, id: &Id) -> Option<(Id, &Value)> {
        let versions = match id.is_a("versions") {
            true if !id.name().eq_ignore_ascii_case("latest") => {
                return Some((id.clone(), self.store.get(id)?));
            }
            true => id.collection(),
            false => id.join("versions"),
        };
        let number = |id: &Id| -> Vec<u64> { id.name().split('.').flat_map(str::parse).collect() };
        let (id, version) = self.store.list(versions).max_by_key(|(id, _)| number(id))?;
        Some((id.clone(), version))
    }

    pub fn find_image(&self, id: &Id) -> Result<Image, Refusal> {
        let missing = || {
            let message = format!("The gallery image {id} is not available in this region.");
            Refusal::new(404, "GalleryImageNotFound", message).target("imageReference")
        };
        if id.is_a("images") && id.parent().is_a("providers") {
            let image = self.store.get(id).ok_or_else(missing)?;
            return Ok(Image::new(image, &image["properties"]["storageProfile"]["osDisk"], None));
        }
        let (id, version) = self.image_version(id).ok_or_else(missing)?;
        let is_here = |location: &Value| location.as_str().is_some_and(is_our_region);
        let replicated = match &version["properties"]["publishingProfile"]["targetRegions"] {
            Value::Array(regions) => regions.iter().any(|region| is_here(&region["name"])),
            _ => is_here(&version["location"]),
        };
        require(replicated, missing)?;

        let definition = self.store.get(&id.parent()).ok_or_else(missing)?;
        let disk = &version["properties"]["storageProfile"]["osDiskImage"];
        Ok(Image::new(definition, disk, Some(id.name().to_owned())))
    }

    pub fn list_image_versions(&self, request: &Request, location: &str, versions: &Id) -> Answer {
        self.get_gallery_image(location, &versions.collection())?;
        let ids = self.store.list(versions.clone()).map(|(id, _)| id);
        let versions = ids.filter_map(|id| self.gallery_document(location, id).ok());
        Ok(request.page(versions.collect(), self.scenario.page_size))
    }

    pub fn get_gallery_image(&self, location: &str, id: &Id) -> Answer {
        Ok(Reply::json(200, &self.gallery_document(location, id)?))
    }

    /// These are no resources of the subscription's: they have a unique id in place of an `id`.
    fn gallery_document(&self, location: &str, id: &Id) -> Result<Value, Refusal> {
        let document = match id.is_a("versions") {
            true => self.image_version(id).map(|(_, version)| version),
            false => self.store.get(id),
        };
        let mut document = document
            .filter(|document| document["location"] == location)
            .ok_or_else(|| Refusal::not_found(id.as_str()))?
            .clone();
        // Paths reach us in lower case, so the name comes from the stored id.
        document["name"] = json!(document["id"].as_str().and_then(|id| id.rsplit('/').next()));
        document["identifier"] = json!({ "uniqueId": document["id"].take() });
        merge(&mut document, json!({ "properties": { "provisioningState": null } }));
        Ok(document)
    }
}
