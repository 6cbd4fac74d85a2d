//! Which sizes and zones suit a pod, best first.

use std::fmt;

use super::agreement::disagreement;
use super::image::Traits;
use super::sizes::Catalogue;
use super::{Azure, Error, Image, Objection, Options, Size, Spot, Zone};
use crate::printable::shorten;

/// What a pod asks of its VM. Zero asks for nothing.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The one size that it will take.
    pub size: Option<String>,
    pub vcpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    /// Such as `h100`. A size with GPUs must have these.
    pub gpu_model: Option<String>,
    pub data_disks: usize,
    /// Where its disks are.
    pub zone: Zone,
    pub has_premium_disks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub size: Size,
    pub zone: Option<String>,
    pub is_spot: bool,
}

#[derive(Debug, Default)]
pub struct Fit {
    /// The best size in each zone, then the next. Never empty.
    pub placements: Vec<Placement>,
    /// A remark on each size that would do but for its kind of TEE.
    pub left_out: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}; {}", self.cause(), self.fix())]
pub enum NoFit {
    Image(Image, Objection),
    NotAllowed { asked: String, allowed: String },
    Nothing { demand: Box<Demand>, allowed: String },
    Unknown(Error),
}

impl NoFit {
    pub fn cause(&self) -> String {
        match self {
            Self::Image(image, Objection { detail, .. }) => {
                format!("no VM can be made from the image {image}: {detail}")
            }
            // Upstream's end-to-end tests match this sentence.
            Self::NotAllowed { asked, .. } => format!(
                "requested instance type ({asked:?}) is not part of supported instance types list"
            ),
            Self::Nothing { demand, allowed } => {
                format!("no allowed VM size fits {demand}. Allowed: {allowed}")
            }
            Self::Unknown(error) => {
                format!(
                    "cannot fit the pod to a VM size, because the sizes cannot be read: {error}"
                )
            }
        }
    }

    pub fn fix(&self) -> String {
        match self {
            Self::Image(_, Objection { fix, .. }) => fix.clone(),
            Self::NotAllowed { allowed, .. } => {
                format!("name one of {allowed}, or add it to AZURE_INSTANCE_SIZES")
            }
            Self::Nothing { .. } => {
                "ask for less, or add a size that fits to AZURE_INSTANCE_SIZES".to_owned()
            }
            Self::Unknown(_) => "if that lasts, run `peerpod-azure check`".to_owned(),
        }
    }
}

/// What Azure has said of the sizes and of one image. With it, a pod is fitted without a call.
pub struct Offer {
    image: Image,
    catalogue: Catalogue,
    traits: Traits,
}

impl Offer {
    #[cfg(test)]
    pub fn of(image: &Image, sizes: &[Size]) -> Self {
        Self { image: image.clone(), catalogue: Ok(sizes.into()), traits: Traits::default() }
    }

    pub fn fit(&self, options: &Options, demand: &Demand) -> Result<Fit, NoFit> {
        match self.traits.objection(&self.image, options) {
            Some(objection) => Err(NoFit::Image(self.image.clone(), objection)),
            None => fit(options, &self.catalogue, &self.traits, demand),
        }
    }

    /// Whether a VM of this size still suits the demand. Without the list of sizes, any does that
    /// the settings name.
    pub fn may_ask_for(&self, options: &Options, demand: &Demand, size: &str) -> bool {
        match self.catalogue {
            Ok(_) => {
                self.first_size(options, demand).is_some_and(|it| it.eq_ignore_ascii_case(size))
            }
            Err(_) => options.named_sizes().any(|it| it.eq_ignore_ascii_case(size)),
        }
    }

    /// The size that a pod would ask for first. `None` if none fits, or that cannot be told.
    pub fn first_size(&self, options: &Options, demand: &Demand) -> Option<String> {
        Some(self.fit(options, demand).ok()?.placements.into_iter().next()?.size.name)
    }
}

impl Azure {
    pub async fn offer(&self, image: &Image) -> Offer {
        let (catalogue, traits) = tokio::join!(self.sizes(), self.image_traits(image));
        Offer { image: image.clone(), catalogue, traits }
    }

    /// Every placement that suits a pod and its image.
    pub async fn fit(&self, image: &Image, demand: &Demand) -> Result<Fit, NoFit> {
        self.offer(image).await.fit(&self.options, demand)
    }
}

