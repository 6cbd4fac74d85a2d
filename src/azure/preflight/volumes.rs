//! The roles on the resource group of volumes' disks: the controller's, and the daemon's.

use super::report::{Check, Finding, Report, Verdict};
use super::roles::{DISKS, Needs, PERMISSIONS, actions, permissions};
use super::{Preflight, Unread, in_time, login};
use crate::azure::{Arm, Login, ResourceId};

const NAME: &str = "role on disk group";

/// Checks the controller's login, and that it may make, grow and delete disks in `group`.
pub async fn controller(arm: &Arm, credentials: &Login, group: &ResourceId) -> Report {
    let login = login(credentials, in_time("the login", arm.log_in()).await);
    let role = if login.verdict == Verdict::Pass {
        let needs = Needs {
            scope: group,
            vital: actions(&[(DISKS, &["read", "write", "delete"])]),
            // Without it, a change that fails does so with no reason given.
            advised: actions(&[("Microsoft.Compute/locations/diskOperations", &["read"])]),
        };
        let grants = in_time("list permissions", arm.list(permissions(group))).await;
        let unread = |error| Unread { error, permission: format!("{PERMISSIONS}/read") };
        match grants.map_err(unread) {
            Ok(grants) => needs.judge(&grants),
            // The role allows that question, so a login that may not ask has not been given it.
            Err(why) if why.error.is_forbidden() => {
                needs.failure(format!("on {} the login may have no role", group.name()))
            }
            Err(why) => why.or_missing(|| no_group(group)),
        }
    } else {
        Finding::skipped("it needs the login")
    };
    // The controller stays up, and tells each claim what is wrong.
    let checks = vec![login.survivable().named("login"), role.survivable().named(NAME)];
    Report { checks, ..Report::default() }
}

impl Preflight<'_> {
    /// A failure here stands in the way only of pods with volumes.
    pub(super) async fn role_on_disk_group(&self) -> Option<Check> {
        let group = self.options.disk_group.as_ref()?;
        // Attaching a disk counts as writing it.
        let vital = actions(&[(DISKS, &["read", "write"])]);
        let needs = Needs { scope: group, vital, advised: Vec::new() };
        let finding = match self.grants(group).await {
            Ok(grants) => needs.judge(&grants),
            Err(why) => why.or_missing(|| no_group(group)),
        };
        let is_shared = *group == self.options.resource_group;
        let warning = is_shared.then(|| {
            Finding::warning(
                "volumes' disks are in the pod VMs' group, where every node may delete disks",
                "name another group in AZURE_DISK_RESOURCE_GROUP",
            )
        });
        Some(finding.survivable().or_worse(warning).named(NAME))
    }
}

fn no_group(group: &ResourceId) -> Finding {
    let name = group.name();
    Finding::failure(
        format!("the resource group {name} does not exist"),
        format!("correct AZURE_DISK_RESOURCE_GROUP, or `az group create --name {name}`"),
    )
}
