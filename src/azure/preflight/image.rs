//! Whether the image is in the region, and a VM can be made from it.

use super::Preflight;
use super::report::{Check, Finding};
use crate::azure::image::{Description, Traits, Version};
use crate::azure::network::model::Resource;

impl Preflight<'_> {
    pub(super) fn image(&self, description: &Description, traits: &Traits) -> [Check; 2] {
        let Description { definition, versions } = description;
        let (image, options) = (&self.options.image, self.options);
        let definition =
            definition.as_ref().map_err(|error| self.unread(error.clone(), image.kind()));
        let versions = versions
            .as_ref()
            .map_err(|error| self.unread(error.clone(), &format!("{}/versions", image.kind())));

        let place = match image.is_managed() {
            true => definition.as_ref().map(|image| self.region(image)),
            false => versions.as_ref().map(|versions| self.replicated(versions)),
        };
        let place = place.unwrap_or_else(|why| why.or_missing(|| self.no_image()));
        let usable = place.or_worse(traits.disk_objection(image, options).map(Finding::from));

        let security = match (&definition, traits.security_objection(image, options)) {
            (_, Some(objection)) => objection.into(),
            (Err(why), None) => why.or_missing(|| Finding::skipped("it needs the image")),
            (Ok(_), None) if options.boots_securely() => Finding::pass(format!(
                "{}; it must also be signed for secure boot, which only `selftest` can show",
                traits.describe_security()
            )),
            (Ok(_), None) => Finding::pass(traits.describe_security()),
        };
        [usable.named("image"), security.named("image security")]
    }

    fn replicated(&self, versions: &[Resource<Version>]) -> Finding {
        let (image, region) = (&self.options.image, &self.options.region);
        if versions.iter().any(|version| version.properties.is_in(region)) {
            Finding::pass(format!("{image} is in {region}"))
        } else if versions.is_empty() {
            self.no_image()
        } else {
            Finding::failure(
                format!("{image} is not replicated to {region}"),
                format!(
                    "add {region} to the version's --target-regions with `az sig image-version update`"
                ),
            )
        }
    }

    fn no_image(&self) -> Finding {
        let (image, region) = (&self.options.image, &self.options.region);
        let fix = match image.is_upstreams() {
            true => {
                "correct AZURE_IMAGE_ID; outside eastus, eastus2, northeurope and westeurope you \
                 need an image of your own"
            }
            false => "correct AZURE_IMAGE_ID, or choose a version that is published in this region",
        };
        Finding::failure(format!("{image} does not exist in {region}"), fix)
    }
}
