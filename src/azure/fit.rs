//! Which sizes and zones suit a pod, best first.

use std::fmt;

use super::sizes::Catalogue;
use super::{Error, Options, Size, Zone};

/// What a pod asks of its VM. Zero asks for nothing.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The one size that it will take.
    pub size: Option<String>,
    pub vcpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    pub data_disks: usize,
    /// Where its disks are.
    pub zone: Zone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub size: Size,
    pub zone: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoFit {
    // Upstream's end-to-end tests match this sentence up to the colon.
    #[error(
        "requested instance type ({asked:?}) is not part of supported instance types list: \
         name one of {allowed}, or add it to AZURE_INSTANCE_SIZES"
    )]
    NotAllowed { asked: String, allowed: String },

    #[error(
        "no allowed VM size fits {demand}. Allowed: {allowed}. Ask for less, or add a size that \
         fits to AZURE_INSTANCE_SIZES"
    )]
    Nothing { demand: Demand, allowed: String },

    #[error("cannot fit the pod to a VM size, because the sizes cannot be read: {0}")]
    Unknown(Error),
}

/// Every placement that suits `demand`: the smallest size in each zone, then the next. Never empty.
pub fn placements(
    options: &Options,
    catalogue: &Catalogue,
    demand: &Demand,
) -> Result<Vec<Placement>, NoFit> {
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
        None if asks_nothing => options.named_sizes().collect(),
        None => allowed.iter().collect(),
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
                    Some(size) => match misfit(options, demand, &zones, size) {
                        Some(why) => misfits.push(format!("{name} ({why})")),
                        None => sizes.push(size.clone()),
                    },
                }
            }
        }
        // With no choice to make, a list that cannot be read need not stop the pod.
        Err(_) if asks_nothing || names.len() == 1 => {
            let only = names.iter().find(|name| names.len() == 1 || options.is_default(name));
            sizes.extend(only.map(|name| Size { name: name.to_string(), ..Size::default() }));
        }
        Err(error) => return Err(NoFit::Unknown(error.clone())),
    }
    if sizes.is_empty() {
        return Err(NoFit::Nothing { demand: demand.clone(), allowed: misfits.join(", ") });
    }

    // The sort is stable, so ties keep the operator's order.
    sizes.sort_by_key(|size| {
        (!(asks_nothing && options.is_default(&size.name)), size.gpus, size.memory_mib, size.vcpus)
    });
    let in_each_zone = |size: &Size| -> Vec<Placement> {
        let offered = zones.iter().filter(|zone| offers(size, **zone));
        offered.map(|zone| Placement { size: size.clone(), zone: zone.cloned() }).collect()
    };
    Ok(sizes.iter().flat_map(in_each_zone).collect())
}

/// Why `size` will not do, if it will not.
fn misfit(
    options: &Options,
    demand: &Demand,
    zones: &[Option<&String>],
    size: &Size,
) -> Option<String> {
    // Whoever names a size, the pod's author or the operator with a single one, means that size.
    let named = demand.size.is_some();
    let chosen = named || options.allowed_sizes().len() == 1 || options.is_default(&size.name);
    if let Some(reason) = &size.restriction {
        Some(format!("restricted: {reason}"))
    } else if options.confidential && size.confidential == Some(false) {
        Some("not confidential".to_owned())
    } else if !options.confidential && size.confidential == Some(true) && !chosen {
        Some("confidential, and DISABLECVM is set".to_owned())
    } else if !zones.iter().any(|zone| offers(size, *zone)) {
        let zones: Vec<&str> = zones.iter().flatten().map(|zone| zone.as_str()).collect();
        Some(format!("not offered in zone {}", zones.join(" or ")))
    } else if let Some(most) = size.max_data_disks.filter(|most| *most < demand.data_disks) {
        Some(format!("takes at most {most} data disks"))
    } else if size.gpus > 0 && demand.gpus == 0 && !chosen {
        Some("kept for GPU pods".to_owned())
    } else if !named
        && (size.vcpus < demand.vcpus
            || size.memory_mib < demand.memory_mib
            || size.gpus < demand.gpus)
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
        match &self.size {
            Some(size) => write!(f, "a pod that names {size}")?,
            None => write!(
                f,
                "a pod of {} vCPUs, {} MiB and {} GPUs",
                self.vcpus, self.memory_mib, self.gpus
            )?,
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
        self.zone.iter().try_for_each(|zone| write!(f, " in zone {zone}"))
    }
}
