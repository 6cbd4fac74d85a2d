//! The guest's own `/run`: the files that CopyFile writes there, and the hooks that act on them.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use prost::Message;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::hardware::{self, Hardware};
use super::ip;
use crate::sim::isolate;
use crate::sim::net::netns::Netns;

const SHARED: &str = "kata-containers/shared/containers";
const HARDWARE: &str = "hardware";
pub const AUTH_JSON: &str = "/run/peerpod/auth.json";
/// The agent's, for a hook that names none.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Message)]
pub struct CopyFile {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(int64, tag = "2")]
    file_size: i64,
    #[prost(bytes, tag = "8")]
    data: Vec<u8>,
}

#[derive(Message)]
pub struct Hook {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(string, repeated, tag = "2")]
    args: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    env: Vec<String>,
    #[prost(int64, tag = "4")]
    timeout: i64,
}

pub struct Run(TempDir);

impl Run {
    pub fn new(pod: &Netns, hardware: &Hardware) -> Result<Self> {
        let run = tempfile::tempdir_in("/run/sim")?;
        for directory in ["bin", "netns", "peerpod"] {
            fs::create_dir(run.path().join(directory))?;
        }
        // The simulator must work where these are not installed, so it stands in for them itself.
        let simulator = PathBuf::from(format!("/proc/{}", std::process::id()));
        for program in ["bin/ip", "bin/iptables"] {
            symlink(simulator.join("exe"), run.path().join(program))?;
        }
        symlink(simulator.join(format!("fd/{}", pod.as_raw_fd())), run.path().join("netns/podns"))?;
        hardware.lay_out(&run.path().join(HARDWARE))?;
        Ok(Self(run))
    }

    /// As the agent does at CreateSandbox.
    pub fn empty_shared_directory(&self) {
        let _ = fs::remove_dir_all(self.0.path().join(SHARED));
    }

    /// Only whole files are simulated.
    pub fn copy(&self, file: &CopyFile) -> Result<()> {
        let path = Path::new(&file.path).strip_prefix(Path::new("/run").join(SHARED));
        let path =
            path.ok().filter(|it| it.components().all(|it| matches!(it, Component::Normal(_))));
        let path = path.with_context(|| format!("{} is not in the shared directory", file.path))?;
        ensure!(file.file_size == file.data.len() as i64, "the file does not have its size");
        let path = self.0.path().join(SHARED).join(path);
        fs::create_dir_all(path.parent().unwrap_or(&path)).context("mkdir_all parent")?;
        Ok(fs::write(path, &file.data)?)
    }

    pub fn auth_json(&self) -> Option<String> {
        fs::read_to_string(self.0.path().join("peerpod/auth.json")).ok()
    }

    /// Runs a hook as root in the VM's own network. With `ip_fails`, no route can be added.
    ///
    /// The hook stands in for the container's process too, so the error is that one's stderr.
    pub async fn hook(&self, vm: &Netns, hook: &Hook, ip_fails: bool) -> Result<()> {
        ensure!(hook.path.starts_with('/'), "its path is not absolute");
        let mut command = tokio::process::Command::new(&hook.path);
        command.args(hook.args.iter().skip(1)).env_clear().env("PATH", "/run/bin");
        for (name, value) in hook.env.iter().filter_map(|entry| entry.split_once('=')) {
            let own = if name == "PATH" { "/run/bin:" } else { "" };
            command.env(name, format!("{own}{value}"));
        }
        command.envs(ip_fails.then_some((ip::FAILS, "route")));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = vm.enter(|| {
            unshare(CloneFlags::CLONE_NEWNS)?;
            hardware::cover_sysfs(&self.0.path().join(HARDWARE))?;
            hardware::cover_dev(&self.0.path().join(HARDWARE))?;
            isolate::bind(self.0.path(), Path::new("/run"))?;
            Ok(command.current_dir("/").kill_on_drop(true).spawn()?)
        })?;
        let state = serde_json::json!({"status": "created", "pid": child.id()}).to_string();
        if let Some(mut input) = child.stdin.take() {
            let _ = input.write_all(state.as_bytes()).await;
        }
        let limit = u64::try_from(hook.timeout).ok().filter(|seconds| *seconds > 0);
        let limit = limit.map_or(TIMEOUT, Duration::from_secs);
        let output = tokio::time::timeout(limit, child.wait_with_output()).await??;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}
