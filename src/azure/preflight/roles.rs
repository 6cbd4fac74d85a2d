//! Whether the login's roles allow what a pod needs, on the group and on all that its VM refers to.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use super::report::{Check, Finding};
use super::{Preflight, Unread};
use crate::azure::{Image, Request, ResourceId, api, vm_id};
use crate::problem::Reason;
use crate::wildcard;

const VMS: &str = "Microsoft.Compute/virtualMachines";
pub(super) const DISKS: &str = "Microsoft.Compute/disks";
const NICS: &str = "Microsoft.Network/networkInterfaces";
const PUBLIC_IPS: &str = "Microsoft.Network/publicIPAddresses";
const SUBNETS: &str = "Microsoft.Network/virtualNetworks/subnets";
pub(super) const PERMISSIONS: &str = "Microsoft.Authorization/permissions";

const JOIN_SECURITY_GROUP: &str = "Microsoft.Network/networkSecurityGroups/join/action";
const JOIN_APPLICATION_GROUP: &str =
    "Microsoft.Network/applicationSecurityGroups/joinIpConfiguration/action";
const JOIN_POOL: &str = "Microsoft.Network/loadBalancers/backendAddressPools/join/action";
const USE_RESERVATION: &str = "Microsoft.Compute/capacityReservationGroups/deploy/action";
const USE_KEY: &str = "Microsoft.Compute/diskEncryptionSets/read";
const ASSIGN_IDENTITY: &str = "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action";

/// What one role grants.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Grant {
    actions: Vec<String>,
    not_actions: Vec<String>,
}

impl Grant {
    fn allows(&self, action: &str) -> bool {
        let action = action.to_lowercase();
        let covers = |pattern: &String| wildcard::matches(&pattern.to_lowercase(), &action);
        self.actions.iter().any(covers) && !self.not_actions.iter().any(covers)
    }
}

/// The actions that are needed on one resource.
pub(super) struct Needs<'a> {
    pub scope: &'a ResourceId,
    /// Without these no pod starts, or its VM stays.
    pub vital: Vec<String>,
    /// For a VM's parts, which Azure makes and deletes on our behalf, and for diagnosis.
    pub advised: Vec<String>,
}

pub(super) fn actions(kinds: &[(&str, &[&str])]) -> Vec<String> {
    let of_kind = |(kind, verbs): &(&str, &[&str])| {
        Vec::from_iter(verbs.iter().map(|verb| format!("{kind}/{verb}")))
    };
    kinds.iter().flat_map(of_kind).collect()
}

impl Needs<'_> {
    pub(super) fn judge(&self, grants: &[Grant]) -> Finding {
        let missing = |needed: &[String]| {
            let is_missing = |action: &&String| !grants.iter().any(|grant| grant.allows(action));
            Vec::from_iter(needed.iter().filter(is_missing).cloned())
        };
        let (vital, advised) = (missing(&self.vital), missing(&self.advised));
        let all = [&vital[..], &advised[..]].concat().join(", ");
        let detail = format!("on {} the login lacks {all}", self.scope.name());
        match (vital.is_empty(), advised.is_empty()) {
            (true, true) => Finding::pass(format!("all is allowed on {}", self.scope.name())),
            (true, false) => Finding::warning(detail, self.fix()),
            (false, _) => self.failure(detail),
        }
    }

    /// A new role takes minutes to have effect, so the daemon stays up and waits for it.
    pub(super) fn failure(&self, detail: String) -> Finding {
        Finding::failure(detail, self.fix()).survivable().unhealthy(Reason::RoleMissing)
    }

    fn fix(&self) -> String {
        format!("assign a role that allows that on {}; deploy/azure has the roles", self.scope)
    }
}

