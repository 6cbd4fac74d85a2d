//! The annotations that bear on a pod's VM, and what the shim passes on of them.

use std::collections::BTreeMap;

use crate::pod::{Manifest, Quantity};

pub const HYPERVISOR: &str = "io.katacontainers.config.hypervisor.";
pub const SIZE: &str = "io.katacontainers.config.hypervisor.machine_type";
pub const IMAGE: &str = "io.katacontainers.config.hypervisor.image";
pub const VCPUS: &str = "io.katacontainers.config.hypervisor.default_vcpus";
pub const MEMORY: &str = "io.katacontainers.config.hypervisor.default_memory";
pub const GPUS: &str = "io.katacontainers.config.hypervisor.default_gpus";
pub const GPU_MODEL: &str = "io.katacontainers.config.hypervisor.default_gpu_model";
/// Its name today, and up to Kata 3.19.
pub const INITDATA: [&str; 2] = [
    "io.katacontainers.config.hypervisor.cc_init_data",
    "io.katacontainers.config.runtime.cc_init_data",
];
pub const POLICY: &str = "io.katacontainers.config.agent.policy";
pub const TEXTS: [&str; 3] = [SIZE, IMAGE, GPU_MODEL];
pub const AMOUNTS: [&str; 3] = [VCPUS, MEMORY, GPUS];

/// The requests that `admission.freeNodeResources` has moved out of a pod's containers.
pub const MOVED_CPU: &str = "peerpod-azure/cpu";
pub const MOVED_MEMORY: &str = "peerpod-azure/memory";

pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
/// The chart's RuntimeClass.
pub const RUNTIME_CLASS: &str = "peerpod";

/// The annotations of a CreateVM. The shim takes them from the Pod or from its own configuration.
#[derive(Debug, Default)]
pub struct Passed(BTreeMap<&'static str, String>);

impl Passed {
    pub fn new<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Self {
        let present = |key| Some((key, annotation(key)?.trim().to_owned()));
        let values = TEXTS.into_iter().chain(AMOUNTS).filter_map(present);
        Self(values.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// What Kata's Go shim would pass on for a manifest: its annotations, with its limits added.
    pub fn predicted(manifest: &Manifest) -> Self {
        let (mut passed, spec) = (Self::new(|key| manifest.annotation(key)), &manifest.spec);
        // Upstream's webhook turns the resource into the annotation, but not for our RuntimeClass.
        let has_webhook = spec.runtime_class_name.as_deref() != Some(RUNTIME_CLASS);
        let gpus = if has_webhook { spec.request(GPU_RESOURCE) } else { Quantity::default() };
        for (key, added) in [
            (VCPUS, spec.limit("cpu").count().into()),
            (MEMORY, spec.limit("memory").mebibytes()),
            (GPUS, gpus.count().into()),
        ] {
            if let Some(own) = passed.text(key).map_or(Some(0), amount) {
                passed.0.insert(key, added.saturating_add(own).to_string());
            }
        }
        passed
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Zero if it is absent, or no number.
    pub fn amount(&self, key: &str) -> u64 {
        self.text(key).and_then(amount).unwrap_or(0)
    }
}

/// runtime-rs sends fractions of a vCPU, which take a whole one.
pub fn amount(text: &str) -> Option<u64> {
    let number = text.parse::<f64>().ok()?;
    (0.0..=u32::MAX.into()).contains(&number).then(|| number.ceil() as u64)
}
