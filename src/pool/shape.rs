//! What makes a warm VM the one that a pod's cold start would have asked for.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::miss::Miss;
use crate::azure::{self, Demand, Image, Login, Owner};
use crate::guest::{self, Initdata};
use crate::profile::Profile;
use crate::vms::Order;

/// How a VM differs from that of a pod which asks for nothing. Its profile decides all the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub size: Option<String>,
    pub image: Option<Image>,
    pub initdata: Option<Initdata>,
    /// It leaves out `WARM_IMAGES`. The data hub reads its logins once, at its first pull, so a VM
    /// that has pulled can be given none.
    pub is_for_logins: bool,
}

impl Shape {
    /// What to tell a pod when the pool has no room for this shape. The plain one always has room.
    pub fn difference(&self) -> Option<Miss> {
        let initdata = self.initdata.as_ref().map(|_| Miss::Initdata);
        let image = self.image.as_ref().map(|_| Miss::Image);
        let size = self.size.as_ref().map(|_| Miss::Size);
        initdata.or(image).or(size).or(self.is_for_logins.then_some(Miss::Logins))
    }

    pub fn order(&self, owner: Arc<Owner>, profile: &Profile) -> Order {
        let plain = Order::plain(owner, profile.azure.in_background(), profile.name());
        Order {
            demand: Demand { size: self.size.clone(), ..Demand::default() },
            has_other_size: self.size.is_some(),
            image: self.image.clone().unwrap_or_else(|| plain.image.clone()),
            ..plain
        }
    }

    /// Whether a pod of the profile may bring this image and this initdata.
    pub fn is_allowed_by(&self, profile: &Profile) -> bool {
        self.image.as_ref().is_none_or(|image| profile.azure.options.allows_image(image))
            && (self.initdata.is_none() || profile.options.allows_pod_initdata)
    }
}

/// A digest of the settings that go into a profile's VMs. A new setting counts unless it is left
/// out here, so an oversight can cost a pool, but cannot give a pod the wrong VM.
pub fn settings_digest(profile: &Profile) -> String {
    let mut azure = azure::Options {
        // These choose among VMs, and each VM's size and image are checked by themselves.
        default_size: String::new(),
        sizes: Vec::new(),
        allow_tee_change: false,
        allowed_images: Vec::new(),
        require_outbound: false,
        ..profile.options.azure.clone()
    };
    azure.account.login = Login::AzureCli { tenant_id: None };
    let (guest, port) = (&profile.options.guest, profile.options.forwarder_port);
    // `Debug` hides it.
    let initdata = guest.initdata.as_ref().map(Initdata::encoded);
    // A pod's set-up starts from this, so a release that changes it needs VMs of its own.
    let network = guest::placeholder_network(Default::default(), 0);
    let text =
        format!("{:?}", (azure, guest, initdata, port, network, &profile.options.warm_images));
    BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()))
}
