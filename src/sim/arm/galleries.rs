//! The PUT of a managed image, a gallery, an image in it, and a version.

use serde_json::{Value, json};

use super::disks::Upload;
use super::document::{items, merge, referenced};
use super::faults::Failure;
use super::id::Id;
use super::names::is_our_region;
use super::operations::Kind;
use super::state::State;
use super::wire::{Answer, Refusal, Reply, Request, require};
use super::{route, sizes};

/// The member, unknown to Azure, that has the SHA-256 of an imported image's contents.
const CONTENTS: &str = "simulatedSha256";

pub fn is_image_or_gallery(id: &Id) -> bool {
    route::kind(id).is_some_and(|(_, kind)| matches!(kind, "gallery" | "image" | "image_version"))
}

fn invalid(target: &'static str) -> Refusal {
    Refusal::invalid(target, format!("The value of parameter {target} is invalid."))
}

impl State {
    pub fn put_image(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        let mut document = Value::Object(request.json()?);
        sizes::check_location(document["location"].as_str().unwrap_or_default())?;
        self.check_policy(id, |name| document["tags"][name].is_string())?;
        let properties = &document["properties"];
        let derived = if id.is_a("galleries") {
            require(!id.name().contains('-'), || invalid("gallery.name")).map(|()| json!({}))?
        } else if id.is_a("versions") {
            self.check_version(id, properties)?
        } else if id.parent().is_a("galleries") {
            self.check_definition(id, properties)?
        } else {
            self.check_managed_image(properties)?
        };
        let old = self.store.get(id).map(|old| &old["properties"]["provisioningState"]);
        require(old.is_none_or(|state| state != "Creating"), || {
            Refusal::new(409, "AnotherOperationInProgress", "It is still being created.")
        })?;
        if old.is_some_and(|state| state == "Succeeded") {
            self.violations.push(format!("{id} was overwritten"));
        }

        let state =
            |id: &Id, state| json!({ "id": id, "properties": { "provisioningState": state } });
        merge(&mut document, json!({ "properties": derived }));
        merge(&mut document, state(id, "Creating"));
        self.store.remove(id);
        self.store.merge(document);
        self.store.created.insert(id.clone());
        let operation = self.begin(Kind::Compute);
        let reply = self.announce(Reply::json(201, &json!(self.document(id))), request, &operation);
        let ended = state(id, if failure.is_some() { "Failed" } else { "Succeeded" });
        self.after(self.scenario.timing.network, move |state| {
            state.store.merge(ended);
            state.end(&operation, failure);
        });
        Ok(reply)
    }

    // Each of these checks returns the properties that Compute adds to the resource.

    fn check_managed_image(&self, properties: &Value) -> Result<Value, Refusal> {
        let os_disk = &properties["storageProfile"]["osDisk"];
        require(os_disk["osType"].is_string() && os_disk["osState"].is_string(), || {
            invalid("osDisk")
        })?;
        let id = referenced(&os_disk["managedDisk"]).ok_or_else(|| invalid("managedDisk"))?;
        let disk = self.disks.get(&id).ok_or_else(|| Refusal::not_found(id.as_str()))?;
        let Some(Upload::Closed(sha256)) = &disk.upload else {
            return Err(Refusal::not_allowed(format!("Disk {id} has no finished upload.")));
        };
        let generation = &disk.document()["properties"]["hyperVGeneration"];
        require(properties["hyperVGeneration"] == *generation, || invalid("hyperVGeneration"))?;
        Ok(json!({ CONTENTS: sha256, "storageProfile": { "osDisk": { "diskSizeGB": disk.gib } } }))
    }

    fn check_definition(&self, id: &Id, properties: &Value) -> Result<Value, Refusal> {
        self.linked(&id.parent(), "galleries")?;
        let identifier = &properties["identifier"];
        let is_whole = ["publisher", "offer", "sku"].iter().all(|it| identifier[it].is_string());
        let mut others = self.store.list(id.collection()).filter(|(other, _)| *other != id);
        let is_taken = others.any(|(_, other)| other["properties"]["identifier"] == *identifier);
        require(is_whole && !is_taken, || invalid("identifier"))?;
        require(properties["osType"].is_string() && properties["osState"].is_string(), || {
            invalid("osType")
        })?;
        Ok(json!({}))
    }

    fn check_version(&self, id: &Id, properties: &Value) -> Result<Value, Refusal> {
        let numbers = Vec::from_iter(id.name().split('.').map(|part| part.parse::<i32>().ok()));
        require(matches!(numbers[..], [Some(0..), Some(0..), Some(0..)]), || invalid("name"))?;
        let mut regions = items(&properties["publishingProfile"]["targetRegions"]);
        require(regions.any(|it| it["name"].as_str().is_some_and(is_our_region)), || {
            invalid("targetRegions")
        })?;
        let definition = &self.linked(&id.parent(), "images")?["properties"];
        let source = referenced(&properties["storageProfile"]["source"]);
        let source =
            &self.linked(&source.ok_or_else(|| invalid("source"))?, "images")?["properties"];
        let os_disk = &source["storageProfile"]["osDisk"];
        let agrees = source["hyperVGeneration"] == definition["hyperVGeneration"]
            && ["osType", "osState"].iter().all(|it| os_disk[it] == definition[it]);
        require(agrees, || Refusal::new(409, "Conflict", "The source does not suit the image."))?;
        let os_disk_image = json!({ "sizeInGB": os_disk["diskSizeGB"] });
        Ok(
            json!({ CONTENTS: source[CONTENTS], "storageProfile": { "osDiskImage": os_disk_image } }),
        )
    }
}
