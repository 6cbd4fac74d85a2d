//! A VM's disks as its `/sys/block` and its `/dev` show them on Azure.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use nix::sys::stat::{Mode, SFlag, major, makedev, minor, mknod};
use serde::{Deserialize, Serialize};

use crate::sim::isolate;

/// Hyper-V's ids of the SCSI controller with the OS disk and the temporary disk, and of the next.
const SYSTEM_CONTROLLER: &str = "{f8b3781a-1e82-4818-a1c3-63d806ec15bb}";
const DATA_CONTROLLER: &str = "{f8b3781b-1e82-4818-a1c3-63d806ec15bb}";
/// The memory devices, by their minor numbers.
const USUAL_DEVICES: [(&str, u64); 3] = [("null", 3), ("zero", 5), ("urandom", 9)];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub is_nvme: bool,
    pub disks: Vec<Device>,
}

/// A data disk.
#[derive(Clone, Serialize, Deserialize)]
pub struct Device {
    pub lun: u8,
    pub bytes: u64,
    /// That of the loop device behind it.
    pub number: u64,
}

impl Hardware {
    /// Makes `block` and `dev` in `dir`.
    pub fn lay_out(&self, dir: &Path) -> Result<()> {
        let (block, dev) = (dir.join("block"), dir.join("dev"));
        fs::create_dir_all(&block)?;
        fs::create_dir_all(&dev)?;
        if self.disks.is_empty() {
            return Ok(());
        }
        let node = |name: &str, kind, number| mknod(&dev.join(name), kind, Mode::S_IRWXU, number);
        for (name, number) in USUAL_DEVICES {
            node(name, SFlag::S_IFCHR, makedev(1, number))?;
        }
        if !self.is_nvme {
            scsi_disk(&block, "sda", SYSTEM_CONTROLLER, 0)?;
            scsi_disk(&block, "sdb", SYSTEM_CONTROLLER, 1)?;
        }
        // The kernel names disks as it finds them, in no order that can be relied on.
        for (index, disk) in (0..).zip(self.disks.iter().rev()) {
            let name = if self.is_nvme {
                nvme_disk(&block, &format!("nvme0n{}", index + 2), disk.lun)?
            } else {
                let letters = [index / 26, index % 26].map(|it: u8| char::from(b'a' + it));
                let name = format!("sd{}", String::from_iter(letters));
                scsi_disk(&block, &name, DATA_CONTROLLER, disk.lun)?
            };
            let Device { bytes, number, .. } = *disk;
            fs::write(block.join(&name).join("size"), format!("{}\n", bytes / 512))?;
            let numbers = format!("{}:{}\n", major(number), minor(number));
            fs::write(block.join(&name).join("dev"), numbers)?;
            node(&name, SFlag::S_IFBLK, number)?;
        }
        Ok(())
    }
}

/// Puts what was laid out in `dir` over this machine's list of disks, which no guest may see.
pub fn cover_sysfs(dir: &Path) -> Result<()> {
    isolate::bind(&dir.join("block"), Path::new("/sys/block"))
}

/// A VM with no disks keeps this machine's, since only root can make devices.
pub fn cover_dev(dir: &Path) -> Result<()> {
    let dev = dir.join("dev");
    if dev.join("null").exists() { isolate::bind(&dev, Path::new("/dev")) } else { Ok(()) }
}

fn scsi_disk(block: &Path, name: &str, controller: &str, lun: u8) -> Result<String> {
    let bus = Path::new(".vmbus").join(controller);
    let device = bus.join(format!("host0/target0:0:0/0:0:0:{lun}"));
    fs::create_dir_all(block.join(&device))?;
    fs::write(block.join(bus).join("device_id"), format!("{controller}\n"))?;
    fs::create_dir(block.join(name))?;
    symlink(Path::new("..").join(device), block.join(name).join("device"))?;
    Ok(name.to_owned())
}

fn nvme_disk(block: &Path, name: &str, lun: u8) -> Result<String> {
    let disk = block.join(name);
    fs::create_dir_all(disk.join("device"))?;
    fs::write(disk.join("device/model"), format!("{:40}\n", "MSFT NVMe Accelerator v1.0"))?;
    fs::write(disk.join("nsid"), format!("{}\n", lun + 2))?;
    Ok(name.to_owned())
}
