//! Whether the image is in the region, and suits the VMs' security type.

use serde::Deserialize;

use super::report::{Check, Finding};
use super::{Preflight, Unread};
use crate::azure::network::model::Resource;
use crate::azure::{Image, Request, ResourceId, api, same_region};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    features: Option<Vec<Feature>>,
}

#[derive(Deserialize)]
struct Feature {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    /// Only in one's own gallery. The others show a region just the versions that it has.
    publishing_profile: Option<Publishing>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Publishing {
    target_regions: Vec<Resource<()>>,
}

impl Preflight<'_> {
    pub(super) async fn image(&self) -> [Check; 2] {
        let image = &self.options.image;
        let (place, security) = match image {
            Image::Private(id) if id.is_a("Microsoft.Compute/images") => {
                (self.managed_image(id).await, self.security(None))
            }
            Image::Private(_) => self.gallery_image("", "galleries").await,
            Image::Community(_) => {
                self.gallery_image(&self.region_path(), "locations/communityGalleries").await
            }
            Image::Shared(_) => {
                self.gallery_image(&self.region_path(), "locations/sharedGalleries").await
            }
        };
        [place.named("image"), security.named("image security")]
    }

    async fn managed_image(&self, id: &ResourceId) -> Finding {
        let request = Request::get("get_image", id, api::COMPUTE);
        match self.read::<Resource<Definition>>(request, "Microsoft.Compute/images").await {
            Ok(image) => self.region(&image),
            Err(why) => why.or_missing(|| self.no_image()),
        }
    }

    /// Azure serves the image's id below `root`.
    async fn gallery_image(&self, root: &str, gallery_kind: &str) -> (Finding, Finding) {
        let id = self.options.image.id();
        let version = id.segment("versions");
        let definition = version.and_then(|_| id.parent()).unwrap_or(id.clone());
        let path = format!("{root}{definition}");
        let kind = format!("Microsoft.Compute/{gallery_kind}/images");
        let request = Request::get("get_image", &path, api::GALLERIES);
        let (versions, definition) = tokio::join!(
            self.versions(&path, version, &kind),
            self.read::<Resource<Definition>>(request, &kind),
        );
        let place = match versions {
            Ok(versions) => self.replicated(&versions),
            Err(why) => why.or_missing(|| self.no_image()),
        };
        let security = match definition {
            Ok(definition) => {
                let mut features = definition.properties.features.iter().flatten();
                let feature =
                    features.find(|feature| feature.name.eq_ignore_ascii_case("SecurityType"));
                self.security(feature.map(|feature| feature.value.as_str()))
            }
            Err(why) => why.or_missing(|| Finding::skipped("it needs the image")),
        };
        (place, security)
    }

    /// The versions that `version` may stand for.
    async fn versions(
        &self,
        path: &str,
        version: Option<&str>,
        kind: &str,
    ) -> Result<Vec<Resource<Version>>, Unread> {
        let kind = format!("{kind}/versions");
        match version.filter(|version| !version.eq_ignore_ascii_case("latest")) {
            Some(version) => {
                let request = Request::get(
                    "get_image_version",
                    format!("{path}/versions/{version}"),
                    api::GALLERIES,
                );
                Ok(vec![self.read(request, &kind).await?])
            }
            None => {
                let request =
                    Request::get("list_image_versions", format!("{path}/versions"), api::GALLERIES);
                self.list(request, &kind).await
            }
        }
    }

    fn replicated(&self, versions: &[Resource<Version>]) -> Finding {
        let (image, region) = (&self.options.image, &self.options.region);
        let is_here = |version: &Resource<Version>| {
            version.properties.publishing_profile.as_ref().is_none_or(|publishing| {
                let mut targets = publishing.target_regions.iter();
                targets.any(|target| same_region(&target.name, region))
            })
        };
        if versions.iter().any(is_here) {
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
        Finding::failure(
            format!("{} does not exist in {}", self.options.image, self.options.region),
            "correct AZURE_IMAGE_ID, or choose a version that is published in this region",
        )
    }

    /// `declared` is a `SecurityType`. Those that end in `Supported` also allow ordinary VMs.
    fn security(&self, declared: Option<&str>) -> Finding {
        let folded = declared.unwrap_or_default().to_ascii_lowercase();
        let detail = format!("the image's security type is {}", declared.unwrap_or("not set"));
        match self.options.confidential {
            true if !folded.contains("confidentialvm") => Finding::failure(
                format!("{detail}, so it cannot boot a confidential VM"),
                "use a gallery image with the feature SecurityType=ConfidentialVmSupported, or set DISABLECVM=true",
            ),
            false if matches!(folded.as_str(), "confidentialvm" | "trustedlaunch") => {
                Finding::failure(
                    format!("{detail}, so it cannot boot an ordinary VM"),
                    "use an image that allows ordinary VMs, or unset DISABLECVM",
                )
            }
            _ => Finding::pass(detail),
        }
    }
}
