//! A network namespace, and how to act inside one.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns, unshare};

use super::netlink::Netlink;
use crate::sim::isolate;

const OF_THIS_THREAD: &str = "/proc/thread-self/ns/net";

/// Keeps a namespace alive. The kernel removes it, and its links, once nothing does.
pub struct Netns(File);

impl Netns {
    /// A new namespace with only `lo`.
    pub fn new() -> Result<Self> {
        on_a_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
            Self::adopt()
        })
    }

    /// Takes over the calling thread's namespace, which must be new.
    pub fn adopt() -> Result<Self> {
        // New namespaces inherit the host's reverse-path filter, which would drop routed packets.
        sysctl("ipv4/conf/all/rp_filter", "0")?;
        sysctl("ipv4/conf/default/rp_filter", "0")?;
        // Tests tell by a refusal that a datagram has arrived.
        sysctl("ipv4/icmp_ratelimit", "0")?;
        // IPv6's multicast would be flooded to every pod on the bridge. The kernel may lack it.
        let _ = sysctl("ipv6/conf/default/disable_ipv6", "1");
        Netlink::open()?.set_up("lo")?;
        Self::open(Path::new(OF_THIS_THREAD))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self(file))
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self(self.0.try_clone()?))
    }

    /// Runs `work` inside. Sockets and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_a_new_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace")?;
            work()
        })
    }

    /// Runs `work` inside, with a netlink socket.
    pub fn configure<T: Send>(&self, work: impl FnOnce(&Netlink) -> Result<T> + Send) -> Result<T> {
        self.enter(|| work(&Netlink::open()?))
    }

    /// Gives the namespace a path, as `ip netns add` does.
    pub fn mount_at(&self, path: &Path) -> Result<()> {
        File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;
        self.enter(|| isolate::bind(Path::new(OF_THIS_THREAD), path))
    }
}

impl AsRawFd for Netns {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Sets one of the `net` settings of the calling thread's namespace.
pub fn sysctl(name: &str, value: &str) -> Result<()> {
    let path = format!("/proc/sys/net/{name}");
    fs::write(&path, value).with_context(|| format!("cannot write {path}"))
}

/// A thread that has changed namespace must never run anything else.
fn on_a_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let runtime = tokio::runtime::Handle::try_current().ok();
    tokio::task::block_in_place(|| {
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || {
                let _context = runtime.as_ref().map(tokio::runtime::Handle::enter);
                work()
            })?;
            thread.join().map_err(|_| anyhow!("a thread panicked"))?
        })
    })
}
