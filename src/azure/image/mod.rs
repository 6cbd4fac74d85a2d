//! The pod VM image, in the three kinds of gallery.

mod description;
pub mod import;
mod traits;

use std::fmt;
use std::str::FromStr;

pub(super) use self::description::{Cache, Description, Version};
pub use self::traits::{Objection, Traits};
use super::ResourceId;

/// Of releases, and of daily builds.
const UPSTREAM_GALLERIES: [&str; 2] = [
    "/CommunityGalleries/cococommunity-42d8482d-92cd-415b-b332-7648bd978eff",
    "/CommunityGalleries/cocopodvm-d0e4f35f-5530-4b9c-8596-112487cdea85",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Image {
    /// An image or image version in a gallery of one's own, or a managed image.
    Private(ResourceId),
    Community(ResourceId),
    Shared(ResourceId),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not an image id: expected /CommunityGalleries/…/Images/…, /SharedGalleries/…/Images/… \
     or /subscriptions/…/providers/Microsoft.Compute/galleries/…/images/…"
)]
pub struct InvalidImage(String);

impl Image {
    pub fn id(&self) -> &ResourceId {
        let (Self::Private(id) | Self::Community(id) | Self::Shared(id)) = self;
        id
    }

    pub(super) fn is_managed(&self) -> bool {
        self.id().is_a("Microsoft.Compute/images")
    }

    /// Whether it is in one of Confidential Containers' own galleries.
    pub(super) fn is_upstreams(&self) -> bool {
        UPSTREAM_GALLERIES.iter().any(|gallery| self.id().is_within(gallery))
    }

    /// The type of resource that the login must be allowed to read.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            _ if self.is_managed() => "Microsoft.Compute/images",
            Self::Private(_) => "Microsoft.Compute/galleries/images",
            Self::Community(_) => "Microsoft.Compute/locations/communityGalleries/images",
            Self::Shared(_) => "Microsoft.Compute/locations/sharedGalleries/images",
        }
    }
}

impl FromStr for Image {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Self, InvalidImage> {
        match text.parse::<ResourceId>().ok().filter(|id| id.segment("images").is_some()) {
            Some(id) if id.is_within("/CommunityGalleries") => Ok(Self::Community(id)),
            Some(id) if id.is_within("/SharedGalleries") => Ok(Self::Shared(id)),
            Some(id) if id.is_within("/subscriptions") => Ok(Self::Private(id)),
            _ => Err(InvalidImage(text.chars().take(300).collect())),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}
