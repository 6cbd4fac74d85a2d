//! VNIs that warm VMs have booted with, and that no link holds yet.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::MAX_VNI;

/// How many VNIs to try before taking the range to be full.
const DRAWS: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Reservations(Arc<Mutex<HashSet<u32>>>);

/// Keeps a VNI from other pods until it is dropped.
pub struct Reserved {
    pub vni: u32,
    all: Reservations,
}

impl Reservations {
    /// VNIs that are not reserved. They are random, because the VM that last had one may still be sending.
    pub fn draws(&self, min_vni: u32) -> impl Iterator<Item = u32> + use<> {
        let (all, vnis) = (self.clone(), min_vni.min(MAX_VNI)..=MAX_VNI);
        let draws = std::iter::repeat_with(move || fastrand::u32(vnis.clone())).take(DRAWS);
        draws.filter(move |vni| !all.0.lock().contains(vni))
    }

    pub fn reserve(&self, vni: u32) -> Reserved {
        self.0.lock().insert(vni);
        Reserved { vni, all: self.clone() }
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.vni);
    }
}
