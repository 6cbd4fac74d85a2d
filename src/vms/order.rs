//! What is asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::azure::{Azure, Demand, Disk, Image, Owner};

/// The VM that a pod, the pool or `selftest` needs.
pub struct Order {
    pub owner: Arc<Owner>,
    /// The client, with the settings of the pod's profile.
    pub azure: Azure,
    pub profile: String,
    /// From the pod's labels.
    pub tags: BTreeMap<String, String>,
    pub demand: Demand,
    /// Whether the demand leads to another size than the default.
    pub has_other_size: bool,
    pub image: Image,
    pub disks: Vec<Disk>,
    pub erase_user_data: bool,
}

impl Order {
    /// For the VM that a pod gets when it asks for nothing.
    pub fn plain(owner: Arc<Owner>, azure: Azure, profile: &str) -> Self {
        Self {
            owner,
            image: azure.options.image.clone(),
            azure,
            profile: profile.to_owned(),
            tags: BTreeMap::new(),
            demand: Demand::default(),
            has_other_size: false,
            disks: Vec::new(),
            erase_user_data: false,
        }
    }
}
