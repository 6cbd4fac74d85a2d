//! What it means when Azure will not give us a VM, and what the operator can do about it.

use http::StatusCode;

use super::Error;
use super::error::Fault;

/// What Azure was short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The quota of the size's family. It is regional, so another zone will not help.
    FamilyQuota,
    /// The region's quota of all vCPUs, or of all Spot vCPUs.
    RegionalQuota,
    /// Machines of that size in that place.
    Capacity,
    /// Nothing, but this size cannot have the image, the disks or the security type.
    Mismatch,
    /// Nothing, but a policy denies this size, this zone, or Spot VMs.
    Denied,
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// Azure's code if it is one that we know, so that it is fit for a metric's label.
    pub code: &'static str,
    pub shortage: Option<Shortage>,
    pub advice: Option<&'static str>,
}

const MORE_QUOTA: &str =
    "raise the quota (Azure portal, Quotas), or add another family to AZURE_INSTANCE_SIZES";
const MORE_PLACES: &str = "add zones to AZURE_ZONES or sizes to AZURE_INSTANCE_SIZES, or try later";
const MORE_RIGHTS: &str = "grant the daemon's identity the action that Azure names";
const CHECK: &str = "run `peerpod-azure check` to find the setting at fault";
const BOOT: &str = "check that AZURE_IMAGE_ID is a pod VM image that boots on this size";

const OTHER_SIZE: &str =
    "add a size that suits to AZURE_INSTANCE_SIZES; `peerpod-azure check` says which do";

const ALLOWED_PLACEMENT: &str = "set AZURE_INSTANCE_SIZES, AZURE_ZONES and AZURE_SPOT to what the \
                                 policy allows, or exempt the resource group";

/// The members of a VM's request that differ from one placement to the next, as a policy's
/// evaluation names them.
const PLACEMENT_PATHS: [&str; 3] =
    ["properties.hardwareProfile.vmSize", "zones", "properties.priority"];

/// The code under which we report a Spot VM that went while it was being made.
pub(super) const EVICTED: &str = "SpotEvicted";

/// Azure gives these only the general codes `InvalidParameter` and `BadRequest`.
const MISMATCHES: [&str; 5] = [
    "cannot boot with os image or disk",
    "cannot boot hypervisor generation",
    "does not support the storage account type",
    "' security type",
    "is not supported for creation of vms",
];

const CAPACITY: [&str; 6] = [
    EVICTED,
    "SkuNotAvailable",
    "AllocationFailed",
    "ZonalAllocationFailed",
    "OverconstrainedAllocationRequest",
    "OverconstrainedZonalAllocationRequest",
];

const ADVICE: [(&str, &str); 17] = [
    ("TooManyRequests", "Azure is throttling this subscription: start fewer pods at once"),
    (
        "SubscriptionRequestsThrottled",
        "Azure is throttling this identity: start fewer pods at once",
    ),
    ("SubnetIsFull", "point SUBNET_ID at a larger subnet; `peerpod-azure network setup` makes one"),
    ("PublicIPCountLimitReached", "raise the public IP quota, or turn USE_PUBLIC_IP off"),
    ("AuthorizationFailed", MORE_RIGHTS),
    ("LinkedAuthorizationFailed", MORE_RIGHTS),
    (
        "RequestDisallowedByPolicy",
        "meet the policy that Azure names (TAGS and AZURE_TAG_NETWORK_RESOURCES may do), or exempt the resource group",
    ),
    ("VMMarketplaceInvalidInput", "set AZURE_IMAGE_PLAN to the image's purchase plan"),
    (
        "MarketplacePurchaseEligibilityFailed",
        "accept the plan's terms with `az vm image terms accept`",
    ),
    ("GalleryImageNotFound", CHECK),
    ("OSProvisioningTimedOut", BOOT),
    ("VMStartTimedOut", BOOT),
    ("OperationPreempted", "something else deleted the VM: see the resource group's activity log"),
    ("InvalidResourceReference", CHECK),
    ("ResourceGroupNotFound", CHECK),
    ("InvalidParameter", CHECK),
    ("BadRequest", CHECK),
];

