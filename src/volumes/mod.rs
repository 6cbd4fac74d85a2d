//! Finds a pod's disks among all that are published on the node, by our driver and by others.

mod direct;
mod error;
mod files;
mod records;
mod target;

#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use error::Error;
pub use records::{Record, Records};
pub use target::Target;

use self::error::LUNS;
use crate::pod::Volume;

/// Where drivers say what they have published.
#[derive(Clone, Debug)]
pub struct Directories {
    pub direct_volumes: PathBuf,
    /// Kubelet's root. Unset, our own driver does not run.
    pub kubelet: Option<PathBuf>,
}

impl Directories {
    /// The volumes of the pod with this UID, in order of LUN. Other pods' files are never opened.
    pub fn find(&self, pod_uid: Option<&str>) -> Result<Vec<Volume>, Error> {
        let direct = direct::list(&self.direct_volumes)?;
        let records = self.kubelet.as_deref().map(Records::under);
        let Some(uid) = pod_uid else {
            let has_records = records.map_or(Ok(false), |it| it.has_any())?;
            let is_harmless = direct.is_empty() && !has_records;
            return if is_harmless { Ok(Vec::new()) } else { Err(Error::UnknownPod) };
        };
        let mut volumes = records.map_or(Ok(Vec::new()), |it| it.of_pod(uid))?;
        for published in direct.into_iter().filter(|it| it.target.pod_uid == uid) {
            volumes.push(published.read()?);
        }
        if volumes.len() > LUNS.into() {
            return Err(Error::TooMany(volumes.len()));
        }
        volumes.sort_by(|a, b| a.target_path.cmp(&b.target_path));
        Ok(volumes.into_iter().zip(0..).map(|(volume, lun)| Volume { lun, ..volume }).collect())
    }
}
