//! The states of a VM, and the moves between them. No I/O.
//!
//! ```text
//!                                  ┌─▶ Warm ─┐
//!                                  │         ▼
//! wanted     Named ⇄ InDoubt ─▶ Booting ─▶ InUse
//!                       └──────────┼─────────┘
//!                                  ├─▶ Kept
//!                                  ▼    ▼
//! unwanted                        Deleting ⇄ DeleteAccepted ─▶ PartsLeft ─▶ Gone
//!                                     ▲                            ▼         ▲
//!                                     └──────── a late PUT ───── Watched ────┘
//! ```

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::azure::Parts;
use crate::clock;
use crate::journal::v1::Update;

/// How long after an unanswered PUT its VM may still appear.
pub const WATCH: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It has a name. Azure has nothing under that name for us, and no PUT is on its way.
    Named,
    /// A PUT is unanswered, so the VM may exist or may yet appear.
    InDoubt,
    /// Azure has accepted it, and its guest has not answered yet.
    Booting(Accepted),
    /// Its guest has answered, and it waits for a pod.
    Warm(Accepted),
    /// With what has yet to be changed on it.
    InUse(Accepted, Option<Update>),
    /// Its guest never answered, and `KEEP_FAILED_VMS` leaves it for diagnosis.
    Kept {
        until: Instant,
        deletion: Deletion,
    },
    /// Azure has yet to take a DELETE.
    Deleting(Deletion),
    /// Azure has taken a DELETE, and will finish it without us.
    DeleteAccepted(Deletion),
    /// The VM is gone, so its quota and its data disks are free. Its parts may not be.
    PartsLeft(Deletion),
    /// Nothing is left, but an unanswered PUT could still bring the VM back.
    Watched(Deletion),
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accepted {
    pub parts: Parts,
    /// An earlier, unanswered PUT may still take effect, even after this VM is deleted.
    pub has_stray_put: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// For the journal, and for ordering. Waits go by the monotonic clock, which nobody can set back.
    pub due: Timestamp,
    /// One set for each time that Azure has shown the VM anew: a late PUT can bring it back.
    pub parts: Vec<Parts>,
    /// Until then an unanswered PUT may make the VM appear.
    pub watch_until: Option<Instant>,
    /// The guest never answered, so the serial log is worth saving first.
    pub wants_serial_log: bool,
    /// When it was given up, or stopped being kept.
    pub since: Instant,
    /// Why the latest try that failed did. A shutdown waits for one try, and no more.
    pub failure: Option<String>,
}

/// Why a sandbox gives a VM up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unneeded,
    NeverAnswered { keep_for: Duration },
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A PUT is about to be sent.
    Requested,
    /// Azure made nothing, and will make nothing.
    Refused,
    Accepted(Accepted),
    GuestAnswered(Option<Update>),
    /// The guest of a VM that was made for no pod has answered.
    Warmed,
    Claimed(Update),
    /// It has been changed as its state asked.
    Updated,
    GivenUp {
        reason: Reason,
        at: Timestamp,
    },
    /// The time is up, a pod needs the room, or the VM has gone.
    KeepEnded,
    /// A read found the VM, ours, with these parts.
    Seen(Parts),
    /// A read found a VM of that name that is someone else's, with these parts.
    SeenAsAnothers(Parts),
    /// A sweep's verdict no longer holds. The VM is left as it is, for a later sweep to judge.
    Spared,
    DeleteAccepted,
    DeleteFailed(String),
    /// ARM has said that the VM is not there.
    Absent,
    /// The parts are gone too, after a read of the VM that began at this time.
    PartsGone {
        read_at: Instant,
    },
}