impl Error {
    /// Reads this as the failure of a VM. A code means the same at the PUT and in the operation.
    pub fn verdict(&self) -> Verdict {
        let unknown = |code| Verdict { code, shortage: None, advice: None };
        let Some(refusal) = self.refusal() else {
            return unknown("Unanswered");
        };
        // `OperationNotAllowed` also means throttling, whose message may speak of a quota.
        let throttled = refusal.status == Some(StatusCode::TOO_MANY_REQUESTS);
        let judge = |fault: &Fault| {
            let is = |code: &&str| fault.code.eq_ignore_ascii_case(code);
            if let Some(shortage) = quota(fault).filter(|_| !throttled) {
                Some(Verdict {
                    code: "QuotaExceeded",
                    shortage: Some(shortage),
                    advice: Some(MORE_QUOTA),
                })
            } else if let Some(code) = CAPACITY.into_iter().find(is) {
                Some(Verdict {
                    code,
                    shortage: Some(Shortage::Capacity),
                    advice: Some(MORE_PLACES),
                })
            } else if let Some(code) = mismatch(fault) {
                Some(Verdict { code, shortage: Some(Shortage::Mismatch), advice: Some(OTHER_SIZE) })
            } else if denies_placement(fault) {
                Some(Verdict {
                    code: "RequestDisallowedByPolicy",
                    shortage: Some(Shortage::Denied),
                    advice: Some(ALLOWED_PLACEMENT),
                })
            } else {
                let (code, advice) = ADVICE.into_iter().find(|(code, _)| is(code))?;
                Some(Verdict { code, shortage: None, advice: Some(advice) })
            }
        };
        // The innermost code is the most exact.
        refusal.fault.all().into_iter().rev().find_map(judge).unwrap_or(unknown("Other"))
    }
}

fn mismatch(fault: &Fault) -> Option<&'static str> {
    let message = fault.message.to_ascii_lowercase();
    let is_about_the_size = fault.target.as_deref() == Some("vmSize")
        || MISMATCHES.iter().any(|words| message.contains(words));
    ["InvalidParameter", "BadRequest"]
        .into_iter()
        .find(|code| is_about_the_size && fault.code == *code)
}

/// Each policy that refused must have looked at the placement, or another would be refused too.
fn denies_placement(fault: &Fault) -> bool {
    let is_about_placement = |path: &str| {
        let member = path.split('[').next().unwrap_or(path);
        PLACEMENT_PATHS.iter().any(|it| it.eq_ignore_ascii_case(member))
    };
    let mut violations = fault.violations().peekable();
    violations.peek().is_some()
        && violations.all(|info| {
            let evaluated = info["evaluationDetails"]["evaluatedExpressions"].as_array();
            let mut paths = evaluated.into_iter().flatten().filter_map(|it| it["path"].as_str());
            paths.any(is_about_placement)
        })
}

/// Azure has no code for which quota ran out; only the message tells.
fn quota(fault: &Fault) -> Option<Shortage> {
    let message = fault.message.to_ascii_lowercase();
    let regional = message.contains("total regional cores") || message.contains("lowprioritycores");
    match fault.code.as_str() {
        "OperationNotAllowed" | "QuotaExceeded" if regional => Some(Shortage::RegionalQuota),
        "OperationNotAllowed" if message.contains("cores quota") => Some(Shortage::FamilyQuota),
        "QuotaExceeded" => Some(Shortage::FamilyQuota),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policys_refusal_is_of_the_placement_only_if_each_policy_looked_at_that() {
        const SIZE: &str = "properties.hardwareProfile.vmSize";
        let violation = |path: &&str| {
            let details = json!({"evaluatedExpressions": [{"path": "type"}, {"path": path}]});
            json!({"type": "PolicyViolation", "info": {"evaluationDetails": details}})
        };
        for (paths, expected) in [
            (&[SIZE][..], true),
            (&["zones[*]", "properties.priority"], true),
            (&["tags[team]"], false),
            (&[SIZE, "location"], false),
            (&[], false),
        ] {
            let additional_info = paths.iter().map(violation).collect();
            let fault = Fault { additional_info, ..Fault::default() };
            assert_eq!(denies_placement(&fault), expected, "{paths:?}");
        }
    }
}
