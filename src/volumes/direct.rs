//! Kata's direct volumes, which other CSI drivers publish.
//!
//! Each is a directory that holds `mountInfo.json`, and whose name is the target path in base64.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use serde::Deserialize;

use super::error::Error;
use super::files;
use super::target::Target;
use crate::pod::Volume;

#[derive(Deserialize)]
struct MountInfo {
    device: Option<String>,
    fstype: Option<String>,
    options: Option<Vec<String>>,
    metadata: Option<BTreeMap<String, String>>,
}

pub struct Published {
    dir: PathBuf,
    pub target: Target,
}

pub fn list(dir: &Path) -> Result<Vec<Published>, Error> {
    let decode = |dir: PathBuf| {
        let name = BASE64_URL_SAFE.decode(dir.file_name()?.as_encoded_bytes()).ok()?;
        Some(Published { target: Target::parse(str::from_utf8(&name).ok()?)?, dir })
    };
    Ok(files::entries(dir)?.into_iter().filter_map(decode).collect())
}

impl Published {
    pub fn read(self) -> Result<Volume, Error> {
        let file = self.dir.join("mountInfo.json");
        let info: MountInfo = files::read_json(&file)?;
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let mut metadata = info.metadata.unwrap_or_default();
        let Some(disk_id) = given(metadata.remove("cloud-volume-path")).or(given(info.device))
        else {
            let cause = io::Error::other("neither `cloud-volume-path` nor `device` names a disk");
            return Err(Error::Damaged { file, cause });
        };
        if let Some(kind) = given(info.fstype).filter(|it| !it.eq_ignore_ascii_case("ext4")) {
            return Err(Error::FileSystem { volume: self.target.volume, kind });
        }
        Ok(Volume {
            target_path: self.target.path,
            disk_id,
            mount_options: info.options.unwrap_or_default(),
            is_encrypted: given(metadata.remove("encrypt-type")).is_some(),
            ..Volume::default()
        })
    }
}
