//! The optional resources that a VM's request refers to: its key, its reservation, its groups.

use futures_util::future::join_all;
use serde_json::Value;

use super::report::{Check, Finding};
use super::{Preflight, Unread};
use crate::azure::network::model::Resource;
use crate::azure::{Request, ResourceId, api};

const RESERVATIONS: &str = "Microsoft.Compute/capacityReservationGroups";

impl Preflight<'_> {
    pub(super) async fn extras(&self) -> Vec<Check> {
        let groups = self.options.application_groups.iter().map(async |id| {
            let (kind, setting) = (
                "Microsoft.Network/applicationSecurityGroups",
                "AZURE_APPLICATION_SECURITY_GROUP_IDS",
            );
            let found = self.nearby(id, api::NETWORK, kind, setting).await;
            let finding = found.map_or_else(|finding| finding, |group| self.region(&group));
            finding.named(format!("application group {}", id.name()))
        });
        let (key, reservation, groups) =
            tokio::join!(self.key(), self.reservation(), join_all(groups));
        key.into_iter().chain(reservation).chain(groups).collect()
    }

    async fn key(&self) -> Option<Check> {
        const SETTING: &str = "AZURE_DISK_ENCRYPTION_SET_ID";
        const CONFIDENTIAL: &str = "ConfidentialVmEncryptedWithCustomerKey";
        let id = self.options.disk_encryption_set.as_ref()?;
        let judge = |set: Resource<Value>| {
            let kind = set.properties["encryptionType"].as_str().unwrap_or("not set");
            if kind.eq_ignore_ascii_case(CONFIDENTIAL) == self.options.confidential {
                return self.region(&set);
            }
            let wanted = if self.options.confidential {
                CONFIDENTIAL
            } else {
                "EncryptionAtRestWithCustomerKey"
            };
            Finding::failure(
                format!("the encryption type of {} is {kind}", set.name),
                format!("set {SETTING} to a set of the type {wanted}"),
            )
        };
        let found =
            self.nearby(id, api::DISKS, "Microsoft.Compute/diskEncryptionSets", SETTING).await;
        Some(found.map_or_else(|finding| finding, judge).named("disk encryption set"))
    }

    /// Those of the reservation group, if one is set.
    pub(super) async fn reservations(&self) -> Result<Vec<Value>, Unread> {
        let Some(id) = &self.options.capacity_reservation else { return Ok(Vec::new()) };
        let request =
            Request::get("list_reservations", format!("{id}/capacityReservations"), api::COMPUTE);
        self.list(request, &format!("{RESERVATIONS}/capacityReservations")).await
    }

    async fn reservation(&self) -> Option<Check> {
        let id = self.options.capacity_reservation.as_ref()?;
        let (group, reservations) = tokio::join!(
            self.nearby(id, api::COMPUTE, RESERVATIONS, "AZURE_CAPACITY_RESERVATION_GROUP_ID"),
            self.reservations(),
        );
        let finding = match (group, reservations) {
            (Err(finding), _) => finding,
            (Ok(_), Err(why)) => why.finding(),
            (Ok(group), Ok(reservations)) => {
                self.region(&group).or_worse(self.unreserved(&reservations))
            }
        };
        Some(finding.named("capacity reservation"))
    }

    /// Azure refuses a VM unless the group has a reservation for that very size and zone.
    fn unreserved(&self, reservations: &[Value]) -> Option<Finding> {
        let mut zones = Vec::from_iter(self.options.zones.iter().map(|zone| Some(&**zone)));
        zones.resize(zones.len().max(1), None);
        let is_reserved = |size: &str, zone: Option<&str>| {
            reservations.iter().any(|it| is_for_size(it, size) && it["zones"][0].as_str() == zone)
        };
        let wanted =
            self.options.named_sizes().flat_map(|size| zones.iter().map(move |zone| (size, *zone)));
        let (reserved, lacking): (Vec<_>, Vec<_>) =
            wanted.partition(|&(size, zone)| is_reserved(size, zone));
        let describe = |(size, zone): &(&String, Option<&str>)| {
            format!("{size} in zone {}", zone.unwrap_or("none"))
        };
        let failure = Finding::failure(
            format!(
                "the group has no reservation for {}",
                Vec::from_iter(lacking.iter().map(describe)).join(", ")
            ),
            "add those reservations, or make AZURE_INSTANCE_SIZES and AZURE_ZONES match the group's",
        );
        let failure = if reserved.is_empty() { failure } else { failure.survivable() };
        (!lacking.is_empty()).then_some(failure)
    }

    /// Reads a resource that has to be in the pod VMs' subscription.
    async fn nearby(
        &self,
        id: &ResourceId,
        version: &str,
        kind: &str,
        setting: &str,
    ) -> Result<Resource<Value>, Finding> {
        let ours = self.options.resource_group.segment("subscriptions").unwrap_or_default();
        // A reservation group can be shared between subscriptions.
        if kind != RESERVATIONS && !id.is_within(&format!("/subscriptions/{ours}")) {
            let fix = format!("set {setting} to one in {ours}");
            return Err(Finding::failure(format!("{id} is in another subscription"), fix));
        }
        let missing =
            || Finding::failure(format!("{id} does not exist"), format!("correct {setting}"));
        let read = self.read(Request::get("get_resource", id, version), kind).await;
        read.map_err(|why| why.or_missing(missing))
    }
}

pub(super) fn is_for_size(reservation: &Value, size: &str) -> bool {
    reservation["sku"]["name"].as_str().is_some_and(|its| its.eq_ignore_ascii_case(size))
}
