//! Network namespaces: entering one, and knowing it again later.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::getsockopt;
use nix::sys::statfs::{NSFS_MAGIC, statfs};
use nix::{getsockopt_impl, libc, sockopt_impl};

use super::error::{Error, Flaw};

/// The namespace of the calling thread.
const CURRENT: &str = "/proc/thread-self/ns/net";

sockopt_impl!(NetnsCookie, GetOnly, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, u64);

/// Runs `work` on a thread that ends with it, and that may therefore block or change namespace.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("netns".into()).spawn(move || drop(sender.send(work())))?;
    receiver.await.map_err(io::Error::other)
}

/// One particular namespace. It holds no descriptor, which would keep a deleted pod's alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Netns {
    pub path: PathBuf,
    pub inode: u64,
    /// The kernel hands a dead namespace's inode to the very next one, but never its cookie.
    /// `None` before Linux 5.14.
    pub cookie: Option<u64>,
}

impl Netns {
    /// Whether both are one namespace. Without cookies an inode may be a dead namespace's, and
    /// only the same path can tell.
    pub fn is_same(&self, other: &Self) -> bool {
        self == other || self.cookie.is_some() && self.cookie == other.cookie
    }

    /// True only on proof that the path no longer leads to this namespace.
    pub async fn is_gone(&self) -> bool {
        let netns = self.clone();
        let entered = on_thread(move || netns.enter()).await;
        matches!(entered, Ok(Err(Error::Gone(_))))
    }

    /// True only on proof that the path still leads to this namespace.
    pub async fn is_present(&self) -> bool {
        let netns = self.clone();
        matches!(on_thread(move || netns.enter()).await, Ok(Ok(_)))
    }

    /// Moves this thread from the node's namespace into the one at `path`.
    pub(super) fn enter_pod(path: &Path) -> Result<(Self, File), Error> {
        let file = open(path)?;
        let inode = |metadata: io::Result<std::fs::Metadata>| {
            let metadata = metadata.map_err(Error::during("identify a network namespace"));
            metadata.map(|metadata| metadata.ino())
        };
        let (node, inode) = (inode(std::fs::metadata(CURRENT))?, inode(file.metadata())?);
        if inode == node {
            return Err(Flaw::NodesOwn.at(path));
        }
        setns(&file, CloneFlags::CLONE_NEWNET).map_err(|errno| match errno {
            Errno::EINVAL => Flaw::NotANamespace.at(path),
            _ => Error::during("enter the pod's network namespace")(errno),
        })?;
        let netns = Self {
            path: path.to_owned(),
            inode,
            cookie: cookie().map_err(Error::during("identify a network namespace"))?,
        };
        Ok((netns, file))
    }

    /// Moves this thread into the namespace, unless another has taken its path.
    pub(super) fn enter(&self) -> Result<File, Error> {
        match Self::enter_pod(&self.path) {
            Ok((found, file)) if found == *self => Ok(file),
            Err(error @ Error::Kernel { .. }) => Err(error),
            Err(error) if self.is_out_of_sight() => Err(error),
            _ => Err(Error::Gone(self.path.clone())),
        }
    }

    /// A runtime removes a namespace's file and leaves the directory. If that is missing too, the
    /// daemon was started without its mount, and the pod may be alive and well.
    fn is_out_of_sight(&self) -> bool {
        !self.path.starts_with("/proc") && !self.path.parent().is_some_and(Path::exists)
    }
}

fn open(path: &Path) -> Result<File, Error> {
    // The shim sends none for a pod with hostNetwork.
    if path.as_os_str().is_empty() {
        return Err(Flaw::NodesOwn.at(path));
    }
    if !path.is_absolute() {
        return Err(Flaw::NotAbsolute.at(path));
    }
    let explain = |cause: io::Error| match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ESRCH) => Flaw::Missing.at(path),
        Some(Errno::EINVAL | Errno::ELOOP | Errno::ENAMETOOLONG) => Flaw::NotANamespace.at(path),
        _ => Error::during("open the pod's network namespace")(cause),
    };
    // Look first: opening a FIFO would block, and opening a device could do anything.
    let filesystem = statfs(path).map_err(|errno| explain(errno.into()))?;
    if filesystem.filesystem_type() != NSFS_MAGIC {
        return Err(Flaw::NotANamespace.at(path));
    }
    File::open(path).map_err(explain)
}

fn cookie() -> io::Result<Option<u64>> {
    match getsockopt(&UnixDatagram::unbound()?, NetnsCookie) {
        Err(Errno::ENOPROTOOPT) => Ok(None),
        cookie => Ok(Some(cookie?)),
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::stat::Mode;

    use super::*;

    #[test]
    fn a_path_that_is_no_pods_namespace_is_refused_with_the_reason() {
        let dir = tempfile::tempdir().unwrap();
        let (file, fifo) = (dir.path().join("file"), dir.path().join("fifo"));
        File::create(&file).unwrap();
        nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        for (path, expected) in [
            ("".into(), Flaw::NodesOwn),
            ("netns/pod".into(), Flaw::NotAbsolute),
            (dir.path().join("absent"), Flaw::Missing),
            (file.join("below"), Flaw::Missing),
            (file, Flaw::NotANamespace),
            (fifo, Flaw::NotANamespace),
            ("/a\0b".into(), Flaw::NotANamespace),
            ("/proc/self/ns/uts".into(), Flaw::NotANamespace),
            (CURRENT.into(), Flaw::NodesOwn),
        ] {
            match Netns::enter_pod(&path) {
                Err(Error::Unusable { flaw, .. }) => assert_eq!(flaw, expected, "{path:?}"),
                other => panic!("{path:?}: {other:?}"),
            }
        }
    }

    #[tokio::test]
    async fn a_missing_file_is_proof_but_a_missing_mount_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let at = |path| Netns { path: dir.path().join(path), inode: 1, cookie: Some(1) };
        assert!(at("pod").is_gone().await);
        assert!(!at("not-mounted/pod").is_gone().await);
    }
}
