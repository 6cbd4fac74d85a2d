"""Each disk that the guest's step is tried on, and what must come of it."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from machine import DATA_SCSI, REMOTE_NVME

MIB = 1 << 20
Change = Callable[[Path], object]


@dataclass(frozen=True)
class Case:
    name: str
    # What is done to a blank image before the boot.
    image: list[Change] = field(default_factory=list)
    size: int = 64 * MIB
    # With none, the disk is not attached.
    controller: str | None = DATA_SCSI
    has_twin: bool = False
    bad_sector: int | None = None

    # What the step is told.
    reported_size: int | None = None
    access: str = "rw"
    options: str = ""
    group: str = ""
    group_policy: str = ""
    # Shell code that runs in the guest first. `cut_short` is in `run`.
    before: str = ""

    # A part of the step's complaint. With one, the disk must be unchanged, unless `may_change`.
    refusal: str | None = None
    may_change: bool = False
    stays_unchanged: bool = False
    # Shell code that runs in the mounted disk afterwards, and what it prints.
    probe: str = "cat data"
    prints: str = "kept"


def tool(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stderr}")
    return done.stdout


def debugfs(*commands: str) -> Change:
    return lambda image: tool("debugfs", "-w", "-f-", image, stdin="\n".join(commands))


def file_system(kind: str, *size: str) -> Change:
    def make(image: Path) -> None:
        tool(f"mkfs.{kind}", "-q", "-b4096", image, *size)
        (content := image.with_suffix(".data")).write_text("kept")
        debugfs(f"write {content} data")(image)

    return make


def put(offset: int, data: bytes) -> Change:
    def write(image: Path) -> None:
        with image.open("r+b") as file:
            file.seek(offset, 0 if offset >= 0 else 2)
            file.write(data)

    return write


def leave_write_in_journal(image: Path) -> None:
    (block,) = re.findall(r"\d+", tool("debugfs", "-R", "blocks data", image))
    (content := image.with_suffix(".data")).write_bytes(b"late".ljust(4096, b"\0"))
    debugfs("journal_open", f"journal_write -b {block} {content}", "journal_close")(image)


def luks(image: Path) -> None:
    cheap = ["--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"]
    tool("cryptsetup", "luksFormat", "-q", "--disable-locks", *cheap, image, "-", stdin="key")


ext4 = file_system("ext4")
marked_with_errors = debugfs("set_super_value state 3")
# e2fsck -p would mend the first, and then give up at the second.
two_faults = debugfs("set_inode_field data links_count 7", "mkdir lost", "unlink lost")
wrecked_descriptors = put(4096, b"\xff" * 4096)
with_links = debugfs("mkdir real", "symlink out /run", "symlink real/loop ..")
WRITE = "echo new >file; cat file"
UNKNOWN = "is not blank, and has no file system"
MODES = "stat -c '%n %g %a'"

CASES = [
    # LUNs follow this order, so these two share theirs with the OS disk and the temporary disk.
    Case("blank", size=1024 * MIB, probe=WRITE, prints="new"),
    Case(
        "used",
        [ext4],
        options="noatime,commit=7",
        probe="busybox grep -o 'rw,noatime,commit=7' /proc/mounts; cat data",
        prints="rw,noatime,commit=7\nkept",
    ),
    Case("blank-nvme", controller=REMOTE_NVME, probe=WRITE, prints="new"),
    Case("used-nvme", [ext4], controller=REMOTE_NVME),
    Case(
        "grown",
        [file_system("ext4", "32M")],
        probe="cat data; [ $(stat -f -c %b .) -gt 12000 ] && echo ' and larger'",
        prints="kept and larger",
    ),
    Case("power-cut", [ext4, leave_write_in_journal], prints="late"),
    Case("power-cut-read-only", [ext4, leave_write_in_journal], access="ro", prints="late"),
    Case(
        "marked-but-sound",
        [ext4, marked_with_errors],
        probe="cat data; dumpe2fs -h $(device) 2>&1 | busybox grep -o 'with errors'",
    ),
    Case(
        "read-only",
        [file_system("ext4", "32M")],
        access="ro",
        group="2000",
        stays_unchanged=True,
        probe="touch data 2>/dev/null || cat data",
    ),
    Case("format-cut-short", before="cut_short superblock", probe=WRITE, prints="new"),
    Case("format-just-finished", before="cut_short nothing", probe=WRITE, prints="new"),
    Case(
        "fs-group",
        [ext4, with_links],
        group="2000",
        probe=f"{MODES} . data real /run",
        prints=". 2000 2775\ndata 2000 664\nreal 2000 2775\n/run 0 1777",
    ),
    Case(
        "fs-group-root-matches",
        [ext4, debugfs("set_inode_field / gid 2000", "set_inode_field / mode 042770")],
        group="2000",
        group_policy="OnRootMismatch",
        probe=f"{MODES} data",
        prints="data 0 644",
    ),
    Case("not-found", controller=None, refusal="was not found at LUN"),
    Case("found-twice", has_twin=True, refusal="which both are at LUN"),
    Case("wrong-size", reported_size=128 * MIB, refusal="has 134217728 bytes in Azure"),
    Case("wrong-size-nvme", controller=REMOTE_NVME, reported_size=MIB, refusal="bytes in Azure"),
    Case("unreadable", [ext4], bad_sector=2, refusal="cannot be read"),
    Case("unreadable-nvme", [ext4], controller=REMOTE_NVME, bad_sector=2, refusal="cannot be read"),
    Case("blank-but-unreadable", bad_sector=8 * 2048, refusal="cannot be read"),
    Case("blank-read-only", access="ro", refusal="a read-only volume is not formatted"),
    Case("no-superblock", [ext4, put(1024, bytes(1024))], refusal=UNKNOWN),
    Case("start-wiped", [ext4, put(0, bytes(16 * MIB))], size=1024 * MIB, refusal=UNKNOWN),
    Case("data-at-the-end", [put(-1, b"\n")], refusal=UNKNOWN),
    Case(
        "superblock-lost-after-our-format",
        before="cut_short nothing; step; lose_superblock",
        refusal=UNKNOWN,
        may_change=True,
    ),
    Case("damaged-superblock", [ext4, put(1024 + 4, b"\xff" * 4)], refusal="is damaged"),
    Case("damaged-descriptors", [ext4, wrecked_descriptors], refusal="is damaged"),
    Case("damaged-root", [ext4, debugfs("clri <2>")], refusal="is damaged"),
    Case("damaged-journal", [ext4, debugfs("zap_block -f <8> 0")], refusal="is damaged"),
    Case("damaged-and-marked", [ext4, two_faults, marked_with_errors], refusal="is damaged"),
    Case(
        "damaged-after-power-cut",
        [ext4, leave_write_in_journal, wrecked_descriptors],
        refusal="is damaged",
    ),
    Case("damaged-nvme", [ext4, wrecked_descriptors], controller=REMOTE_NVME, refusal="is damaged"),
    Case("larger-than-its-disk", [ext4, debugfs("ssv blocks_count 20000")], refusal="is damaged"),
    Case("ext2", [file_system("ext2")], refusal="holds ext2"),
    Case("xfs", [lambda it: tool("mkfs.xfs", "-q", it)], size=300 * MIB, refusal="holds xfs"),
    Case("luks", [luks], refusal="holds crypto_LUKS"),
    Case("luks-nvme", [luks], controller=REMOTE_NVME, refusal="holds crypto_LUKS"),
    Case(
        "partitioned",
        [put(446, bytes.fromhex("00000000830000000008000000080000")), put(510, b"\x55\xaa")],
        refusal="has a partition table",
    ),
    Case("bad-option", [ext4], options="no-such-option", refusal="mountOptions"),
]
