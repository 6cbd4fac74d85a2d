//! Whether each VM size is on offer, agrees with the image and the settings, and has quota.

use serde::Deserialize;
use serde_json::Value;

use super::extras::is_for_size;
use super::report::{Check, Finding, Verdict};
use super::{Preflight, Unread, in_time};
use crate::azure::agreement::disagreement;
use crate::azure::image::Traits;
use crate::azure::sizes::Catalogue;
use crate::azure::{Objection, Request, Size, Spot, api};

const SKUS: &str = "Microsoft.Compute/skus";

type Lists = (Catalogue, Result<Vec<Usage>, Unread>, Result<Vec<Value>, Unread>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    name: UsageName,
    pub current_value: u64,
    pub limit: u64,
}

#[derive(Deserialize)]
struct UsageName {
    value: String,
}

impl Preflight<'_> {
    pub(super) async fn read_sizes(&self) -> Lists {
        let path = self.options.region_path() + "/usages";
        let request = Request::get("list_usages", path, api::COMPUTE);
        tokio::join!(
            in_time("list skus", self.azure.sizes()),
            self.list::<Usage>(request, "Microsoft.Compute/locations/usages"),
            self.reservations(),
        )
    }

    pub(super) fn sizes(&self, lists: Lists, image: &Traits) -> Vec<Check> {
        let (catalogue, usages, reservations) = lists;
        let catalogue = match catalogue {
            Ok(catalogue) => catalogue,
            Err(error) => return vec![self.unread(error, SKUS).finding().named("sizes and quota")],
        };

        let mut checks = Vec::new();
        let mut some_size_may_do = false;
        for name in self.options.named_sizes() {
            let Some(size) = catalogue.iter().find(|size| size.name.eq_ignore_ascii_case(name))
            else {
                checks.push(self.not_offered(name).named(format!("size {name}")));
                continue;
            };
            let offer = self.offer(size, image).named(format!("size {}", size.name));
            let refused = offer.finding.verdict == Verdict::Failure;
            checks.push(offer);
            if !refused {
                some_size_may_do = true;
                let quota = match (&usages, &reservations) {
                    (Ok(usages), Ok(reservations)) => self.quota(size, usages, reservations),
                    (Err(why), _) | (_, Err(why)) => why.finding(),
                };
                checks.push(quota.named(format!("quota {}", size.name)));
            }
        }
        if some_size_may_do {
            checks.iter_mut().for_each(|check| check.finding = check.finding.clone().survivable());
        }
        checks
    }

    fn not_offered(&self, name: &str) -> Finding {
        let region = &self.options.region;
        Finding::failure(
            format!("{name} is not offered in {region}"),
            format!(
                "set AZURE_INSTANCE_SIZE and AZURE_INSTANCE_SIZES from `az vm list-skus --location {region}`"
            ),
        )
    }

    fn offer(&self, size: &Size, image: &Traits) -> Finding {
        let (name, region) = (&size.name, &self.options.region);
        if let Some(reason) = &size.restriction {
            return Finding::failure(
                format!("{name} is withheld from this subscription in {region} ({reason})"),
                "ask Azure support for it, or choose another size",
            );
        }
        match disagreement(self.options, image, size) {
            Some(objection) => {
                Objection { detail: format!("{name} is {}", objection.detail), ..objection }.into()
            }
            None => self.shape(size).or_worse(self.missing_zones(size)),
        }
    }

    fn shape(&self, size: &Size) -> Finding {
        let mut shape = format!("{} vCPUs, {} GiB", size.vcpus, size.memory_mib as f64 / 1024.0);
        if size.confidential.is_none() && self.options.confidential {
            return Finding::unknown(
                format!("{shape}; only the list of SKUs says whether it is confidential"),
                format!("grant {SKUS}/read to this identity"),
            );
        }
        if size.confidential == Some(true) {
            shape += ", confidential";
        }
        Finding::pass(shape)
    }

    /// A warning if some of the chosen zones lack `size`, and a failure if all do.
    fn missing_zones(&self, size: &Size) -> Option<Finding> {
        let (wanted, offered) = (&self.options.zones, size.zones.as_ref()?);
        let lacking: Vec<_> =
            wanted.iter().filter(|zone| !offered.contains(zone)).cloned().collect();
        let detail = format!("{} is not offered in zone {}", size.name, lacking.join(" or "));
        let fix = match offered.is_empty() {
            true => "unset AZURE_ZONES, or choose another size".to_owned(),
            false => {
                format!("set AZURE_ZONES to some of {}, or choose another size", offered.join(","))
            }
        };
        match lacking.len() {
            0 => None,
            count if count < wanted.len() => Some(Finding::warning(detail, fix)),
            _ => Some(Finding::failure(detail, fix)),
        }
    }

    /// The best of the ways in which a VM of `size` may be had.
    fn quota(&self, size: &Size, usages: &[Usage], reservations: &[Value]) -> Finding {
        let spot = self.options.spot;
        let first = self.room(size, spot == Spot::Only, usages);
        if first.verdict != Verdict::Failure {
            return first;
        }
        // A reservation took its quota when it was made, and its VMs need no more.
        if reservations.iter().any(|it| is_for_size(it, &size.name)) {
            return Finding::pass("the capacity reservation holds it; there is none beyond that");
        }
        let may_be_spot = spot == Spot::Prefer && size.spot != Some(false);
        if may_be_spot && self.room(size, true, usages).verdict == Verdict::Pass {
            let detail = format!("only Spot VMs can be had; of regular ones, {}", first.detail);
            return Finding::warning(detail, first.fix.unwrap_or_default());
        }
        first
    }

    /// How many more VMs of `size` the tightest of its quotas allows.
    fn room(&self, size: &Size, is_spot: bool, usages: &[Usage]) -> Finding {
        let cores = u64::from(size.vcpus.max(1));
        let costs = match (is_spot, &size.family) {
            (true, _) => vec![("lowPriorityCores", cores)],
            (false, Some(family)) => vec![(family.as_str(), cores), ("cores", cores)],
            (false, None) => {
                let fix = format!("grant {SKUS}/read to this identity");
                return Finding::unknown("only the list of SKUs names the size's quota", fix);
            }
        };
        let mut rooms = Vec::new();
        for (name, cost) in costs.into_iter().chain([("virtualMachines", 1)]) {
            match usages.iter().find(|usage| usage.name.value.eq_ignore_ascii_case(name)) {
                Some(usage) => {
                    rooms.push((usage.limit.saturating_sub(usage.current_value) / cost, usage))
                }
                None => return Finding::skipped(&format!("Azure lists no quota called {name}")),
            }
        }
        let Some((room, usage)) = rooms.into_iter().min_by_key(|&(room, _)| room) else {
            return Finding::skipped("Azure lists no quota");
        };
        let Usage { name, current_value, limit } = usage;
        let used = format!("{current_value} of {limit} {} are in use", name.value);
        if room > 0 {
            return Finding::pass(format!("room for {room} more: {used}"));
        }
        let region = &self.options.region;
        let fix = format!("raise that quota in {region}, under Quotas in the Azure portal");
        // Our own pods may be what uses it up, and they need the daemon.
        Finding::failure(format!("no room for another: {used}"), fix).survivable()
    }
}
