//! The journal's files: a directory for each sandbox, holding its record and its agent socket.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::v1::{Record, VERSION, Warm};
use crate::pod::SandboxId;

pub const AGENT_SOCKET: &str = "agent.ttrpc";
const RECORD: &str = "sandbox.json";
const DRAFT: &str = "sandbox.json.new";
const SET_ASIDE: &str = "sandbox.json.damaged";
const WARM: &str = "warm.json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the journal at {}: {cause}; check PODS_DIR's permissions and free space", path.display())]
    Io { path: PathBuf, cause: io::Error },

    #[error(
        "{} is damaged ({cause}) and was set aside as {SET_ASIDE}. Its VM is left alone until StopVM \
         comes for it, or its shim and its network namespace are gone", path.display()
    )]
    Damaged { path: PathBuf, cause: String },

    #[error(
        "{} has format version {version}, and this release reads up to {VERSION}. It and its VM are \
         left alone: run the newer release again", path.display()
    )]
    TooNew { path: PathBuf, version: u64 },
}

pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}

/// One sandbox's directory, which may not exist.
pub struct Directory(pub PathBuf);

impl Directory {
    /// The sandboxes that have a directory under `root`.
    pub fn list(root: &Path) -> Result<Vec<SandboxId>, Error> {
        let entries: io::Result<Vec<_>> = fs::read_dir(root).and_then(Iterator::collect);
        let entries = entries.map_err(at(root))?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// Reads the record through `interpret`. One that either of them refuses is set aside.
    pub fn read<T>(
        &self,
        interpret: impl FnOnce(Record) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let path = self.0.join(RECORD);
        let bytes = match fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            bytes => bytes.map_err(at(&path))?,
        };
        if let Ok(Versioned { version }) = serde_json::from_slice(&bytes)
            && version > VERSION
        {
            return Err(Error::TooNew { path, version });
        }
        let record = serde_json::from_slice(&bytes).map_err(|error| error.to_string());
        match record.and_then(interpret) {
            Ok(value) => Ok(Some(value)),
            Err(cause) => {
                fs::rename(&path, self.0.join(SET_ASIDE)).map_err(at(&path))?;
                Err(Error::Damaged { path, cause })
            }
        }
    }

    /// Failing to look counts as yes.
    pub fn has_record(&self) -> bool {
        fs::exists(self.0.join(RECORD)).unwrap_or(true)
    }

    pub fn has_damaged_record(&self) -> bool {
        self.0.join(SET_ASIDE).exists()
    }

    /// Replaces the record in one step. The daemon waits for it: under `/run` it takes microseconds.
    pub fn write(&self, record: &Record) -> Result<(), Error> {
        let write = || {
            let mut file = private_file(&self.0, DRAFT)?;
            file.write_all(&serde_json::to_vec_pretty(record)?)?;
            file.sync_data()?;
            fs::rename(self.0.join(DRAFT), self.0.join(RECORD))
        };
        write().map_err(at(&self.0))
    }

    /// A file that a crash cuts short reads as none, and costs only its VM.
    pub fn write_warm(&self, warm: &Warm) -> Result<(), Error> {
        let write = || private_file(&self.0, WARM)?.write_all(&serde_json::to_vec_pretty(warm)?);
        write().map_err(at(&self.0))
    }

    pub fn read_warm(&self) -> Option<Warm> {
        serde_json::from_slice(&fs::read(self.0.join(WARM)).ok()?).ok()
    }

    pub fn remove_warm(&self) -> Result<(), Error> {
        match fs::remove_file(self.0.join(WARM)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(at(&self.0)),
        }
    }

    pub fn remove(&self) -> Result<(), Error> {
        // The record goes last, so that a crash leaves nothing that the next daemon would not finish.
        let _ = fs::remove_file(self.0.join(AGENT_SOCKET));
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(at(&self.0)),
        }
    }

    /// Removes what a crash left half made. If anything else is in it, such as upstream's files, it stays.
    pub fn remove_if_empty(&self) {
        let _ = fs::remove_file(self.0.join(DRAFT));
        let _ = self.remove_warm();
        let _ = fs::remove_dir(&self.0);
    }
}

pub fn private_file(dir: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(dir.join(name))
}
