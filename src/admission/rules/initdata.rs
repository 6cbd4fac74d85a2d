//! Rules about initdata, which holds a pod's policy and its attestation settings.

use crate::admission::annotations::INITDATA;
use crate::admission::choice::Choice;
use crate::admission::facts::Facts;
use crate::admission::finding::{Objection, named, objection};

pub fn not_allowed(pod: &Facts, choice: &Choice) -> Option<Objection> {
    pod.initdata.as_ref()?;
    let name = &choice.objector(|it| !it.allows_pod_initdata)?.name;
    objection(
        format!(
            "the pod brings its own initdata, and its profile {name} has ALLOW_POD_INITDATA=false"
        ),
        "remove the annotation cc_init_data",
    )
}

pub fn invalid(pod: &Facts) -> Option<Objection> {
    let error = pod.initdata.as_ref()?.as_ref().err()?;
    objection(
        format!("the pod's cc_init_data annotation is not valid: {error}"),
        "then create the pod again",
    )
}

pub fn dropped(pod: &Facts) -> Option<Objection> {
    let key =
        INITDATA.into_iter().find(|key| pod.initdata.is_none() && pod.annotation(key).is_some())?;
    let [current, old] = INITDATA;
    objection(
        format!(
            "the shim did not pass on the annotation {key}, so the pod would run without its policy"
        ),
        format!(
            "Kata reads {old} up to 3.19, and {current} from 3.20 on. containerd's pod_annotations \
             and the shim's enable_annotations must allow it"
        ),
    )
}

pub fn incomplete(pod: &Facts, choice: &Choice) -> Option<Objection> {
    let (whose, initdata) = match &pod.initdata {
        Some(own) => ("the pod's initdata", own.as_ref().ok()?),
        None => ("the setting INITDATA", choice.profile().guest.initdata.as_ref()?),
    };
    if initdata.has_aa_config() {
        return None;
    }
    objection(
        format!(
            "{whose} has no \"aa.toml\" under [data], and without one a stock pod VM image never \
             starts its agent"
        ),
        "add \"aa.toml\" = \"\" there",
    )
}

pub fn refuses_setup(pod: &Facts) -> Option<Objection> {
    let steps = named(pod.refused_steps.iter().map(|step| format!("\"{step}\"")))?;
    objection(
        format!(
            "the pod needs the set-up step {steps} in its VM, and its agent policy has refused an \
             earlier sandbox's"
        ),
        "use a policy that allows CopyFile and a container with a hook, or do without what needs \
         the step",
    )
}
