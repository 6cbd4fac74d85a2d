//! What a pod needs of its VM: a size and an image.

use super::annotations::{
    self, GPU_MODEL, GPU_RESOURCE, GPUS, IMAGE, MEMORY, MOVED_CPU, MOVED_MEMORY, SIZE, VCPUS,
};
use super::choice::Choice;
use super::facts::Facts;
use crate::azure::{Demand, Image};
use crate::pod::{Manifest, Quantity};
use crate::profile::Options;

/// For the guest's kernel and services, beside the memory that a pod requests.
const GUEST_MARGIN_MIB: u64 = 1024;
/// What runtime-rs passes on for a pod that asks for nothing.
const SHIM_DEFAULT_VCPUS: u64 = 1;
const SHIM_DEFAULT_MEMORY_MIB: u64 = 2048;

pub fn demand(pod: &Facts) -> Demand {
    let passed = &pod.passed;
    let size = passed.text(SIZE).map(str::to_owned);
    let [mut vcpus, mut memory_mib, mut gpus] = [VCPUS, MEMORY, GPUS].map(|key| passed.amount(key));

    if let Some(manifest) = &pod.manifest {
        let annotated = |key| manifest.annotation(key).and_then(annotations::amount);
        // The shim adds the limits to the annotation. A named size need not hold those, as a node
        // need not.
        let of_shim = |key, resource, passed: u64, default| match annotated(key) {
            own if size.is_some() => own.unwrap_or(0),
            None if passed == default && manifest.spec.limit(resource).is_zero() => 0,
            _ => passed,
        };
        let memory = match request(manifest, "memory", MOVED_MEMORY).mebibytes() {
            0 => 0,
            requested => requested.saturating_add(GUEST_MARGIN_MIB),
        };
        let cpus = request(manifest, "cpu", MOVED_CPU).count();
        vcpus = of_shim(VCPUS, "cpu", vcpus, SHIM_DEFAULT_VCPUS).max(cpus.into());
        memory_mib = of_shim(MEMORY, "memory", memory_mib, SHIM_DEFAULT_MEMORY_MIB).max(memory);
        gpus = gpus.max(manifest.spec.request(GPU_RESOURCE).count().into());
    }
    Demand {
        size,
        vcpus: vcpus.try_into().unwrap_or(u32::MAX),
        memory_mib,
        gpus: gpus.try_into().unwrap_or(u32::MAX),
        gpu_model: passed.text(GPU_MODEL).map(str::to_owned),
        data_disks: pod.storage.disks,
        ..Demand::default()
    }
}

fn request(manifest: &Manifest, resource: &str, moved_to: &str) -> Quantity {
    let moved = manifest.annotation(moved_to).and_then(|text| text.parse().ok());
    manifest.spec.request(resource) + moved.unwrap_or_default()
}

/// The profile's own, unless the pod names one that it may have.
pub fn image(pod: &Facts, choice: &Choice) -> Image {
    let allowed = named_image(pod).filter(|image| image_objector(image, choice).is_none());
    allowed.unwrap_or_else(|| choice.profile().azure.image.clone())
}

pub(super) fn named_image(pod: &Facts) -> Option<Image> {
    pod.passed.text(IMAGE)?.parse().ok()
}

pub(super) fn image_objector<'a>(image: &Image, choice: &Choice<'a>) -> Option<&'a Options> {
    let is_profiles_own = *image == choice.profile().azure.image;
    choice.objector(|it| !is_profiles_own && !it.azure.allows_image(image))
}
