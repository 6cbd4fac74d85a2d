//! What this node has promised to undo, on disk: one record for each sandbox.
//!
//! A record has two writers. The sandbox writes what concerns the pod, and the ledger of VMs writes
//! `vms`. It lasts until the sandbox has released it and no VM is left in it.

mod files;
pub mod v1;

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::error;

pub use self::files::Error;
use self::files::{AGENT_SOCKET, Directory, at, private_file};
use crate::clock;
use crate::pod::SandboxId;

/// The longest `PODS_DIR` under which every agent socket's path fits the 107 bytes of a unix socket.
pub const MAX_DIR_LEN: usize = 107 - SandboxId::MAX_LEN - AGENT_SOCKET.len() - "//".len();
const LOCK: &str = ".lock";
const PROBE: &str = ".probe";
const NEXT_SWEEP: &str = ".next-sweep";
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// The right to act on a node's sandboxes, which one process has at a time.
pub struct Journal {
    dir: PathBuf,
    open: Mutex<HashMap<SandboxId, Slot>>,
    write_failed: Notify,
    _lock: File,
}

struct Slot {
    record: v1::Record,
    /// Whether a sandbox still needs the record.
    is_held: bool,
    /// Whether the file is behind.
    is_stale: bool,
}

/// How long a node may go without a sweep, and the size of the list that called for that.
pub struct SweepNote {
    pub wait: Duration,
    pub pages: u32,
    pub nodes: u32,
}

/// What the journal has under a sandbox's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Absent,
    /// A record that this daemon is acting on.
    Open,
    Damaged,
    /// A record of a newer format, or one that could not be read.
    Unreadable,
}

