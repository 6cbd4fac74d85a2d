//! The names of a node's relays.
//!
//! Each relay listens at `RELAY_SOCKET.N`, where N is higher than that of any relay that is running.
//! `RELAY_SOCKET` itself is a link to the one that started last.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;

use super::socket::{self, Incoming};

/// The sockets of the relays that share `shared`, the newest first. Their relays may be gone.
pub fn all(shared: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(numbered(shared)?.into_iter().map(|(_, path)| path).collect())
}

/// A relay that listens at `shared` itself, as that of release 0.2.0 does, is number 0.
fn numbered(shared: &Path) -> io::Result<Vec<(u32, PathBuf)>> {
    let stem = shared.file_name().unwrap_or_default().to_string_lossy();
    let mut found = Vec::new();
    for entry in fs::read_dir(shared.with_file_name("."))? {
        let entry = entry?;
        let name = entry.file_name();
        let number = match name.to_string_lossy().strip_prefix(&*stem) {
            Some("") => Some(0),
            suffix => suffix.and_then(|it| it.strip_prefix('.')?.parse().ok()),
        };
        if let Some(number) = number
            && entry.file_type()?.is_socket()
        {
            found.push((number, shared.with_file_name(name)));
        }
    }
    found.sort_by_key(|(number, _)| Reverse(*number));
    Ok(found)
}

/// Whether the relay that listened at `socket` has exited. One that is stuck has not.
pub async fn is_gone(socket: &Path) -> bool {
    let refusal = UnixStream::connect(socket).await.err().map(|error| error.kind());
    matches!(refusal, Some(ErrorKind::ConnectionRefused | ErrorKind::NotFound))
}

/// This relay's name. Dropping it removes the link, if that still leads here.
pub struct Name {
    shared: PathBuf,
    pub own: PathBuf,
}

/// Listens under the next name, takes `shared` over, and removes the sockets of relays that died.
pub async fn take(shared: &Path) -> io::Result<(Name, Incoming)> {
    crate::socket::create_parent(shared)?;
    // Two relays that start together would choose one number, or take each other for dead.
    let lock = File::create(shared.with_added_extension("lock"))?;
    lock.lock()?;

    let earlier = numbered(shared)?;
    let number = earlier.first().map_or(0, |(number, _)| *number).checked_add(1);
    let number = number.ok_or_else(|| io::Error::other("the relays' numbers are used up"))?;
    let own = shared.with_added_extension(number.to_string());
    let incoming = socket::listen(&own)?;
    for (_, socket) in earlier {
        if is_gone(&socket).await {
            let _ = fs::remove_file(socket);
        }
    }

    // A relay that listens at the shared name has no other, and its daemon knows no other.
    if !fs::symlink_metadata(shared).is_ok_and(|it| it.file_type().is_socket()) {
        let link = shared.with_added_extension("new");
        let _ = fs::remove_file(&link);
        symlink(own.file_name().unwrap_or_default(), &link)?;
        fs::rename(link, shared)?;
    }
    Ok((Name { shared: shared.to_owned(), own }, incoming))
}

impl Drop for Name {
    fn drop(&mut self) {
        // Whoever has the lock is about to replace the link.
        if let Ok(lock) = File::open(self.shared.with_added_extension("lock"))
            && lock.try_lock().is_ok()
            && fs::read_link(&self.shared).is_ok_and(|it| it.file_name() == self.own.file_name())
        {
            let _ = fs::remove_file(&self.shared);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    fn names(shared: &Path) -> Vec<String> {
        let name = |path: PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
        all(shared).unwrap().into_iter().map(name).collect()
    }

    #[tokio::test]
    async fn the_newest_relay_has_the_shared_name_and_each_keeps_its_own() {
        let dir = tempfile::tempdir().unwrap();
        let shared = dir.path().join("r.sock");
        let _strangers = ["r.sock2", "r.sock.x", "other.sock.9"]
            .map(|name| UnixListener::bind(dir.path().join(name)).unwrap());
        let _ninth = UnixListener::bind(dir.path().join("r.sock.9")).unwrap();

        let tenth = take(&shared).await.unwrap();
        let eleventh = take(&shared).await.unwrap();
        assert_eq!(names(&shared), ["r.sock.11", "r.sock.10", "r.sock.9"]);
        drop(tenth);
        assert_eq!(fs::read_link(&shared).unwrap(), Path::new("r.sock.11"));
        drop(eleventh);
        assert_eq!(names(&shared), ["r.sock.9"]);
        assert!(!shared.is_symlink());
    }

    #[tokio::test]
    async fn a_relay_that_listens_at_the_shared_name_keeps_it_while_it_lives() {
        let dir = tempfile::tempdir().unwrap();
        let shared = dir.path().join("r.sock");
        let legacy = UnixListener::bind(&shared).unwrap();
        let _first = take(&shared).await.unwrap();
        assert_eq!(names(&shared), ["r.sock.1", "r.sock"]);

        drop(legacy);
        let _second = take(&shared).await.unwrap();
        assert_eq!(names(&shared), ["r.sock.2", "r.sock.1"]);
        assert_eq!(fs::read_link(&shared).unwrap(), Path::new("r.sock.2"));
    }
}
