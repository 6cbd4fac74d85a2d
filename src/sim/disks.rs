//! What data disks hold, and the loop devices through which a VM reaches them.
//!
//! The contents are in memory. When a VM loses power they are sealed, so that whatever its kernel
//! had not yet written is lost, and the next VM gets a copy.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};
use tokio::process::Command;

use super::arm::DataDisk;
use super::guest::hardware::Device;

/// By UID. A disk that no VM has had is all zeros, and has no entry.
#[derive(Default)]
pub struct Contents(HashMap<String, Arc<File>>);

/// A disk as one VM has it.
#[derive(Clone)]
pub struct Attached {
    lun: u8,
    file: Arc<File>,
}

impl Contents {
    pub fn attach(&mut self, disk: &DataDisk) -> io::Result<Attached> {
        let flags = MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_CLOEXEC;
        let file = File::from(memfd_create("disk", flags)?);
        file.set_len(u64::from(disk.gib) << 30)?;
        if let Some(earlier) = self.0.get(&disk.uid) {
            copy_without_holes(earlier, &file)?;
        }
        let file = Arc::new(file);
        self.0.insert(disk.uid.clone(), file.clone());
        Ok(Attached { lun: disk.lun, file })
    }

    pub fn discard(&mut self, uid: &str) {
        self.0.remove(uid);
    }
}

impl Attached {
    pub fn cut_power(&self) {
        let _ = fcntl(&*self.file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE));
    }

    /// The kernel frees the device once the file is closed and nothing has it mounted, so none is
    /// left however the simulator ends.
    pub async fn device(&self) -> Result<(Device, File)> {
        let path =
            losetup(&["--find", "--show", "/proc/self/fd/0"], self.file.try_clone()?).await?;
        let open = File::open(&path);
        losetup(&["--detach", &path], Stdio::null()).await?;
        let open = open?;
        let (bytes, number) = (self.file.metadata()?.len(), open.metadata()?.rdev());
        Ok((Device { lun: self.lun, bytes, number }, open))
    }
}

async fn losetup(arguments: &[&str], input: impl Into<Stdio>) -> Result<String> {
    let mut command = Command::new("losetup");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(arguments).stdin(input);
    let output = command.output().await.context("cannot run losetup")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn copy_without_holes(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match lseek(from, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            start => start?,
        };
        end = lseek(from, start, Whence::SeekHole)?;
        let position = SeekFrom::Start(start.cast_unsigned());
        from.seek(position)?;
        to.seek(position)?;
        io::copy(&mut from.take((end - start).cast_unsigned()), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn the_next_vm_gets_what_was_written_before_the_power_was_cut() {
        let disk = |gib| DataDisk { lun: 0, uid: "a".into(), gib };
        let word_at = |disk: &Attached, offset| {
            let mut word = [0; 4];
            disk.file.read_exact_at(&mut word, offset).map(|()| word).unwrap()
        };
        let mut contents = Contents::default();
        let first = contents.attach(&disk(1)).unwrap();
        for offset in [0, 1 << 29] {
            first.file.write_all_at(b"kept", offset).unwrap();
        }
        first.cut_power();
        first.file.write_all_at(b"lost", 0).unwrap_err();

        let grown = contents.attach(&disk(2)).unwrap();
        let words = [0, 1 << 29, 1 << 30].map(|offset| word_at(&grown, offset));
        assert_eq!(words, [*b"kept", *b"kept", [0; 4]]);
        contents.discard("a");
        assert_eq!(word_at(&contents.attach(&disk(1)).unwrap(), 0), [0; 4]);
    }
}
