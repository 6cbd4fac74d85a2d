//! What our own driver has published on this node: a file for each volume of each pod.
//!
//! They are beside kubelet's own state, and last as long: through restarts of the daemon and of the
//! node. The daemon keeps none of it in memory.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::Error;
use super::files;
use super::target::Target;
use crate::pod::{DISK_DRIVER, DISK_MARKER, Volume};

/// No volume's name begins with a dot.
const DRAFT: &str = ".draft";

/// **This format is frozen**: later releases read it. Add only members that have a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub target_path: String,
    pub disk_id: String,
    pub mount_options: Vec<String>,
    pub read_only: bool,
}

/// Calls that change it must not overlap.
pub struct Records(PathBuf);

impl Records {
    pub fn under(kubelet: &Path) -> Self {
        Self(kubelet.join("plugins").join(DISK_DRIVER).join("pods"))
    }

    /// `None` too if it is damaged, so that publishing it again mends it.
    pub fn get(&self, target: &Target) -> Option<Record> {
        files::read_json(&self.file(target)).ok()
    }

    /// Another path at which the record's disk is published. One that kubelet has removed is none.
    pub fn other_path(&self, record: &Record) -> Option<String> {
        let pods = files::entries(&self.0).ok()?;
        let all = pods.iter().flat_map(|dir| files::entries(dir).unwrap_or_default());
        all.filter_map(|file| files::read_json::<Record>(&file).ok())
            .filter(|other| other.disk_id.eq_ignore_ascii_case(&record.disk_id))
            .map(|other| other.target_path)
            .find(|path| *path != record.target_path && Path::new(path).exists())
    }

    /// Writes the record, and then makes the directory that kubelet takes for the volume.
    pub fn publish(&self, target: &Target, record: &Record) -> io::Result<()> {
        let dir = self.0.join(&target.pod_uid);
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let mut draft = File::create(dir.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec_pretty(record)?)?;
        draft.sync_data()?;
        fs::rename(dir.join(DRAFT), self.file(target))?;
        for dir in [&dir, &self.0] {
            File::open(dir)?.sync_all()?;
        }

        fs::create_dir_all(&target.path)?;
        // Kubelet publishes again while the shim may be reading this.
        let marker = Path::new(&target.path).join(DISK_MARKER);
        if !fs::read(&marker).is_ok_and(|content| content == target.path.as_bytes()) {
            fs::write(marker, &target.path)?;
        }
        Ok(())
    }

    /// Undoes [`Self::publish`], however far that got.
    pub fn unpublish(&self, target: &Target) -> io::Result<()> {
        let gone = |removal: io::Result<()>| match removal {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removal => removal,
        };
        // Kubelet makes sub-paths in it. The data was never there.
        gone(fs::remove_dir_all(&target.path))?;
        gone(fs::remove_file(self.file(target)))?;
        let dir = self.0.join(&target.pod_uid);
        gone(fs::remove_file(dir.join(DRAFT)))?;
        // It stays for as long as the pod has other volumes.
        let _ = fs::remove_dir(dir);
        Ok(())
    }

    pub(super) fn has_any(&self) -> Result<bool, Error> {
        Ok(!files::entries(&self.0)?.is_empty())
    }

    pub(super) fn of_pod(&self, uid: &str) -> Result<Vec<Volume>, Error> {
        let volume = |file: PathBuf| {
            let Record { target_path, disk_id, mount_options, read_only } =
                files::read_json(&file)?;
            let is_read_only = read_only;
            Ok(Volume { target_path, disk_id, mount_options, is_read_only, ..Volume::default() })
        };
        // The UID comes from the runtime, so it is compared, and never made part of a path.
        let pods = files::entries(&self.0)?;
        let own = pods.iter().find(|dir| dir.file_name().is_some_and(|name| name == uid));
        let records = own.map_or(Ok(Vec::new()), |dir| files::entries(dir))?;
        records.into_iter().filter(|file| !file.ends_with(DRAFT)).map(volume).collect()
    }

    fn file(&self, target: &Target) -> PathBuf {
        self.0.join(&target.pod_uid).join(&target.volume)
    }
}
