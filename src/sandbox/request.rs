//! What a shim's CreateVM asks for.

use std::collections::HashMap;
use std::path::PathBuf;

use super::error::Error;
use crate::azure::{self, Demand, Image};
use crate::pod::PodName;
use crate::secret::Secret;

const NAME: &str = "io.kubernetes.cri.sandbox-name";
const NAMESPACE: &str = "io.kubernetes.cri.sandbox-namespace";
const HYPERVISOR: &str = "io.katacontainers.config.hypervisor.";

/// The longest name that Kubernetes allows. It also fits a tag.
const MAX_NAME: usize = 253;

#[derive(Debug)]
pub(super) struct Request {
    pub pod: PodName,
    /// Only CRI-O tells.
    pub pod_uid: Option<String>,
    pub netns: PathBuf,
    pub demand: Demand,
    /// As the annotation has it. Whether it is allowed depends on the profile.
    image: Option<String>,
    pub initdata: Option<Secret>,
}

impl Request {
    pub fn pod(annotations: &HashMap<String, String>) -> Result<PodName, Error> {
        let get = |key: &str| annotations.get(key).map_or("", String::as_str);
        Ok(PodName {
            name: checked_name("name", NAME, split_sandbox_name(get(NAME)).0)?,
            namespace: checked_name("namespace", NAMESPACE, get(NAMESPACE))?,
        })
    }

    pub fn parse(annotations: &HashMap<String, String>, netns: PathBuf) -> Result<Self, Error> {
        let get =
            |key: &str| annotations.get(key).map(String::as_str).filter(|value| !value.is_empty());
        let hypervisor = |key: &str| get(&format!("{HYPERVISOR}{key}"));
        let amount = |key: &str| hypervisor(key).map_or(Ok(0), |text| amount(key, text));

        let (_, pod_uid) = split_sandbox_name(get(NAME).unwrap_or_default());
        Ok(Self {
            pod: Self::pod(annotations)?,
            pod_uid: pod_uid.map(str::to_owned),
            netns,
            demand: Demand {
                size: hypervisor("machine_type").map(|size| size.trim().to_owned()),
                vcpus: amount("default_vcpus")?,
                memory_mib: amount("default_memory")?.into(),
                gpus: amount("default_gpus")?,
                ..Demand::default()
            },
            image: hypervisor("image").map(str::to_owned),
            initdata: hypervisor("cc_init_data").map(Secret::from),
        })
    }

    pub fn image(&self, options: &azure::Options) -> Result<Image, Error> {
        self.image.as_ref().map_or(Ok(options.image.clone()), |id| image(id, options))
    }
}

/// CRI-O's names are `k8s_<pod>_<namespace>_<uid>_<attempt>`; containerd's are the pod's own.
fn split_sandbox_name(name: &str) -> (&str, Option<&str>) {
    match name.split('_').collect::<Vec<_>>()[..] {
        ["k8s", pod, _, uid, _] if !uid.is_empty() => (pod, Some(uid)),
        ["k8s", pod, ..] => (pod, None),
        _ => (name, None),
    }
}

fn checked_name(what: &str, key: &str, name: &str) -> Result<String, Error> {
    if name.is_empty() {
        Err(Error::Invalid(format!(
            "the pod's {what} is missing: the runtime must set the annotation {key}"
        )))
    } else if name.len() > MAX_NAME || !name.chars().all(|c| c.is_ascii_graphic()) {
        Err(Error::Invalid(format!(
            "the pod's {what} in {key} must be at most {MAX_NAME} printable characters"
        )))
    } else {
        Ok(name.to_owned())
    }
}

/// runtime-rs sends fractions of a vCPU, which take a whole one.
fn amount(key: &str, text: &str) -> Result<u32, Error> {
    match text.trim().parse::<f64>() {
        Ok(number) if (0.0..=u32::MAX.into()).contains(&number) => Ok(number.ceil() as u32),
        _ => Err(Error::Invalid(format!(
            "the annotation {HYPERVISOR}{key} is {:?}, and must be a number of 0 or more",
            text.chars().take(40).collect::<String>()
        ))),
    }
}

fn image(id: &str, options: &azure::Options) -> Result<Image, Error> {
    let invalid = |why| Error::Invalid(format!("the annotation {HYPERVISOR}image: {why}"));
    let image: Image = id.trim().parse().map_err(|error| invalid(format!("{error}")))?;
    let allowed = &options.allowed_images;
    if allowed.is_empty()
        || image == options.image
        || allowed.iter().any(|prefix| image.id().is_within(prefix))
    {
        Ok(image)
    } else {
        let allowed = allowed.join(", ");
        Err(invalid(format!(
            "{image} is not allowed; AZURE_ALLOWED_IMAGES admits those under {allowed}"
        )))
    }
}
