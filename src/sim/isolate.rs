//! Moves the program into namespaces of its own, which vanish with it however it ends.
//!
//! A new PID namespace takes in only children, so the program runs three times over. The first
//! process makes the namespaces. The second is their init, and has the kernel kill it when the
//! first dies, which takes every other process along. The third does the work.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getegid, geteuid, getpid, getppid};

/// Holds the first process's id, for the other two.
pub(super) const MARKER: &str = "PEERPOD_SIM_PARENT";

/// This program, even if its file has been replaced or a mount now hides it.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

const INIT: Pid = Pid::from_raw(1);

/// Whether the work needs a network namespace, or was started in its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    New,
    Inherited,
}

/// Runs `work` as root in new mount and PID namespaces with an empty `/run`.
///
/// Call it before any thread is started, and before doing anything that must happen only once.
pub fn run(network: Network, work: impl FnOnce() -> Result<ExitCode>) -> Result<ExitCode> {
    match env::var(MARKER) {
        Ok(parent) if getpid() == INIT => {
            die_with(&parent)?;
            mount_private_files()?;
            supervise(&parent)
        }
        Ok(_) if getppid() == INIT => {
            supervised_signals().thread_unblock()?;
            work()
        }
        _ => {
            let me = fs::read_link("/proc/self").context("the simulator needs Linux's /proc")?;
            make_namespaces(network)?;
            supervise(&me.to_string_lossy())
        }
    }
}

fn make_namespaces(network: Network) -> Result<()> {
    let mut flags = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    flags.set(CloneFlags::CLONE_NEWNET, network == Network::New);
    let (user, group) = (geteuid(), getegid());
    // Root in a container may lack the capability, and then goes the way of other users.
    if user.is_root() && unshare(flags).is_ok() {
        return Ok(());
    }
    let as_user = || -> Result<()> {
        unshare(flags | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
        Ok(())
    };
    as_user().map_err(|cause| forbidden(&cause))
}

fn forbidden(cause: &dyn std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(
        "the simulator needs namespaces of its own, and this system refuses them ({cause}). \
         Run it with sudo, or allow unprivileged user namespaces: on Ubuntu, `sudo sysctl \
         kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, see the sysctls \
         user.max_user_namespaces and kernel.unprivileged_userns_clone. A container needs \
         --privileged"
    )
}

fn die_with(parent: &str) -> Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    // It may have died already. `getppid` cannot see out of the namespace; the old /proc can.
    let status = fs::read_to_string("/proc/self/status")?;
    let current = status.lines().find_map(|line| line.strip_prefix("PPid:"));
    ensure!(current.map(str::trim) == Some(parent), "the simulator was stopped while it started");
    Ok(())
}

fn mount_private_files() -> Result<()> {
    let none = None::<&str>;
    // Ubuntu grants the user namespace and withholds its capabilities, which shows here.
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .map_err(|cause| forbidden(&cause))?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, none).map_err(|cause| forbidden(&cause))?;
    mount_empty("/run")?;
    Ok(fs::create_dir("/run/netns")?)
}

/// Covers a directory with an empty one.
pub(super) fn mount_empty(directory: &str) -> Result<()> {
    let tmpfs = Some("tmpfs");
    mount(tmpfs, directory, tmpfs, MsFlags::empty(), Some("mode=755"))
        .with_context(|| format!("cannot mount a tmpfs on {directory}"))
}

/// Covers the file `target` with `source`.
pub(super) fn bind(source: &Path, target: &Path) -> Result<()> {
    let none = None::<&str>;
    mount(Some(source), target, none, MsFlags::MS_BIND, none)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

fn supervised_signals() -> SigSet {
    use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
    [SIGCHLD, SIGHUP, SIGINT, SIGTERM].into_iter().collect()
}

/// Runs the program again, reaps children until that one ends, and takes on its exit status.
fn supervise(first: &str) -> Result<ExitCode> {
    let signals = supervised_signals();
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    let child = Command::new(THIS_PROGRAM)
        .args(env::args_os().skip(1))
        .env(MARKER, first)
        .spawn()
        .context("cannot run this program again inside the namespaces")?;
    let child = Pid::from_raw(child.id().try_into()?);

    loop {
        let Some(signal) = signals.read_signal()? else {
            continue;
        };
        // Ctrl-C reaches the whole process group by itself.
        let from_keyboard =
            signal.ssi_signo == Signal::SIGINT as u32 && signal.ssi_code == nix::libc::SI_KERNEL;
        if signal.ssi_signo == Signal::SIGCHLD as u32 {
            if let Some(status) = reap(child)? {
                return Ok(ExitCode::from(status));
            }
        } else if !from_keyboard {
            kill(child, Signal::SIGTERM)?;
        }
    }
}

/// Collects every child that has ended, and gives `child`'s status as a shell would.
fn reap(child: Pid) -> Result<Option<u8>> {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) if pid == child => return Ok(Some(code as u8)),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => {
                return Ok(Some(128 + signal as u8));
            }
            Ok(WaitStatus::StillAlive) => return Ok(None),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => bail!("cannot wait for the simulator: {error}"),
        }
    }
}
