//! What an image demands of a VM, and whether the settings can give it that. No I/O.

use crate::azure::{Image, Options};

/// What could not be read is `None`, and rules nothing out.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// The feature `SecurityType`, which is empty if the image does not declare it.
    pub security_type: Option<String>,
    /// A list such as `SCSI, NVMe`.
    pub controllers: Option<String>,
    /// `V1` or `V2`.
    pub generation: Option<String>,
    pub architecture: Option<String>,
    pub disk_gb: Option<u32>,
    /// As `publisher:product:name`.
    pub purchase_plan: Option<String>,
    pub is_specialized: bool,
    pub is_windows: bool,
}

/// Why Azure would refuse a VM, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{detail}; {fix}")]
pub struct Objection {
    pub detail: String,
    pub fix: String,
}

impl Objection {
    pub(in crate::azure) fn new(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { detail: detail.into(), fix: fix.into() }
    }
}

impl Traits {
    /// Why no VM of any size could be made from the image.
    pub fn objection(&self, image: &Image, options: &Options) -> Option<Objection> {
        self.security_objection(image, options).or_else(|| self.disk_objection(image, options))
    }

    /// Security types that end in `Supported` also allow ordinary VMs.
    pub(in crate::azure) fn security_objection(
        &self,
        image: &Image,
        options: &Options,
    ) -> Option<Objection> {
        // Azure would make the VM, and it would never answer.
        if options.boots_securely() && image.is_upstreams() {
            let with_key = options.confidential && options.disk_encryption_set.is_some();
            let key =
                if with_key { " and AZURE_DISK_ENCRYPTION_SET_ID, which needs it" } else { "" };
            return Some(Objection::new(
                "Confidential Containers' images are not signed, so they cannot boot with secure boot",
                format!("unset ENABLE_SECURE_BOOT{key}, or use a signed image of your own"),
            ));
        }
        let declared = self.security_type.as_ref()?.to_ascii_lowercase();
        let detail = |vm| format!("{}, so it cannot boot {vm} VM", self.describe_security());
        match options.confidential {
            false if options.trusted_launch => {
                let is_first_generation = self.generation.as_deref() == Some("V1");
                (is_first_generation || !declared.contains("trustedlaunch")).then(|| {
                    Objection::new(
                        detail("a Trusted Launch"),
                        "use a generation 2 image with the feature SecurityType=TrustedLaunchSupported, or unset AZURE_TRUSTED_LAUNCH",
                    )
                })
            }
            true if !declared.contains("confidentialvm") => Some(Objection::new(
                detail("a confidential"),
                "use a gallery image with the feature SecurityType=ConfidentialVmSupported, or set DISABLECVM=true",
            )),
            false if matches!(declared.as_str(), "confidentialvm" | "trustedlaunch") => {
                let fix = "use an image that allows ordinary VMs, or unset DISABLECVM";
                Some(Objection::new(detail("an ordinary"), fix))
            }
            _ => None,
        }
    }

    pub(in crate::azure) fn describe_security(&self) -> String {
        let declared = self.security_type.as_deref().filter(|declared| !declared.is_empty());
        format!("the image's security type is {}", declared.unwrap_or("not set"))
    }

    /// Why the OS disk cannot be made from it.
    pub(in crate::azure) fn disk_objection(
        &self,
        image: &Image,
        options: &Options,
    ) -> Option<Objection> {
        if self.is_specialized {
            return Some(Objection::new(
                "the image's osState is Specialized, and Azure gives a VM of such an image no osProfile",
                "publish it again under a definition with `--os-state Generalized`",
            ));
        }
        if self.is_windows {
            return Some(Objection::new(
                "the image's osType is Windows",
                "name a pod VM image, or publish it again under a definition with `--os-type Linux`",
            ));
        }
        let accepted = options.plan_for(image).map(ToString::to_string).unwrap_or_default();
        if let Some(plan) =
            self.purchase_plan.as_ref().filter(|it| !it.eq_ignore_ascii_case(&accepted))
        {
            return Some(Objection::new(
                format!("the image has the purchase plan {plan}, which the settings do not name"),
                format!(
                    "accept its terms, and set AZURE_IMAGE_PLAN={plan} beside its AZURE_IMAGE_ID"
                ),
            ));
        }
        let (asked, needed) = options.os_disk_gb.zip(self.disk_gb)?;
        (u32::from(asked) < needed).then(|| {
            Objection::new(
                format!(
                    "ROOT_VOLUME_SIZE is {asked} GB, which is less than the image's {needed} GB"
                ),
                format!("raise ROOT_VOLUME_SIZE to {needed} or more, or unset it"),
            )
        })
    }
}
