"""A QEMU guest whose disks are laid out as an Azure VM's. It has no network device."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

MODULES = ["virtio_pci", "virtio_scsi", "sd_mod", "nvme", "ext4"]
# What the step and the cases run. These are the machine's own, as a pod VM image has no busybox.
PROGRAMS = [
    *("sh", "blkid", "debugfs", "dumpe2fs", "e2fsck", "mkfs.ext4", "resize2fs", "mount", "umount"),
    *("cat", "chgrp", "chmod", "dd", "find", "head", "mkdir", "rm", "sleep", "stat", "tr"),
    *("touch", "truncate", "wc"),
]
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# Each controller's id on Hyper-V's bus, or its NVMe model.
SYSTEM_SCSI, DATA_SCSI, SECOND_DATA_SCSI = (
    f"{{f8b3781{digit}-1e82-4818-a1c3-63d806ec15bb}}" for digit in "abc"
)
REMOTE_NVME, LOCAL_NVME = "MSFT NVMe Accelerator v1.0", "Microsoft NVMe Direct Disk"
CONTROLLERS = [LOCAL_NVME, SYSTEM_SCSI, DATA_SCSI, SECOND_DATA_SCSI, REMOTE_NVME]
FIRST_SLOT = 4


@dataclass(frozen=True)
class Drive:
    image: Path
    controller: str
    # The SCSI LUN, or the NVMe namespace.
    number: int
    # Reads of this sector fail.
    bad_sector: int | None = None


def boot(kernel_root: Path, drives: Sequence[Drive], files: dict[str, str], work: Path) -> str:
    """Runs files["main"] in the guest, cuts the power, and returns what it printed."""
    kernel = max(kernel_root.glob("boot/vmlinuz-*"))
    modules = next(kernel_root.glob(f"**/modules/{kernel.name.removeprefix('vmlinuz-')}"))
    _initramfs(modules, len(drives), files, work)
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "512", "-nodefaults", "-nic", "none"),
        *("-display", "none", "-no-reboot", "-kernel", str(kernel), "-initrd", f"{work}/initramfs"),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"),
        *("-serial", f"file:{work}/console", "-serial", f"file:{work}/output"),
        *_hardware(drives),
    ]
    # It complains of each read that is made to fail.
    qemu = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=900, check=False)
    if qemu.returncode:
        raise RuntimeError(qemu.stderr)
    output = (work / "output").read_text(errors="replace")
    if not output.endswith("finished\n"):
        raise RuntimeError(f"the guest stopped early:\n{output}\n{(work / 'console').read_text()}")
    return output.removesuffix("finished\n")


def _hardware(drives: Sequence[Drive]) -> Iterator[str]:
    for index, name in enumerate(CONTROLLERS):
        kind = f"nvme,serial=c{index}" if "NVMe" in name else "virtio-scsi-pci"
        yield from ("-device", f"{kind},id=c{index},addr={FIRST_SLOT + index}")
    for index, drive in enumerate(drives):
        node = f"driver=raw,node-name=d{index},"
        if drive.bad_sector is None:
            node += f"file.driver=file,file.filename={drive.image}"
        else:
            node += f"file.driver=blkdebug,file.image.driver=file,file.image.filename={drive.image}"
            for setting in ("event=read_aio", "iotype=read", f"sector={drive.bad_sector}"):
                node += f",file.inject-error.0.{setting}"
        bus = f"c{CONTROLLERS.index(drive.controller)}"
        if "NVMe" in drive.controller:
            device = f"nvme-ns,bus={bus},nsid={drive.number}"
        else:
            device = f"scsi-hd,bus={bus}.0,scsi-id=0,lun={drive.number}"
        yield from ("-blockdev", node, "-device", f"{device},drive=d{index}")


def _disguises() -> Iterator[str]:
    """QEMU cannot imitate Azure's ids, so they are mounted into the kernel's own tree."""
    for index, name in enumerate(CONTROLLERS):
        kind = "nvme" if "NVMe" in name else "scsi"
        yield f"disguise_{kind} /sys/devices/pci0000:00/0000:00:{FIRST_SLOT + index:02x}.0 '{name}'"


def _load_order(modules: Path, names: Iterable[str], order: list[Path]) -> list[Path]:
    for name in names:
        # One that has no file is built in.
        for file in modules.glob(f"**/{re.sub('[-_]', '[-_]', name)}.ko*"):
            if file not in order:
                plain = subprocess.check_output(["xz", "-dcf", file])
                needs = re.findall(rb"\0(?:depends=|softdep=pre: )([^\0]*)", plain)
                _load_order(modules, re.findall(r"[\w-]+", b",".join(needs).decode()), order)
                order.append(file)
    return order


def _initramfs(modules: Path, disks: int, files: dict[str, str], work: Path) -> None:
    root = work / "root"
    for directory in ("bin", "dev", "etc", "mnt", "modules", "proc", "run", "sys"):
        (root / directory).mkdir(parents=True)
    libraries = set()
    for name in PROGRAMS:
        program = shutil.which(name, path=PATH) or name
        shutil.copy(program, root / "bin" / name)
        libraries |= set(re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)))
    subprocess.run(["cp", "--parents", "--dereference", *libraries, root], check=True)
    shutil.copy(shutil.which("busybox") or "busybox", root / "bin")
    shutil.copy("/etc/mke2fs.conf", root / "etc")
    (root / "etc/mtab").symlink_to("/proc/mounts")
    for index, file in enumerate(_load_order(modules, MODULES, [])):
        (root / f"modules/{index:02}.ko").write_bytes(subprocess.check_output(["xz", "-dcf", file]))
    shutil.copy(Path(__file__).with_name("init"), root)
    layout = "\n".join([f"wait_for_disks {disks}", *_disguises()])
    for name, text in (files | {"layout": layout}).items():
        (root / name).write_text(text)
    pack = "find . | busybox cpio -o -H newc >../initramfs 2>/dev/null"
    subprocess.run(pack, shell=True, cwd=root, check=True)
