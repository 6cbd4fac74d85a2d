//! Rules about the VM that a pod would get.

use crate::admission::annotations::IMAGE;
use crate::admission::choice::Choice;
use crate::admission::demand::{image_objector, named_image};
use crate::admission::facts::Facts;
use crate::admission::finding::{Objection, objection};

pub fn image_not_allowed(pod: &Facts, choice: &Choice) -> Option<Objection> {
    let image = named_image(pod)?;
    let profile = image_objector(&image, choice)?;
    let allowed = match &profile.azure.allowed_images[..] {
        [] => "only its AZURE_IMAGE_ID".to_owned(),
        prefixes => format!("those under {}", prefixes.join(", ")),
    };
    objection(
        format!("the image {image} is not allowed: the profile {} admits {allowed}", profile.name),
        format!("remove the annotation {IMAGE}, or have the image added to AZURE_ALLOWED_IMAGES"),
    )
}

pub fn no_size(pod: &Facts) -> Option<Objection> {
    let no_fit = pod.no_fit.as_ref()?;
    objection(no_fit.cause(), no_fit.fix())
}

pub fn user_data_too_large(pod: &Facts) -> Option<Objection> {
    objection(pod.user_data.as_ref()?.cause(), "shorten the largest part")
}

pub fn pull_secret(pod: &Facts) -> Option<Objection> {
    let problems = Some(&pod.pull_secret_problems).filter(|all| !all.is_empty())?;
    objection(
        problems.join(". "),
        "correct the pod's imagePullSecrets if an image needs that login",
    )
}
