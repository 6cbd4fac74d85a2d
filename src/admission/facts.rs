//! All that the rules may know of a pod. What was not looked at is left at its default.

use std::path::PathBuf;

use super::annotations::{INITDATA, POLICY, Passed};
use super::storage::Storage;
use crate::azure::NoFit;
use crate::guest::{Initdata, InvalidInitdata, TooLarge};
use crate::pod::{Manifest, Spec, StepName};
use crate::tunnel::{Differences, Flaw};

#[derive(Default)]
pub struct Facts {
    pub namespace: String,
    /// `None` if there is no Kubernetes, if it has no such Pod, or if that is `unreadable`.
    pub manifest: Option<Manifest>,
    /// Why the Pod cannot be read, though it may exist.
    pub unreadable: Option<String>,
    pub passed: Passed,
    /// The pod's own, as the shim passed it on.
    pub initdata: Option<Result<Initdata, InvalidInitdata>>,
    pub storage: Storage,
    /// What the pod's network namespace holds, or its path and why it is of no use.
    pub network: Option<Result<Differences, (PathBuf, Flaw)>>,
    /// Why no size suits the pod's [`super::demand`].
    pub no_fit: Option<NoFit>,
    /// A ResourceQuota of its namespace that limits peer pods.
    pub quota: Option<String>,
    /// The node's limit, if other pods have reached it.
    pub reached_limit: Option<u32>,
    /// What is left out of the pod's pull secrets.
    pub pull_secret_problems: Vec<String>,
    /// The steps that the pod needs, if its agent policy is known to refuse any.
    pub refused_steps: Vec<StepName>,
    pub ipv6_obstacle: Option<Ipv6Obstacle>,
    pub user_data: Option<TooLarge>,
}

/// Why a pod's VM would not get its IPv6 addresses, if it has any.
#[derive(Clone, Copy, Debug)]
pub enum Ipv6Obstacle {
    Mtu(u32),
    Policy,
}

impl Facts {
    /// What a manifest tells by itself, with a shim that passes on all that it should.
    pub fn of_manifest(namespace: &str, pod: &str, manifest: Manifest) -> Self {
        Self {
            namespace: namespace.to_owned(),
            passed: Passed::predicted(&manifest),
            initdata: INITDATA.into_iter().find_map(|key| manifest.annotation(key)).map(str::parse),
            storage: Storage::of_manifest(pod, &manifest.spec),
            manifest: Some(manifest),
            ..Self::default()
        }
    }

    pub(super) fn spec(&self) -> Option<&Spec> {
        Some(&self.manifest.as_ref()?.spec)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.manifest.as_ref()?.annotation(key)
    }

    /// Whether the Pod is known, and neither the scheduler nor a quota has counted its VM.
    pub fn is_uncounted(&self) -> bool {
        self.spec().is_some_and(|spec| spec.vms_counted() == 0)
    }

    /// The shim sends it to the agent itself.
    pub fn annotated_policy(&self) -> Option<&str> {
        self.annotation(POLICY)
    }

    pub fn valid_initdata(&self) -> Option<&Initdata> {
        self.initdata.as_ref()?.as_ref().ok()
    }
}
