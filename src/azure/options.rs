//! What the operator decides about Azure.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use url::Url;

use super::{Image, ResourceId};
use crate::secret::Secret;

/// Everything that it takes to make pod VMs.
#[derive(Clone, Debug)]
pub struct Options {
    pub account: Account,
    /// `/subscriptions/…/resourceGroups/…`, where the VMs go.
    pub resource_group: ResourceId,
    /// Where volumes' disks go, if the operator has named a group for them.
    pub disk_group: Option<ResourceId>,
    /// The short form, such as `eastus2`.
    pub region: String,
    pub subnet: ResourceId,
    /// Whether a subnet with no outbound access fails the preflight, or only draws a warning.
    pub require_outbound: bool,
    pub security_group: Option<ResourceId>,
    pub backend_pools: Vec<ResourceId>,
    pub application_groups: Vec<ResourceId>,
    pub public_ip: bool,
    /// Whether the NIC and the public IP get the VM's tags.
    pub tag_network: bool,
    pub image: Image,
    /// The purchase plan of that image.
    pub plan: Option<Plan>,
    /// Id prefixes of the other images that a pod may name, or `*` for any.
    pub allowed_images: Vec<String>,
    /// The size for a pod that asks for nothing.
    pub default_size: String,
    /// The sizes that a pod may get, in the operator's order. Empty allows only the default.
    pub sizes: Vec<String>,
    /// In order of preference. Empty leaves the placement to Azure.
    pub zones: Vec<String>,
    pub spot: Spot,
    pub capacity_reservation: Option<ResourceId>,
    /// Whether a pod may fall back to a size with another kind of TEE.
    pub allow_tee_change: bool,
    pub confidential: bool,
    pub trusted_launch: bool,
    pub secure_boot: bool,
    /// Whether Azure is left to expect its Linux agent in the guest, as it does by default.
    pub provision_vm_agent: bool,
    pub disk_encryption_set: Option<ResourceId>,
    /// As Azure spells it, such as `Premium_LRS`.
    pub os_disk_type: String,
    pub os_disk_gb: Option<u16>,
    pub vm_identity: Option<ResourceId>,
    pub ssh_user: String,
    /// One line of `authorized_keys`. Without it each VM gets a key that nobody holds.
    pub ssh_key: Option<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spot {
    #[default]
    Never,
    /// Regular VMs if Azure has no Spot one.
    Prefer,
    Only,
}

/// A Marketplace plan. It is written `publisher:product:name`.
#[derive(Clone, Debug)]
pub struct Plan {
    pub publisher: String,
    pub product: String,
    pub name: String,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.publisher, self.product, self.name)
    }
}

impl Options {
    /// A pod that names another image must not buy its plan.
    pub(super) fn plan_for(&self, image: &Image) -> Option<&Plan> {
        self.plan.as_ref().filter(|_| *image == self.image)
    }

    /// An ordinary VM has no secure boot, whatever the setting says.
    pub fn boots_securely(&self) -> bool {
        self.secure_boot && (self.confidential || self.trusted_launch)
    }

    pub fn allows_image(&self, image: &Image) -> bool {
        let allows = |prefix: &String| prefix == "*" || image.id().is_within(prefix);
        *image == self.image || self.allowed_images.iter().any(allows)
    }

    /// The sizes that a pod may name or be fitted to.
    pub fn allowed_sizes(&self) -> &[String] {
        if self.sizes.is_empty() { std::slice::from_ref(&self.default_size) } else { &self.sizes }
    }

    /// Every size that the settings name: the list, after the default if that is not on it.
    pub(super) fn named_sizes(&self) -> impl Iterator<Item = &String> {
        let unlisted = !self.sizes.iter().any(|name| self.is_default(name));
        unlisted.then_some(&self.default_size).into_iter().chain(&self.sizes)
    }

    pub(super) fn is_default(&self, size: &str) -> bool {
        self.default_size.eq_ignore_ascii_case(size)
    }

    /// The path below which Compute describes what it offers the subscription.
    pub(super) fn compute_path(&self) -> String {
        let subscription = self.resource_group.segment("subscriptions").unwrap_or_default();
        format!("/subscriptions/{subscription}/providers/Microsoft.Compute")
    }

    /// The same for the pod VMs' region.
    pub(super) fn region_path(&self) -> String {
        format!("{}/locations/{}", self.compute_path(), self.region)
    }
}

/// Which Azure to talk to, and as whom.
#[derive(Clone, Debug)]
pub struct Account {
    pub arm_endpoint: Url,
    pub authority: Url,
    /// The resource that tokens are issued for.
    pub audience: String,
    pub login: Login,
}

#[derive(Clone, Debug)]
pub enum Login {
    ClientSecret {
        tenant_id: String,
        client_id: String,
        secret: Secret,
    },
    /// The file is read again when the login is refused, so that the secret can be rotated.
    ClientSecretFile {
        tenant_id: String,
        client_id: String,
        path: PathBuf,
        /// Reads it as start-up did, or says what was expected.
        read: fn(&Path) -> Result<Secret, String>,
    },
    WorkloadIdentity {
        tenant_id: String,
        client_id: String,
        token_file: PathBuf,
    },
    /// The node's identity: a user-assigned one by client or resource id, or else the system's.
    ManagedIdentity {
        id: Option<String>,
    },
    AzureCli {
        tenant_id: Option<String>,
    },
}
