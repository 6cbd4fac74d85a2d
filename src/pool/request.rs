//! A pod that would like a warm VM.

use super::shape::Shape;
use crate::guest::Initdata;
use crate::pod::PodNetwork;
use crate::profile::Profile;
use crate::vms::Order;

pub struct PoolRequest<'a> {
    pub order: &'a Order,
    /// The size that a cold start would ask for first.
    pub size: Option<&'a str>,
    pub uid: Option<&'a str>,
    pub network: &'a PodNetwork,
    /// The pod's own.
    pub initdata: Option<&'a Initdata>,
    pub has_annotated_policy: bool,
    /// Whether it has a pull secret for one of its images.
    pub has_logins: bool,
    pub is_static: bool,
}

impl PoolRequest<'_> {
    pub(super) fn shape(&self, profile: &Profile) -> Shape {
        let Order { has_other_size, image, azure, .. } = self.order;
        Shape {
            size: self.size.filter(|_| *has_other_size).map(str::to_owned),
            image: (*image != azure.options.image).then(|| image.clone()),
            initdata: self.initdata.cloned(),
            is_for_logins: self.has_logins && !profile.options.warm_images.is_empty(),
        }
    }
}