impl Journal {
    /// Takes the journal, unless another daemon has it.
    pub fn try_open(dir: &Path) -> Result<Option<Self>, Error> {
        let lock = private_file(dir, LOCK).map_err(at(dir))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self::new(dir, lock))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(at(dir)(cause)),
        }
    }

    /// Whether a record could be written under `dir` now. It needs no lock.
    pub fn check(dir: &Path) -> Result<(), Error> {
        let written = private_file(dir, PROBE).and_then(|mut file| file.write_all(&[0; 4096]));
        let _ = std::fs::remove_file(dir.join(PROBE));
        written.map_err(at(dir))
    }

    /// Takes the journal the moment that the other daemon lets go.
    pub async fn open(dir: &Path) -> Result<Self, Error> {
        let lock = private_file(dir, LOCK).map_err(at(dir))?;
        // A lock on the directory tells the other daemon that this one waits.
        let waiting = File::open(dir).map_err(at(dir))?;
        let wait = move || waiting.lock_shared().and_then(|()| lock.lock()).map(|()| lock);
        let locked = tokio::task::spawn_blocking(wait).await;
        Ok(Self::new(dir, locked.map_err(io::Error::other).flatten().map_err(at(dir))?))
    }

    /// Whether another daemon has passed its checks, and waits to take the journal.
    pub fn is_awaited(&self) -> bool {
        let waiting = File::open(&self.dir);
        waiting.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    fn new(dir: &Path, lock: File) -> Self {
        Self {
            dir: dir.to_owned(),
            open: Mutex::default(),
            write_failed: Notify::new(),
            _lock: lock,
        }
    }

    /// Tells later daemons how long they may go without a sweep. The note goes with the records, so
    /// after a reboot there is none. Failing to leave it only costs a sweep.
    pub fn put_off_sweep(&self, note: Option<SweepNote>) {
        let path = self.dir.join(NEXT_SWEEP);
        let text = note.and_then(|SweepNote { wait, pages, nodes }| {
            Some(format!("{} {pages} {nodes}", jiff::Timestamp::now().checked_add(wait).ok()?))
        });
        let _ = match text {
            Some(text) => std::fs::write(path, text),
            None => std::fs::remove_file(path),
        };
    }

    /// `None` if a sweep is due.
    pub fn sweep_note(&self) -> Option<SweepNote> {
        let text = std::fs::read_to_string(self.dir.join(NEXT_SWEEP)).ok()?;
        let mut words = text.split_whitespace();
        let wait = jiff::Timestamp::now().duration_until(words.next()?.parse().ok()?);
        // A list has at most 1,000 pages, and a cluster 5,000 nodes.
        let mut number = |most| words.next()?.parse().ok().filter(|it| *it <= most);
        let [pages, nodes] = [1000, 5000].map(|most: u32| number(most).unwrap_or(0));
        Some(SweepNote { wait: wait.try_into().ok()?, pages, nodes })
    }

    pub fn agent_socket(&self, id: &SandboxId) -> PathBuf {
        self.directory(id).0.join(AGENT_SOCKET)
    }

    /// Opens every record that `interpret` accepts, as [`Self::hold`] would have. The others are
    /// reported, and do not stop the rest.
    pub fn load<T>(
        &self,
        interpret: impl Fn(&v1::Record) -> Result<T, String>,
    ) -> Result<Vec<T>, Error> {
        let mut loaded = Vec::new();
        for id in Directory::list(&self.dir)? {
            let read = self.directory(&id).read(|record| {
                if record.owner.sandbox != id.as_str() {
                    return Err(format!("it is the record of {}", record.owner.sandbox));
                }
                Ok((interpret(&record)?, record))
            });
            match read {
                Ok(Some((value, record))) => {
                    self.open.lock().insert(id, Slot { record, is_held: true, is_stale: false });
                    loaded.push(value);
                }
                Ok(None) => self.directory(&id).remove_if_empty(),
                Err(error) => error!(sandbox = %id, "{error}"),
            }
        }
        Ok(loaded)
    }

    pub fn status(&self, id: &SandboxId) -> Status {
        if self.open.lock().contains_key(id) {
            Status::Open
        } else if self.directory(id).has_record() {
            Status::Unreadable
        } else if self.directory(id).has_damaged_record() {
            Status::Damaged
        } else {
            Status::Absent
        }
    }

    pub fn damaged(&self) -> Vec<SandboxId> {
        let ids = Directory::list(&self.dir).unwrap_or_default();
        ids.into_iter().filter(|id| self.status(id) == Status::Damaged).collect()
    }

    /// Writes a new record, which stays at least until [`Self::release`].
    pub fn hold(&self, id: &SandboxId, record: v1::Record) -> Result<(), Error> {
        self.open.lock().insert(id.clone(), Slot { record, is_held: true, is_stale: true });
        self.save(id)
    }

    /// Changes an open record. If that cannot be written now it is written later, but what it
    /// announces must not be done.
    pub fn update(
        &self,
        id: &SandboxId,
        change: impl FnOnce(&mut v1::Record),
    ) -> Result<(), Error> {
        if let Some(slot) = self.open.lock().get_mut(id) {
            change(&mut slot.record);
        }
        self.save(id)
    }

    /// Lets the record go with its last VM.
    pub fn release(&self, id: &SandboxId) -> Result<(), Error> {
        if let Some(slot) = self.open.lock().get_mut(id) {
            slot.is_held = false;
        }
        self.save(id)
    }

    /// Stores what the next daemon needs to keep the warm VM of an open record.
    pub fn write_warm(&self, id: &SandboxId, warm: &v1::Warm) -> Result<(), Error> {
        self.directory(id).write_warm(warm)
    }

    pub fn read_warm(&self, id: &SandboxId) -> Option<v1::Warm> {
        self.directory(id).read_warm()
    }

    /// From then on, no later daemon keeps the VM. It works on a full disk too.
    pub fn remove_warm(&self, id: &SandboxId) -> Result<(), Error> {
        self.directory(id).remove_warm()
    }

    /// Removes what is left of a damaged or lost record.
    pub fn discard(&self, id: &SandboxId) -> Result<(), Error> {
        match self.status(id) {
            Status::Damaged => return self.directory(id).remove(),
            Status::Absent => self.directory(id).remove_if_empty(),
            Status::Open | Status::Unreadable => {}
        }
        Ok(())
    }

    /// Catches up after a full disk or a shortage of descriptors.
    pub async fn retry_failed_writes(&self) -> Infallible {
        loop {
            self.write_failed.notified().await;
            clock::sleep(RETRY_INTERVAL).await;
            let stale: Vec<_> = self
                .open
                .lock()
                .iter()
                .filter(|(_, slot)| slot.is_stale)
                .map(|(id, _)| id.clone())
                .collect();
            for id in stale {
                // The first failure was reported, and another brings us back here.
                let _ = self.save(&id);
            }
        }
    }

    fn save(&self, id: &SandboxId) -> Result<(), Error> {
        let mut open = self.open.lock();
        let Some(slot) = open.get_mut(id) else { return Ok(()) };
        let is_needed = slot.is_held || !slot.record.vms.is_empty();
        let directory = self.directory(id);
        let saved = if is_needed { directory.write(&slot.record) } else { directory.remove() };
        slot.is_stale = saved.is_err();
        if slot.is_stale {
            self.write_failed.notify_one();
        } else if !is_needed {
            open.remove(id);
        }
        saved
    }

    fn directory(&self, id: &SandboxId) -> Directory {
        Directory(self.dir.join(id.as_str()))
    }
}
