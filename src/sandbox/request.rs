//! What a shim's CreateVM asks for.

use std::collections::HashMap;
use std::path::PathBuf;

use super::error::Error;
use crate::admission::{INITDATA, Passed};
use crate::pod::PodName;
use crate::secret::Secret;

const NAME: &str = "io.kubernetes.cri.sandbox-name";
const NAMESPACE: &str = "io.kubernetes.cri.sandbox-namespace";

/// The longest name that Kubernetes allows. It also fits a tag.
const MAX_NAME: usize = 253;

#[derive(Debug)]
pub(super) struct Request {
    pub pod: PodName,
    /// Only CRI-O tells.
    pub pod_uid: Option<String>,
    pub netns: PathBuf,
    pub passed: Passed,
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
        let (_, pod_uid) = split_sandbox_name(get(NAME).unwrap_or_default());
        Ok(Self {
            pod: Self::pod(annotations)?,
            pod_uid: pod_uid.map(str::to_owned),
            netns,
            passed: Passed::new(get),
            initdata: INITDATA.into_iter().find_map(get).map(Secret::from),
        })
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
