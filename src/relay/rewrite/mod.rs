//! Changes to the shim's requests. Each works on a ttrpc envelope.
//!
//! Kata's messages gain fields with every release, so all that is not changed is copied byte for byte.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use prost::Message;

use super::wire::{self, Malformed};
use crate::proto::agent::{self, CreateContainerRequest, Hook, Hooks, Mount, Storage};

// The fields that are found in place, by their numbers in `proto/`.
const ENVELOPE_PAYLOAD: u32 = 3;
const REQUEST_STORAGES: u32 = 5;
const REQUEST_SPEC: u32 = 6;
const SPEC_MOUNTS: u32 = 5;
const SPEC_ANNOTATIONS: u32 = 7;
const MOUNT_FIELDS: [u32; 4] = [1, 2, 3, 4];

const CLOUD_VOLUMES: &str = "io.confidentialcontainers.org.cloud_volumes";
const TARGET_PATHS: &str = "io.confidentialcontainers.org.peerpodvolumes.target_path";
const GPUS: &str = "io.katacontainers.config.hypervisor.default_gpus";
const CDI: &str = "cdi.k8s.io/peer-pods";
const ALL_GPUS: &str = "nvidia.com/gpu=all";

/// Rewrites the ttrpc envelope of a CreateContainer. `None` means that it needs no change.
pub fn create_container(envelope: &[u8]) -> Result<Option<Vec<u8>>, Malformed> {
    let request = payload(envelope)?;
    let spec = Spec::read(request)?;
    log_storages(request)?;

    let edits = spec.edits();
    if edits.is_empty() {
        return Ok(None);
    }
    with_payload(envelope, apply(request, &edits)?).map(Some)
}

/// Adds a hook to the envelope of a CreateContainer.
pub fn add_prestart_hook(envelope: &[u8], hook: Hook) -> Result<Vec<u8>, Malformed> {
    add_hooks(envelope, Hooks { prestart: vec![hook], ..Hooks::default() })
}

/// The hook runs after the container's start, and again after its end. Kata's agent fills its list of
/// poststop hooks from the request's poststart hooks, so there is no asking for the end alone.
pub fn add_start_and_stop_hook(envelope: &[u8], hook: Hook) -> Result<Vec<u8>, Malformed> {
    add_hooks(
        envelope,
        Hooks { poststart: vec![hook.clone()], poststop: vec![hook], ..Hooks::default() },
    )
}

fn add_hooks(envelope: &[u8], hooks: Hooks) -> Result<Vec<u8>, Malformed> {
    let spec = agent::Spec { hooks: Some(hooks), ..Default::default() };
    append(envelope, &CreateContainerRequest { oci: Some(spec), ..Default::default() })
}

/// The agent merges `addition` into the request: lists grow, and other fields are overridden.
pub fn append(envelope: &[u8], addition: &impl Message) -> Result<Vec<u8>, Malformed> {
    with_payload(envelope, [payload(envelope)?, &addition.encode_to_vec()].concat())
}

/// Gives `change` the chance to replace each mount of a CreateContainer.
pub fn mounts(
    envelope: &[u8],
    change: impl Fn(Mount) -> Option<Mount>,
) -> Result<Vec<u8>, Malformed> {
    let change_one = |old: &[u8]| {
        let Some(new) = change(Mount::decode(old).map_err(|_| Malformed)?) else { return Ok(None) };
        let is_ours =
            |field: &wire::Field<'_>| MOUNT_FIELDS.into_iter().any(|it| field.bytes(it).is_some());
        let unknown = wire::fields(old).flatten().filter(|field| !is_ours(field));
        let mut mount = new.encode_to_vec();
        mount.extend(unknown.flat_map(|field| field.raw));
        Ok(Some(mount))
    };
    let change_all = |spec: &[u8]| replace(spec, SPEC_MOUNTS, change_one).map(Some);
    with_payload(envelope, replace(payload(envelope)?, REQUEST_SPEC, change_all)?)
}

pub fn payload(envelope: &[u8]) -> Result<&[u8], Malformed> {
    wire::strings(envelope, [ENVELOPE_PAYLOAD]).map(|[payload]| payload)
}

fn with_payload(envelope: &[u8], request: Vec<u8>) -> Result<Vec<u8>, Malformed> {
    // Earlier payloads are overridden by the last, so nobody will read them.
    let mut left = count(envelope, ENVELOPE_PAYLOAD);
    if left == 0 {
        let mut envelope = envelope.to_vec();
        wire::put(&mut envelope, ENVELOPE_PAYLOAD, &request);
        return Ok(envelope);
    }
    replace(envelope, ENVELOPE_PAYLOAD, |_| {
        left -= 1;
        Ok((left == 0).then(|| request.clone()))
    })
}