impl State {
    /// An event that does not apply leaves the state as it is. So nothing but [`Event::GivenUp`]
    /// makes a wanted VM unwanted, and nothing makes an unwanted one wanted again.
    pub fn after(self, event: Event) -> Self {
        use State::*;
        match (self, event) {
            (Named, Event::Requested) => InDoubt,
            (InDoubt, Event::Refused) => Named,
            (InDoubt, Event::Accepted(accepted)) => Booting(accepted),
            (Booting(accepted), Event::GuestAnswered(update)) => InUse(accepted, update),
            (Booting(accepted), Event::Warmed) => Warm(accepted),
            (Warm(accepted), Event::Claimed(update)) => InUse(accepted, Some(update)),
            (InUse(accepted, _), Event::Updated) => InUse(accepted, None),

            (Named, Event::GivenUp { .. }) => Gone,
            (InDoubt, Event::GivenUp { reason, at }) => {
                Self::given_up(Vec::new(), true, reason, at)
            }
            (Booting(vm) | Warm(vm) | InUse(vm, _), Event::GivenUp { reason, at }) => {
                Self::given_up(vec![vm.parts], vm.has_stray_put, reason, at)
            }
            (Kept { deletion, .. }, Event::KeepEnded) => {
                Deleting(Deletion { since: Instant::now(), ..deletion })
            }

            (
                Deleting(it) | DeleteAccepted(it) | PartsLeft(it) | Watched(it),
                Event::Seen(parts),
            ) => Deleting(it.with(parts)),
            (
                Deleting(it) | DeleteAccepted(it) | PartsLeft(it) | Watched(it),
                Event::SeenAsAnothers(parts),
            ) => PartsLeft(it.without(&parts)),
            (Deleting(_), Event::Spared) => Gone,
            (Deleting(it), Event::DeleteAccepted) => DeleteAccepted(it),
            (Deleting(it) | DeleteAccepted(it), Event::DeleteFailed(why)) => {
                Deleting(it.failed(why))
            }
            (PartsLeft(it), Event::DeleteFailed(why)) => PartsLeft(it.failed(why)),
            (Watched(it), Event::DeleteFailed(why)) => Watched(it.failed(why)),
            (Deleting(it) | DeleteAccepted(it), Event::Absent) => PartsLeft(it),
            (PartsLeft(it) | Watched(it), Event::PartsGone { read_at }) => match it.watch_until {
                Some(until) if read_at < until => Watched(Deletion { parts: Vec::new(), ..it }),
                _ => Gone,
            },
            (state, _) => state,
        }
    }

    fn given_up(parts: Vec<Parts>, is_in_doubt: bool, reason: Reason, at: Timestamp) -> Self {
        let now = Instant::now();
        let deletion = Deletion {
            parts,
            watch_until: is_in_doubt.then(|| now + clock::scaled(WATCH)),
            wants_serial_log: reason != Reason::Unneeded,
            ..Deletion::at(at)
        };
        match reason {
            Reason::NeverAnswered { keep_for } if !keep_for.is_zero() => {
                let due = at.checked_add(keep_for).unwrap_or(Timestamp::MAX);
                Self::Kept { until: now + keep_for, deletion: Deletion { due, ..deletion } }
            }
            _ => Self::Deleting(deletion),
        }
    }

    pub fn is_wanted(&self) -> bool {
        matches!(
            self,
            Self::Named | Self::InDoubt | Self::Booting(_) | Self::Warm(_) | Self::InUse(..)
        )
    }

    pub fn is_kept(&self) -> bool {
        matches!(self, Self::Kept { .. })
    }

    /// Whether the VM itself is being deleted, and so is about to free its quota and its disks.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Deleting(_) | Self::DeleteAccepted(_))
    }

    /// From Azure's acceptance until it says that the VM is gone.
    pub fn is_billed(&self) -> bool {
        matches!(self, Self::Booting(_) | Self::Warm(_) | Self::InUse(..))
            || self.is_kept()
            || self.is_leaving()
    }

    pub fn update(&self) -> Option<&Update> {
        match self {
            Self::InUse(_, update) => update.as_ref(),
            _ => None,
        }
    }

    /// The deletion, if it is due and Azure has yet to confirm it.
    pub fn pending_deletion(&self) -> Option<&Deletion> {
        self.deletion().filter(|_| !self.is_kept())
    }

    pub fn deletion(&self) -> Option<&Deletion> {
        match self {
            Self::Kept { deletion, .. }
            | Self::Deleting(deletion)
            | Self::DeleteAccepted(deletion)
            | Self::PartsLeft(deletion)
            | Self::Watched(deletion) => Some(deletion),
            Self::Named
            | Self::InDoubt
            | Self::Booting(_)
            | Self::Warm(_)
            | Self::InUse(..)
            | Self::Gone => None,
        }
    }
}

impl Deletion {
    pub fn at(due: Timestamp) -> Self {
        Self {
            due,
            parts: Vec::new(),
            watch_until: None,
            wants_serial_log: false,
            since: Instant::now(),
            failure: None,
        }
    }

    /// For a VM that was found in Azure, of which nothing else is known.
    pub fn of_found_vm(parts: Parts) -> Self {
        Self::at(Timestamp::now()).with(parts)
    }

    fn failed(self, why: String) -> Self {
        Self { failure: Some(why), ..self }
    }

    fn with(mut self, seen: Parts) -> Self {
        if self.parts.iter().all(|parts| parts.nic != seen.nic) {
            self.parts.push(seen);
        }
        self
    }

    /// If they share a NIC, our VM was given to someone else, and all its parts with it. If not,
    /// ours is gone and theirs has its name, from which an OS disk's name follows.
    fn without(mut self, theirs: &Parts) -> Self {
        self.parts.retain(|parts| parts.nic != theirs.nic);
        for parts in &mut self.parts {
            parts.os_disk = None;
        }
        self
    }
}
