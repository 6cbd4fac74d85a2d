//! Which size and zone to ask for, and what to do when Azure is short of that. No I/O.

use super::entry::{Entry, Key};
use super::progress::{Progress, numbered};
use super::state::State;
use super::unavailable::{Candidate, UnavailablePlacements};
use crate::azure::{Disk, Fit, Holder, Image, Placement, Shortage};
use crate::cluster::Vcpus;

/// What a search is for, and what it goes by.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub holder: &'a Holder,
    pub profile: &'a str,
    pub image: &'a Image,
    pub disks: &'a [Disk],
    pub unavailable: &'a UnavailablePlacements,
    pub progress: &'a Progress,
}

/// One holder's way through the placements that suit it.
pub(super) struct Search<'a> {
    terms: Terms<'a>,
    placement: Placement,
    untried: Fit,
    has_waited_for_quota: bool,
    has_asked_other_nodes: bool,
}

/// Azure's "no", for want of something.
pub(super) struct Refusal<'a> {
    pub shortage: Shortage,
    pub code: &'static str,
    /// How many vCPUs of quota are missing, if Azure says.
    pub deficit: Option<u32>,
    pub text: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// Ask for [`Search::placement`], which is another now.
    Ask,
    /// Ask for the same once these of the node's VMs, which are being deleted, are gone.
    WaitFor(Vec<Key>),
    /// The same, for warm or kept VMs, which have to be given up first.
    TakeQuotaOf(Vec<Key>),
    /// The node's `own` idle VMs are too few. If the other nodes have what is `wanted` besides, give
    /// them up and ask for the same. If not, [`Search::move_on`].
    AskOtherNodes { wanted: Vcpus, own: Vec<Key> },
    /// No size will do, and Azure's own words say why.
    Fail,
}

/// Every placement has been refused, now or lately. The text lists them.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Exhausted(pub String);

impl<'a> Search<'a> {
    pub fn new(terms: Terms<'a>, mut untried: Fit) -> Result<Self, Exhausted> {
        if *terms.holder == Holder::Pool {
            // A larger size that stands idle is not worth its price.
            let first = untried.placements.first().map(|it| it.size.name.clone());
            untried.placements.retain(|it| Some(&it.size.name) == first.as_ref());
        }
        let placement = terms.take_best(&mut untried)?;
        Ok(Self {
            terms,
            placement,
            untried,
            has_waited_for_quota: false,
            has_asked_other_nodes: false,
        })
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn candidate(&self) -> Candidate<'_> {
        self.terms.at(&self.placement)
    }

    /// `vms` are the node's, and those that were being deleted when Azure was asked.
    pub fn after(&mut self, refusal: Refusal<'_>, vms: &[Entry]) -> Result<Next, Exhausted> {
        let Refusal { shortage, code, deficit, text } = refusal;
        let Terms { holder, unavailable, progress, .. } = self.terms;
        if shortage == Shortage::Mismatch {
            self.untried.placements.retain(|other| other.size != self.placement.size);
        }
        let was_refused_alike = |it| unavailable.reason(self.terms.at(it)) == Some(code);
        let is_hopeless = match shortage {
            Shortage::Mismatch => self.untried.placements.is_empty(),
            Shortage::Denied => self.untried.placements.iter().all(was_refused_alike),
            _ => false,
        };
        if is_hopeless {
            unavailable.note_refusal(self.candidate(), shortage, code);
            return Ok(Next::Fail);
        }
        progress.refused(format!("{}: {text}", self.placement));

        // A regular VM that is there now is better than a Spot one that may be.
        let has_regular =
            self.placement.is_spot && self.untried.placements.iter().any(|it| !it.is_spot);
        let may_wait = !has_regular && *holder != Holder::Pool;
        let quota = self.quota(shortage).filter(|_| may_wait);
        let wait = quota.and_then(|quota| self.quota_to_wait_for(quota, deficit, vms));
        self.has_waited_for_quota = wait.is_some();
        self.has_asked_other_nodes |= matches!(wait, Some(Next::AskOtherNodes { .. }));
        wait.map_or_else(|| self.move_on(shortage, code).map(|()| Next::Ask), Ok)
    }

    /// Gives up on the present placement, and takes the next.
    pub fn move_on(&mut self, shortage: Shortage, code: &'static str) -> Result<(), Exhausted> {
        self.terms.unavailable.note_refusal(self.candidate(), shortage, code);
        self.placement = self.terms.take_best(&mut self.untried)?;
        (self.has_waited_for_quota, self.has_asked_other_nodes) = (false, false);
        Ok(())
    }