/// Annotations to set, or with `None` to remove.
type Edits = BTreeMap<&'static str, Option<String>>;

/// What the rules need of an OCI spec.
#[derive(Default)]
struct Spec<'a> {
    annotations: BTreeMap<&'a [u8], &'a [u8]>,
}

impl<'a> Spec<'a> {
    /// A message field that occurs twice is the merger of both, so every occurrence is read.
    fn read(request: &'a [u8]) -> Result<Self, Malformed> {
        let mut spec = Self::default();
        for field in wire::fields(request) {
            for field in wire::fields(field?.bytes(REQUEST_SPEC).unwrap_or_default()) {
                let field = field?;
                if let Some(entry) = field.bytes(SPEC_ANNOTATIONS) {
                    let [key, value] = wire::strings(entry, [1, 2])?;
                    spec.annotations.insert(key, value);
                }
            }
        }
        Ok(spec)
    }

    fn annotation(&self, key: &str) -> Option<&'a [u8]> {
        self.annotations.get(key.as_bytes()).copied()
    }

    fn wants_gpus(&self) -> bool {
        let count = self.annotation(GPUS).and_then(|count| str::from_utf8(count).ok());
        count.and_then(|count| count.trim().parse::<f64>().ok()).is_some_and(|count| count > 0.0)
    }

    fn edits(&self) -> Edits {
        // A pod's author can set any annotation. With these the forwarder formats and mounts disks.
        let mut edits = Edits::from([(CLOUD_VOLUMES, None), (TARGET_PATHS, None)]);
        if self.wants_gpus() {
            edits.insert(CDI, Some(ALL_GPUS.to_owned()));
        }
        edits.retain(|key, value| self.annotation(key) != value.as_deref().map(str::as_bytes));
        edits
    }
}

/// Drops the edited keys from every occurrence of the spec, and appends new values to the last.
fn apply(request: &[u8], edits: &Edits) -> Result<Vec<u8>, Malformed> {
    let mut left = count(request, REQUEST_SPEC);
    replace(request, REQUEST_SPEC, |spec| {
        let mut edited = Vec::with_capacity(spec.len());
        for field in wire::fields(spec) {
            let field = field?;
            let [key] = wire::strings(field.bytes(SPEC_ANNOTATIONS).unwrap_or_default(), [1])?;
            if !edits.keys().any(|edit| edit.as_bytes() == key) {
                edited.extend_from_slice(field.raw);
            }
        }
        left -= 1;
        if left == 0 {
            let set =
                edits.iter().filter_map(|(key, value)| Some((key.to_string(), value.clone()?)));
            let addition = agent::Spec { annotations: set.collect(), ..Default::default() };
            edited.extend(addition.encode_to_vec());
        }
        Ok((edited != spec).then_some(edited))
    })
}

fn count(message: &[u8], number: u32) -> usize {
    wire::fields(message).flatten().filter_map(|field| field.bytes(number)).count()
}

/// Copies `message`, giving `change` the chance to replace each occurrence of one field.
fn replace(
    message: &[u8],
    number: u32,
    mut change: impl FnMut(&[u8]) -> Result<Option<Vec<u8>>, Malformed>,
) -> Result<Vec<u8>, Malformed> {
    let mut out = Vec::with_capacity(message.len());
    for field in wire::fields(message) {
        let field = field?;
        match field.bytes(number).map(&mut change).transpose()?.flatten() {
            Some(value) => wire::put(&mut out, number, &value),
            None => out.extend_from_slice(field.raw),
        }
    }
    Ok(out)
}

/// cloud-api-adaptor's e2e tests read these lines to learn that an image was pulled in the guest.
/// A storage's options may hold secrets, and are left out.
fn log_storages(request: &[u8]) -> Result<(), Malformed> {
    for field in wire::fields(request) {
        if let Some(storage) = field?.bytes(REQUEST_STORAGES) {
            let Storage { driver, source, fstype, mount_point } =
                Storage::decode(storage).map_err(|_| Malformed)?;
            let [driver, source, fstype, mount_point] =
                [&driver, &source, &fstype, &mount_point].map(|it| it.as_bytes().escape_ascii());
            tracing::info!(
                "storage mount_point:{mount_point} source:{source} fstype:{fstype} driver:{driver}"
            );
        }
    }
    Ok(())
}
