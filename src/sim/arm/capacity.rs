//! Whether Azure has room for a VM: restrictions, quota and shortages.

use std::collections::BTreeSet;

use serde_json::json;

use super::names::REGION;
use super::sizes::{self, SIZES, Size};
use super::state::State;
use super::wire::{Answer, Refusal, Request, require};

const DEFAULT_LIMIT: u32 = 10_000;

/// What a VM asks of the region.
#[derive(Clone)]
pub struct Placement {
    pub size: &'static Size,
    pub zone: Option<String>,
    pub spot: bool,
}

impl Placement {
    /// Each quota that it counts against: its usage name, its name in an error, and the amount.
    fn costs(&self) -> Vec<(&'static str, String, u32)> {
        let Size { family, cores, .. } = *self.size;
        let mut costs = match self.spot {
            true => vec![("lowPriorityCores", "LowPriorityCores".into(), cores)],
            false => vec![
                ("cores", "Total Regional Cores".into(), cores),
                (family, format!("{family} Cores"), cores),
            ],
        };
        costs.push(("virtualMachines", "Virtual Machines".into(), 1));
        costs
    }
}

impl State {
    fn limit(&self, usage: &str) -> u32 {
        let mut quota = self.scenario.quota.iter();
        let set = quota.find(|(name, _)| name.eq_ignore_ascii_case(usage));
        set.map_or(DEFAULT_LIMIT, |(_, limit)| *limit)
    }

    /// A VM counts until it is gone: also while it is failed, or being deleted.
    fn used(&self, usage: &str) -> u32 {
        let vms = self.vms.values().filter(|vm| vm.uses_quota);
        let costs = vms.flat_map(|vm| vm.plan.placement.costs());
        costs.filter(|cost| cost.0 == usage).map(|cost| cost.2).sum()
    }

    pub fn list_usages(&self, request: &Request, location: &str) -> Answer {
        sizes::check_location(location)?;
        let families: BTreeSet<_> = SIZES.iter().map(|size| size.family).collect();
        let names = ["cores", "virtualMachines", "lowPriorityCores"].into_iter().chain(families);
        let usages = names.map(|name| {
            json!({
                "limit": self.limit(name),
                "currentValue": self.used(name),
                "unit": "Count",
                "name": { "value": name, "localizedValue": name },
            })
        });
        Ok(request.page(usages.collect(), self.scenario.page_size))
    }

    pub fn check_offered(&self, placement: &Placement) -> Result<(), Refusal> {
        let Placement { size, zone, spot } = placement;
        let restricted = self.scenario.restrictions.iter().any(|restriction| {
            let zones = &restriction.zones;
            restriction.size.eq_ignore_ascii_case(size.name)
                && (zones.is_empty() || zone.as_ref().is_some_and(|zone| zones.contains(zone)))
        });
        let in_zone = zone.as_deref().is_none_or(|zone| size.zones.contains(&zone));
        require(!restricted && in_zone && (size.spot || !spot), || {
            let message = format!(
                "The requested VM size {} is currently not available in location '{REGION}' zones '{}'.",
                size.name,
                zone.as_deref().unwrap_or_default()
            );
            Refusal::new(409, "SkuNotAvailable", message).target("vmSize")
        })
    }

    pub fn check_quota(&self, placement: &Placement) -> Result<(), Refusal> {
        for (usage, label, more) in placement.costs() {
            let (limit, used) = (self.limit(usage), self.used(usage));
            require(used + more <= limit, || {
                Refusal::not_allowed(format!(
                    "Operation could not be completed as it results in exceeding approved {label} \
                     quota. Location: {REGION}, Current Limit: {limit}, Current Usage: {used}, \
                     Additional Required: {more}."
                ))
            })?;
        }
        Ok(())
    }

    pub fn check_allocation(&self, placement: &Placement) -> Result<(), Refusal> {
        let Placement { size, zone, spot } = placement;
        let shortage = self.scenario.shortages.iter().find(|shortage| {
            shortage.size.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(size.name))
                && (shortage.zone.is_none() || shortage.zone == *zone)
                && shortage.spot.is_none_or(|short| short == *spot)
        });
        let Some(shortage) = shortage else {
            return Ok(());
        };
        let usual = match zone {
            Some(_) => "ZonalAllocationFailed",
            None => "AllocationFailed",
        };
        let message = format!("Allocation failed. There is not enough capacity for {}.", size.name);
        Err(Refusal::new(409, shortage.code.as_deref().unwrap_or(usual), message))
    }
}