    /// What the present placement needs of the quota that is short, if a quota is.
    fn quota(&self, shortage: Shortage) -> Option<Vcpus> {
        let Placement { size, is_spot: spot, .. } = &self.placement;
        let family = size.family.clone().filter(|_| shortage == Shortage::FamilyQuota);
        matches!(shortage, Shortage::FamilyQuota | Shortage::RegionalQuota).then_some(Vcpus {
            family,
            spot: *spot,
            count: size.vcpus,
        })
    }

    /// VMs that are being deleted come first, then warm ones, then kept ones, then other nodes'.
    fn quota_to_wait_for(&self, quota: Vcpus, deficit: Option<u32>, vms: &[Entry]) -> Option<Next> {
        let holders = || vms.iter().filter(|vm| vm.draws_on(&quota));
        let some = |keys: Vec<Key>| (!keys.is_empty()).then_some(keys);
        let leaving = holders().filter(|vm| vm.state.is_leaving()).map(|vm| vm.key.clone());
        if let Some(leaving) = some(leaving.collect()).filter(|_| !self.has_waited_for_quota) {
            return Some(Next::WaitFor(leaving));
        }
        let Some(mut missing) = deficit else {
            // What was freed may have been too little, and no warm VM may cost a pod its start.
            let kept = || some(oldest_kept(holders(), 1)).filter(|_| !self.has_waited_for_quota);
            return some(newest_warm(holders(), quota.count)).or_else(kept).map(Next::TakeQuotaOf);
        };
        let mut own = Vec::new();
        for key in [newest_warm(holders(), missing), oldest_kept(holders(), usize::MAX)].concat() {
            // An earlier release did not record it.
            let vcpus = holders().find(|vm| vm.key == key).map(|vm| vm.machine.vcpus);
            missing = missing.saturating_sub(vcpus.filter(|it| *it > 0).unwrap_or(quota.count));
            own.push(key);
            if missing == 0 {
                return Some(Next::TakeQuotaOf(own));
            }
        }
        let wanted = Vcpus { count: missing, ..quota };
        (!self.has_asked_other_nodes).then_some(Next::AskOtherNodes { wanted, own })
    }
}

impl Terms<'_> {
    fn at<'a>(&'a self, placement: &'a Placement) -> Candidate<'a> {
        Candidate { placement, profile: self.profile, image: self.image, disks: self.disks }
    }

    /// Takes the best placement that Azure has not lately refused.
    fn take_best(&self, untried: &mut Fit) -> Result<Placement, Exhausted> {
        let Fit { placements, left_out } = untried;
        let mut attempts = self.progress.refusals();
        let reason = |placement| self.unavailable.reason(self.at(placement));
        let available = placements.iter().position(|placement| reason(placement).is_none());
        // Skipping must not become an outage, so a pod with nothing else to try may test the best one.
        let probe = || {
            let best = self.at(placements.first()?);
            (attempts.is_empty() && self.unavailable.may_probe(best)).then_some(0)
        };
        if let Some(index) = available.or_else(probe) {
            return Ok(placements.remove(index));
        }
        attempts.extend(placements.iter().filter_map(|placement| {
            Some(format!("{placement}: skipped after a recent {}", reason(placement)?))
        }));
        attempts.extend(left_out.iter().map(|size| format!("left out: {size}")));
        Err(Exhausted(numbered(&attempts)))
    }
}

/// The newest of the pool's VMs that together hold `vcpus`, or all of them.
pub(super) fn newest_warm<'a>(vms: impl Iterator<Item = &'a Entry>, vcpus: u32) -> Vec<Key> {
    let mut warm = Vec::from_iter(vms.filter(|vm| vm.is_unclaimed() && vm.state != State::Named));
    warm.sort_by_key(|vm| vm.machine.requested_at);
    let (mut freed, mut keys) = (0, Vec::new());
    while freed < vcpus.max(1)
        && let Some(vm) = warm.pop()
    {
        freed += vm.machine.vcpus.max(1);
        keys.push(vm.key.clone());
    }
    keys
}

pub(super) fn oldest_kept<'a>(vms: impl Iterator<Item = &'a Entry>, count: usize) -> Vec<Key> {
    let mut kept = Vec::from_iter(vms.filter(|vm| vm.state.is_kept()));
    kept.sort_by_key(|vm| vm.state.deletion().map(|deletion| deletion.due));
    kept.into_iter().take(count).map(|vm| vm.key.clone()).collect()
}
