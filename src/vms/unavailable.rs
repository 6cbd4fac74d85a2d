//! The node's memory of what Azure has refused, so that the next pods skip it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::azure::{Disk, Image, Placement, Shortage};
use crate::clock;

const SKIP_FOR: Duration = Duration::from_secs(180);
/// A size that cannot have an image will not come to.
const SKIP_MISMATCH_FOR: Duration = Duration::from_secs(6 * 3600);
/// How often a skipped placement is tried all the same, however many pods have nothing else.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// Pods' authors can name any number of images.
const MAX_REFUSALS: usize = 1024;

/// A VM that might be asked for.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub placement: &'a Placement,
    pub profile: &'a str,
    pub image: &'a Image,
    pub disks: &'a [Disk],
}

#[derive(Default)]
pub(super) struct UnavailablePlacements(Mutex<Vec<Refusal>>);

struct Refusal {
    refused: Placement,
    profile: String,
    image: Image,
    disks: Vec<Disk>,
    shortage: Shortage,
    code: &'static str,
    at: Instant,
    next_probe: Instant,
}

impl Refusal {
    fn covers(&self, candidate: Candidate<'_>) -> bool {
        let Candidate { placement, profile, image, disks } = candidate;
        let (refused, size) = (&self.refused.size, &placement.size);
        let no_smaller = size.vcpus >= refused.vcpus;
        let same_family = size.family.is_some() && size.family == refused.family;
        let same_size = size.name == refused.name;
        match self.shortage {
            // Spot VMs have a quota and machines of their own.
            Shortage::RegionalQuota | Shortage::FamilyQuota | Shortage::Capacity
                if placement.is_spot != self.refused.is_spot =>
            {
                false
            }
            // A quota that is too small for one size is too small for larger ones, in every zone.
            Shortage::RegionalQuota => no_smaller,
            Shortage::FamilyQuota => same_size || same_family && no_smaller,
            // Another profile may have reserved some.
            Shortage::Capacity => {
                same_size && placement.zone == self.refused.zone && profile == self.profile
            }
            Shortage::Denied => *placement == self.refused && profile == self.profile,
            // One pod's profile, image or disk must not take a size from the others.
            Shortage::Mismatch => {
                let has = |disk: &Disk| disks.iter().any(|its| its.id == disk.id);
                same_size
                    && (profile, image) == (&self.profile, &self.image)
                    && self.disks.iter().all(has)
            }
        }
    }

    fn holds(&self) -> bool {
        let term = if self.shortage == Shortage::Mismatch { SKIP_MISMATCH_FOR } else { SKIP_FOR };
        self.at.elapsed() < clock::scaled(term)
    }
}

impl UnavailablePlacements {
    pub fn note_refusal(&self, refused: Candidate<'_>, shortage: Shortage, code: &'static str) {
        let now = Instant::now();
        let mut refusals = self.0.lock();
        let is_outdated = |it: &Refusal| it.refused == *refused.placement && it.covers(refused);
        refusals.retain(|refusal| refusal.holds() && !is_outdated(refusal));
        if refusals.len() == MAX_REFUSALS {
            refusals.remove(0);
        }
        refusals.push(Refusal {
            refused: refused.placement.clone(),
            profile: refused.profile.to_owned(),
            image: refused.image.clone(),
            disks: refused.disks.to_vec(),
            shortage,
            code,
            at: now,
            next_probe: now + clock::scaled(PROBE_INTERVAL),
        });
    }

    /// Azure has given such a VM since it last refused one.
    pub fn note_success(&self, granted: Candidate<'_>, asked_at: Instant) {
        self.0.lock().retain(|refusal| !(refusal.covers(granted) && refusal.at <= asked_at));
    }

    /// Azure's code, if it has lately refused this VM or one that implies it.
    pub fn reason(&self, candidate: Candidate<'_>) -> Option<&'static str> {
        let refusals = self.0.lock();
        refusals.iter().find(|it| it.holds() && it.covers(candidate)).map(|refusal| refusal.code)
    }

    /// Whether it is the caller's turn to try a skipped VM. A mismatch and a denial are refused at
    /// once and for nothing, so each pod may get Azure's own words for them.
    pub fn may_probe(&self, candidate: Candidate<'_>) -> bool {
        let now = Instant::now();
        let mut refusals = self.0.lock();
        let applies = |it: &Refusal| {
            !matches!(it.shortage, Shortage::Mismatch | Shortage::Denied) && it.covers(candidate)
        };
        let due = refusals.iter().all(|refusal| refusal.next_probe <= now || !applies(refusal));
        for refusal in refusals.iter_mut().filter(|refusal| due && applies(refusal)) {
            refusal.next_probe = now + clock::scaled(PROBE_INTERVAL);
        }
        due
    }
}
