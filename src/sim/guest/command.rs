//! Runs a command of the user's as the guest, such as the real pod VM programs.
//!
//! [`run`] starts this program again in the VM's network namespace, where [`boot`] gives the
//! command mount and PID namespaces of its own, so that it all ends when the power is cut.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use super::Guest;
use super::hardware::{self, Hardware};
use crate::sim::isolate::{self, MARKER, Network, THIS_PROGRAM};
use crate::sim::net::netns::{Netns, sysctl};

/// The real `process-user-data` looks here first, and only then for a metadata service.
const USER_DATA: &str = "/media/cidata/user-data";
/// Holds `block` and `dev`, for a command that makes a `/sys` and a `/dev` of its own.
const HARDWARE: &str = "/media/hardware";
const HARDWARE_VARIABLE: &str = "PEERPOD_SIM_HARDWARE";

/// Returns only if the command ends, which a guest should not.
pub(super) async fn run(
    guest: &Guest,
    vm: &Netns,
    hardware: &Hardware,
    command: &str,
    user_data: &[u8],
) -> Result<()> {
    let (console, output) = io::pipe()?;
    let mut child = vm.enter(|| {
        Ok(tokio::process::Command::new(THIS_PROGRAM)
            .args(["simulate", "--boot", "--guest", command])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("VM_NAME", &guest.name)
            .env(HARDWARE_VARIABLE, serde_json::to_string(hardware)?)
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?)
    })?;
    if let Some(mut input) = child.stdin.take() {
        // If it has died already, its output says why.
        let _ = input.write_all(user_data).await;
    }
    let mut lines = BufReader::new(pipe::Receiver::from_owned_fd(console.into())?).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        guest.log(&String::from_utf8_lossy(&line));
    }
    bail!("the guest command ended ({})", child.wait().await?)
}

/// Lays out what the image would have, with userData from standard input, and becomes `command`.
pub fn boot(command: &str) -> Result<ExitCode> {
    isolate::run(Network::Inherited, || {
        isolate::mount_empty("/media")?;
        fs::create_dir("/media/cidata")?;
        io::copy(&mut io::stdin(), &mut fs::File::create(USER_DATA)?)?;
        let pod = Netns::new()?;
        // As in the image. The kernel may lack it.
        let _ = pod.enter(|| sysctl("ipv6/conf/default/disable_ipv6", "0"));
        pod.mount_at(Path::new("/run/netns/podns"))?;
        let devices: Hardware = serde_json::from_str(&std::env::var(HARDWARE_VARIABLE)?)?;
        devices.lay_out(Path::new(HARDWARE))?;
        hardware::cover_sysfs(Path::new(HARDWARE))?;
        let error = std::process::Command::new("/bin/sh")
            .args(["-c", command])
            .env_remove(MARKER)
            .env_remove(HARDWARE_VARIABLE)
            .env("USER_DATA", USER_DATA)
            .exec();
        Err(error).context("cannot run /bin/sh")
    })
}
