//! The journal: a directory for each sandbox, holding its record and its agent socket.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Deserialize;
use tracing::error;

use super::record::{Record, VERSION};
use crate::pod::SandboxId;

const RECORD: &str = "sandbox.json";
const DRAFT: &str = "sandbox.json.new";
const SET_ASIDE: &str = "sandbox.json.damaged";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the journal at {}: {cause}; check PODS_DIR's permissions and free space", path.display())]
    Io { path: PathBuf, cause: io::Error },

    #[error(
        "{} is damaged ({cause}) and was set aside as {SET_ASIDE}. Its VM is left alone until StopVM \
         comes for it, or its directory is removed", path.display()
    )]
    Damaged { path: PathBuf, cause: String },

    #[error(
        "{} has format version {version}, and this release reads up to {VERSION}. It and its VM are \
         left alone: run the newer release again", path.display()
    )]
    TooNew { path: PathBuf, version: u64 },
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}

/// The right to act on a node's sandboxes, which one process has at a time.
pub struct Journal {
    dir: PathBuf,
    _lock: File,
}

impl Journal {
    /// Takes the journal, unless another daemon has it.
    pub fn try_open(dir: &Path) -> Result<Option<Self>, Error> {
        let lock = lock_file(dir).map_err(at(dir))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { dir: dir.to_owned(), _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(at(dir)(cause)),
        }
    }

    /// Takes the journal the moment that the other daemon lets go.
    pub async fn open(dir: &Path) -> Result<Self, Error> {
        let lock = lock_file(dir).map_err(at(dir))?;
        let locked = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await;
        let lock = locked.map_err(io::Error::other).flatten().map_err(at(dir))?;
        Ok(Self { dir: dir.to_owned(), _lock: lock })
    }

    pub(super) fn agent_socket(&self, id: &SandboxId) -> PathBuf {
        self.dir_of(id).join("agent.ttrpc")
    }

    /// Every readable record. The others are reported, and do not stop the rest.
    pub(super) fn load(&self) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.dir).map_err(at(&self.dir))? {
            let name = entry.map_err(at(&self.dir))?.file_name();
            let Some(id) = name.to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            match self.read(&id) {
                Ok(Some(record)) => records.push(record),
                // A crash left it half made. If anything else is in it, such as upstream's files, it stays.
                Ok(None) => {
                    let _ = fs::remove_file(self.dir_of(&id).join(DRAFT));
                    let _ = fs::remove_dir(self.dir_of(&id));
                }
                Err(error) => error!(sandbox = %id, "{error}"),
            }
        }
        Ok(records)
    }

    pub(super) fn read(&self, id: &SandboxId) -> Result<Option<Record>, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let path = self.dir_of(id).join(RECORD);
        let bytes = match fs::read(&path) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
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
        let cause = match serde_json::from_slice::<Record>(&bytes) {
            Ok(record) if record.owner.sandbox == *id => return Ok(Some(record)),
            Ok(record) => format!("it is the record of {}", record.owner.sandbox),
            Err(error) => error.to_string(),
        };
        fs::rename(&path, path.with_file_name(SET_ASIDE)).map_err(at(&path))?;
        Err(Error::Damaged { path, cause })
    }

    /// Whether there is a record of this sandbox, readable or not. Failing to look counts as yes.
    pub(super) fn knows(&self, id: &SandboxId) -> bool {
        [RECORD, SET_ASIDE]
            .iter()
            .any(|file| fs::exists(self.dir_of(id).join(file)).unwrap_or(true))
    }

    /// Replaces a record in one step. The daemon waits for it: under `/run` it takes microseconds.
    pub(super) fn write(&self, record: &Record) -> Result<(), Error> {
        let dir = self.dir_of(&record.owner.sandbox);
        let write = || {
            let mut file = private_file(&dir, DRAFT)?;
            file.write_all(&serde_json::to_vec_pretty(record)?)?;
            file.sync_data()?;
            fs::rename(dir.join(DRAFT), dir.join(RECORD))
        };
        write().map_err(at(&dir))
    }

    pub(super) fn remove(&self, id: &SandboxId) -> Result<(), Error> {
        let dir = self.dir_of(id);
        // The record goes last, so that a crash leaves nothing that `load` would not finish.
        let _ = fs::remove_file(self.agent_socket(id));
        match fs::remove_dir_all(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(at(&dir)),
        }
    }

    fn dir_of(&self, id: &SandboxId) -> PathBuf {
        self.dir.join(id.as_str())
    }
}

fn lock_file(dir: &Path) -> io::Result<File> {
    private_file(dir, ".lock")
}

fn private_file(dir: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(dir.join(name))
}

/// A sandbox's record in memory, kept in step with its file.
pub(super) struct Entry(Mutex<Record>);

impl Entry {
    pub fn new(record: Record) -> Self {
        Self(Mutex::new(record))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.0.lock())
    }

    /// The change holds in memory even if it cannot be written.
    pub fn update(&self, journal: &Journal, change: impl FnOnce(&mut Record)) -> Result<(), Error> {
        let mut record = self.0.lock();
        change(&mut record);
        journal.write(&record)
    }
}