pub(super) fn fit(
    options: &Options,
    catalogue: &Catalogue,
    image: &Traits,
    demand: &Demand,
) -> Result<Fit, NoFit> {
    let allowed = options.allowed_sizes();
    let asks_nothing = (demand.vcpus, demand.memory_mib, demand.gpus) == (0, 0, 0);
    let names: Vec<&String> = match &demand.size {
        Some(asked) => {
            vec![allowed.iter().find(|name| name.eq_ignore_ascii_case(asked)).ok_or_else(|| {
                NoFit::NotAllowed {
                    asked: asked.chars().take(80).collect(),
                    allowed: allowed.join(", "),
                }
            })?]
        }
        None => options.named_sizes().collect(),
    };
    let zones: Vec<Option<&String>> = match &demand.zone {
        Zone::Any if !options.zones.is_empty() => options.zones.iter().map(Some).collect(),
        Zone::Any | Zone::Regional => vec![None],
        Zone::Only(zone) => vec![Some(zone)],
    };

    let mut sizes = Vec::new();
    let mut misfits = Vec::new();
    match catalogue {
        Ok(known) => {
            for name in names {
                match known.iter().find(|size| size.name.eq_ignore_ascii_case(name)) {
                    None => misfits.push(format!("{name} (not offered in {})", options.region)),
                    Some(size) => match misfit(options, image, demand, &zones, size) {
                        Some(why) => misfits.push(format!("{name} ({why})")),
                        None => sizes.push(size.clone()),
                    },
                }
            }
        }
        // With nothing to compare, a list that cannot be read need not stop the pod.
        Err(_) if asks_nothing => {
            let only = names.iter().find(|name| names.len() == 1 || options.is_default(name));
            sizes.extend(only.map(|name| Size::named(name)));
        }
        Err(error) => return Err(NoFit::Unknown(error.clone())),
    }

    // The default's kind of TEE holds even when the pod's demand rules that size out.
    let default = catalogue.iter().flat_map(|known| known.iter()).find(|size| {
        demand.size.is_none()
            && options.is_default(&size.name)
            && misfit(options, image, &Demand::default(), &[None], size).is_none()
    });
    // The sort is stable, so ties keep the operator's order.
    sizes.sort_by_key(|size| {
        (!options.is_default(&size.name), size.gpus, size.memory_mib, size.vcpus)
    });
    let tee = default.or(sizes.first()).and_then(|size| size.tee.clone());
    if let Some(best) = sizes.iter().position(|size| size.tee == tee) {
        sizes[..=best].rotate_right(1);
    }
    let left_out =
        remove_other_tees(&mut sizes, tee.as_deref().filter(|_| !options.allow_tee_change));
    if sizes.is_empty() {
        misfits.extend(left_out);
        return Err(NoFit::Nothing { demand: demand.clone().into(), allowed: misfits.join(", ") });
    }

    let priorities: &[bool] = match options.spot {
        Spot::Never => &[false],
        Spot::Prefer => &[true, false],
        Spot::Only => &[true],
    };
    let mut placements = Vec::new();
    for &is_spot in priorities {
        for size in sizes.iter().filter(|size| !is_spot || size.spot != Some(false)) {
            let offered = zones.iter().filter(|zone| offers(size, **zone));
            placements.extend(offered.map(|zone| Placement {
                size: size.clone(),
                zone: zone.cloned(),
                is_spot,
            }));
        }
    }
    // A start holds them for as long as its VM boots.
    placements.shrink_to_fit();
    Ok(Fit { placements, left_out })
}

/// Another kind of TEE gives other evidence, which the pod's key broker may refuse.
fn remove_other_tees(sizes: &mut Vec<Size>, tee: Option<&str>) -> Vec<String> {
    let Some(tee) = tee else { return Vec::new() };
    let others = sizes.extract_if(.., |size| size.tee.as_deref().is_some_and(|its| its != tee));
    let remark = |Size { name, tee: its, .. }| {
        let its = its.unwrap_or_default();
        format!("{name} ({its} in place of {tee}, which needs AZURE_ALLOW_TEE_CHANGE=true)")
    };
    others.map(remark).collect()
}

/// Why `size` will not do, if it will not.
fn misfit(
    options: &Options,
    image: &Traits,
    demand: &Demand,
    zones: &[Option<&String>],
    size: &Size,
) -> Option<String> {
    // Whoever names a size, the pod's author or the operator with a single one, means that size.
    let chosen = demand.size.is_some()
        || options.allowed_sizes().len() == 1
        || options.is_default(&size.name);
    if let Some(reason) = &size.restriction {
        Some(format!("restricted: {reason}"))
    } else if let Some(objection) = disagreement(options, image, size) {
        Some(objection.detail)
    } else if !zones.iter().any(|zone| offers(size, *zone)) {
        let zones: Vec<&str> = zones.iter().flatten().map(|zone| zone.as_str()).collect();
        Some(format!("not offered in zone {}", zones.join(" or ")))
    } else if let Some(most) = size.max_data_disks.filter(|most| *most < demand.data_disks) {
        Some(format!("takes at most {most} data disks"))
    } else if demand.has_premium_disks && size.premium == Some(false) {
        Some("without Premium disks, and the pod has one".to_owned())
    } else if size.gpus > 0 && demand.gpus == 0 && !chosen {
        Some("kept for GPU pods".to_owned())
    } else if size.gpus > 0 && demand.gpu_model.as_ref().is_some_and(|it| !size.has_gpu_model(it)) {
        Some("with another model of GPU".to_owned())
    } else if size.vcpus < demand.vcpus
        || size.memory_mib < demand.memory_mib
        || size.gpus < demand.gpus
    {
        Some(format!("{} vCPUs, {} MiB, {} GPUs", size.vcpus, size.memory_mib, size.gpus))
    } else {
        None
    }
}

fn offers(size: &Size, zone: Option<&String>) -> bool {
    size.zones.as_ref().zip(zone).is_none_or(|(zones, zone)| zones.contains(zone))
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a pod of {} vCPUs, {} MiB and {} GPUs", self.vcpus, self.memory_mib, self.gpus)?;
        if let Some(model) = &self.gpu_model {
            write!(f, " of the model {:?}", shorten(model, 40))?;
        }
        if let Some(size) = &self.size {
            write!(f, " that names {size}")?;
        }
        if self.data_disks > 0 {
            write!(f, " with {} data disks", self.data_disks)?;
        }
        if let Zone::Only(zone) = &self.zone {
            write!(f, " in zone {zone}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.size.name)?;
        self.zone.iter().try_for_each(|zone| write!(f, " in zone {zone}"))?;
        f.write_str(if self.is_spot { " as Spot" } else { "" })
    }
}