impl Preflight<'_> {
    pub(super) async fn roles(&self) -> Vec<Check> {
        let vital_only = async |scope, vital| {
            let needs = Needs { scope, vital, advised: Vec::new() };
            self.grants(scope).await.map_or_else(|why| unknown(&why), |all| needs.judge(&all))
        };
        let subnet = vital_only(&self.options.subnet, actions(&[(SUBNETS, &["join/action"])]));
        let image = async {
            // Community and shared galleries have no roles.
            let image @ Image::Private(id) = &self.options.image else { return None };
            let verb = if image.is_managed() { "read" } else { "versions/read" };
            Some(vital_only(id, actions(&[(image.kind(), &[verb])])).await.named("role on image"))
        };
        let linked = join_all(self.linked().map(async |(id, action)| {
            vital_only(id, vec![action.to_owned()]).await.named(format!("role on {}", id.name()))
        }));
        let (group, subnet, image, linked) =
            tokio::join!(self.role_on_group(), subnet, image, linked);
        [group, subnet.named("role on subnet")].into_iter().chain(image).chain(linked).collect()
    }

    /// The optional resources that a VM's request refers to, each with the action that that takes.
    fn linked(&self) -> impl Iterator<Item = (&ResourceId, &'static str)> {
        let options = &self.options;
        let all = [
            (options.security_group.as_slice(), JOIN_SECURITY_GROUP),
            (&options.application_groups, JOIN_APPLICATION_GROUP),
            (&options.backend_pools, JOIN_POOL),
            (options.capacity_reservation.as_slice(), USE_RESERVATION),
            (options.disk_encryption_set.as_slice(), USE_KEY),
            (options.vm_identity.as_slice(), ASSIGN_IDENTITY),
        ];
        all.into_iter().flat_map(|(ids, action)| ids.iter().map(move |id| (id, action)))
    }

    pub(super) async fn role_on_group(&self) -> Check {
        let mut needs = Needs {
            scope: &self.options.resource_group,
            vital: actions(&[(VMS, &["read", "write", "delete"]), (NICS, &["read", "write"])]),
            advised: actions(&[
                (VMS, &["retrieveBootDiagnosticsData/action"]),
                (NICS, &["delete", "join/action"]),
                (DISKS, &["read", "write", "delete"]),
            ]),
        };
        if self.options.public_ip {
            needs.vital.extend(actions(&[(PUBLIC_IPS, &["read", "write"])]));
            needs.advised.extend(actions(&[(PUBLIC_IPS, &["delete", "join/action"])]));
        }
        let finding = match self.grants(needs.scope).await {
            Ok(grants) => needs.judge(&grants),
            // A login with no role at all may not ask either.
            Err(why) if why.error.is_forbidden() && self.may_not_read_vms().await => {
                needs.failure(format!(
                    "on {} the login lacks {VMS}/read, and may have no role",
                    needs.scope.name()
                ))
            }
            Err(why) => super::no_route(&why.error).unwrap_or_else(|| unknown(&why)),
        };
        finding.named("role on group")
    }

    pub(super) async fn grants(&self, scope: &ResourceId) -> Result<Vec<Grant>, Unread> {
        self.list(permissions(scope), PERMISSIONS).await
    }

    /// Azure refuses before it looks whether there is such a VM.
    async fn may_not_read_vms(&self) -> bool {
        let Ok(id) = vm_id(&self.options.resource_group, "podvm-role-check") else { return false };
        let read = self.read::<Value>(Request::get("get_vm", id, api::COMPUTE), VMS).await;
        read.is_err_and(|why| why.error.has_code("AuthorizationFailed"))
    }
}

/// Asks what the login may do on `scope`.
pub(super) fn permissions(scope: &ResourceId) -> Request {
    Request::get("list_permissions", format!("{scope}/providers/{PERMISSIONS}"), api::AUTHORIZATION)
}

fn unknown(why: &Unread) -> Finding {
    why.or_missing(|| Finding::skipped("Azure has no such resource"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Verdict;
    use super::*;

    #[test]
    fn roles_add_up_and_each_ones_exceptions_are_its_own() {
        let scope = &"/subscriptions/s/resourceGroups/g".parse().unwrap();
        let (vital, advised) = (actions(&[(VMS, &["delete"])]), actions(&[(DISKS, &["read"])]));
        let needs = Needs { scope, vital, advised };
        let no_deletes = json!({"actions": ["*"], "notActions": ["*/Delete"]});
        let vms = json!({"actions": ["microsoft.compute/virtualmachines/*"]});
        for (grants, verdict) in [
            (json!([]), Verdict::Failure),
            (json!([no_deletes]), Verdict::Failure),
            (json!([vms]), Verdict::Warning),
            (json!([no_deletes, vms]), Verdict::Pass),
        ] {
            let parsed = Vec::<Grant>::deserialize(&grants).unwrap();
            assert_eq!(needs.judge(&parsed).verdict, verdict, "{grants}");
        }
    }
}
