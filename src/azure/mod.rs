//! Azure Resource Manager: one client, and on it VMs, sizes, disks and networks.
//!
//! Requests are built from the management crates' models. Answers are read into small types of our
//! own, which one unexpected value cannot fail.

mod agreement;
mod client;
mod disk;
mod error;
mod fit;
mod id;
mod image;
mod list;
mod login;
mod login_transport;
pub mod network;
mod operation;
mod options;
pub mod preflight;
mod quota;
mod region;
mod request;
mod sizes;
mod tags;
#[cfg(test)]
mod tests;
mod throttle;
mod verdict;
mod vm;

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::Ipv4Net;
use parking_lot::Mutex;

pub use client::Arm;
pub use disk::{Disk, DiskSpec, DiskStatus, Zone};
pub use error::Error;
pub use fit::{Demand, Fit, NoFit, Offer, Placement};
pub use id::{Reference, ResourceId};
pub use image::{Image, Objection, import};
pub use operation::{Operation, POLL_INTERVAL};
pub use options::{Account, Login, Options, Plan, Spot};
pub use region::same_region;
use request::{Request, Response, api};
pub use sizes::Size;
pub use tags::{Holder, Owner, PROFILE_TAG, VOLUME_TAG, VolumeOwner, tag_name};
pub use verdict::Shortage;
pub use vm::{
    Addresses, Creation, NotCreated, PartKind, PartStatus, Parts, Removal, Stray, Vm, VmSpec,
    vm_id, vm_name,
};

/// The client together with the settings that shape pod VMs.
#[derive(Clone)]
pub struct Azure {
    pub arm: Arm,
    pub options: Arc<Options>,
    sizes: Arc<sizes::Cache>,
    images: Arc<image::Cache>,
    /// The ranges of each subnet that a preflight has read, by its id in lower case.
    subnets: Arc<Mutex<BTreeMap<String, Vec<Ipv4Net>>>>,
}

impl Azure {
    /// `others` are all that [`Self::with`] will be given, so that the caches keep what they name.
    pub fn new<'a>(
        options: Options,
        others: impl Iterator<Item = &'a Options>,
    ) -> Result<Self, Error> {
        let mut all: Vec<&Options> = others.collect();
        all.push(&options);
        Ok(Self {
            arm: Arm::new(&options.account)?,
            sizes: Arc::new(sizes::Cache::of(all.iter().flat_map(|it| it.named_sizes()))),
            images: Arc::new(image::Cache::keeping(all.iter().map(|it| it.image.clone()))),
            options: Arc::new(options),
            subnets: Arc::default(),
        })
    }

    /// Those of every profile's subnet, as far as a preflight could read them.
    pub fn subnet_ranges(&self) -> Vec<Ipv4Net> {
        self.subnets.lock().values().flatten().copied().collect()
    }

    async fn sizes(&self) -> sizes::Catalogue {
        self.sizes.get(&self.arm, &self.options).await
    }

    async fn image_traits(&self, image: &Image) -> image::Traits {
        self.images.traits(&self.arm, &self.options, image).await
    }

    /// The same, for VMs that no pod waits for.
    pub fn in_background(&self) -> Self {
        Self { arm: self.arm.in_background(), ..self.clone() }
    }

    /// The same client and caches, for VMs of another shape in the same account and region.
    pub fn with(&self, options: Options) -> Self {
        Self { options: Arc::new(options), ..self.clone() }
    }
}
