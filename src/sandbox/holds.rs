//! The node's memory of what Azure was short of, so that the next pods skip it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::azure::{Placement, Shortage};
use crate::clock;

const HOLD: Duration = Duration::from_secs(180);
/// How often a held placement is tried all the same, however many pods have nothing else.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Holds(Mutex<Vec<Hold>>);

struct Hold {
    refused: Placement,
    shortage: Shortage,
    code: &'static str,
    until: Instant,
    next_probe: Instant,
}

impl Hold {
    /// A quota that is too small for one size is too small for larger ones, in every zone.
    fn covers(&self, placement: &Placement) -> bool {
        let (refused, size) = (&self.refused.size, &placement.size);
        let no_smaller = size.vcpus >= refused.vcpus;
        let same_family = size.family.is_some() && size.family == refused.family;
        match self.shortage {
            Shortage::RegionalQuota => no_smaller,
            Shortage::FamilyQuota => size.name == refused.name || same_family && no_smaller,
            Shortage::Capacity => size.name == refused.name && placement.zone == self.refused.zone,
        }
    }
}

impl Holds {
    pub fn impose(&self, refused: &Placement, shortage: Shortage, code: &'static str) {
        let now = Instant::now();
        let mut holds = self.0.lock();
        holds.retain(|hold| hold.until > now && hold.refused != *refused);
        holds.push(Hold {
            refused: refused.clone(),
            shortage,
            code,
            until: now + clock::scaled(HOLD),
            next_probe: now + clock::scaled(PROBE_INTERVAL),
        });
    }

    /// Azure has given such a VM since it last refused one.
    pub fn lift(&self, granted: &Placement, asked_at: Instant) {
        let was_known = |hold: &Hold| hold.until <= asked_at + clock::scaled(HOLD);
        self.0.lock().retain(|hold| !(hold.covers(granted) && was_known(hold)));
    }

    /// Azure's code, if it has lately refused this placement or one that implies it.
    pub fn reason(&self, placement: &Placement) -> Option<&'static str> {
        let now = Instant::now();
        self.0
            .lock()
            .iter()
            .find(|hold| hold.until > now && hold.covers(placement))
            .map(|hold| hold.code)
    }

    /// Whether it is the caller's turn to try a held placement.
    pub fn may_probe(&self, placement: &Placement) -> bool {
        let now = Instant::now();
        let mut holds = self.0.lock();
        let due = holds.iter().all(|hold| hold.next_probe <= now || !hold.covers(placement));
        for hold in holds.iter_mut().filter(|hold| due && hold.covers(placement)) {
            hold.next_probe = now + clock::scaled(PROBE_INTERVAL);
        }
        due
    }
}
