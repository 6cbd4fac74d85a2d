"""Finds the real programs, and runs a script on a simulated node whose VMs boot them."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from harness import HERE, LOGS, STAGE, eventually, show_logs

GUEST_PROGRAMS = ["process-user-data", "agent-protocol-forwarder", "kata-agent"]
SYSTEM_TOOLS = ["ip", "iptables", "nsenter", "pivot_root", "python3", "unshare"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CGROUPS = Path("/sys/fs/cgroup")


def run(
    purpose: str | None,
    programs: Sequence[str],
    checks: Callable[[], None],
    optional: Sequence[str] = (),
) -> NoReturn:
    """The script's entry point. It runs the script again, under `simulate`, for the checks."""
    if STAGE in os.environ:
        LOGS.mkdir()
        try:
            checks()
        except BaseException:
            show_logs()
            raise
        sys.exit(0)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the stage is removed.
    lacking = [name for name in SYSTEM_TOOLS if not shutil.which(name, path=SYSTEM_PATH)]
    if os.geteuid() != 0:
        lacking.append("root, which the agent needs for cgroups and device nodes")
    paths = find(purpose, [*programs, "peerpod-azure"], optional, lacking)
    with _staged(paths) as stage:
        guest = shlex.join([str(HERE / "enclose.sh"), str(stage), "/opt/compat/pod-vm.sh"])
        simulate = [paths["peerpod-azure"], "simulate", "--time-scale", "10", "--guest", guest]
        script = [sys.executable, "-B", "-u", sys.argv[0]]
        env = {"PATH": SYSTEM_PATH, STAGE: str(stage), "COMPAT_GUEST": guest}
        sys.exit(subprocess.call([*simulate, "--", *script], env=env))


def find(
    purpose: str | None, required: Sequence[str], optional: Sequence[str], lacking: Sequence[str]
) -> dict[str, str]:
    """The programs' paths, by the command line. Exits if one is missing, or anything is `lacking`."""
    programs = [*required, *optional]
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("dirs", nargs="*", metavar="DIR", help="look here, then in PATH")
    for name in programs:
        parser.add_argument(f"--{name}", dest=name, metavar="PATH")
    given = vars(parser.parse_args())
    search = os.pathsep.join(
        [*given["dirs"], str(HERE.parents[1] / "target/debug"), *os.get_exec_path()]
    )
    paths = {name: shutil.which(given[name] or name, path=search) for name in programs}

    missing = [f"{name} (give --{name} PATH)" for name in required if not paths[name]]
    missing += lacking
    if missing:
        parser.exit(2, "".join(f"missing: {what}\n" for what in missing))
    return {name: os.path.realpath(path) for name, path in paths.items() if path}


@contextmanager
def _staged(paths: dict[str, str]) -> Iterator[Path]:
    """What enclose.sh needs. It is all that a run puts on the host, and it is removed again."""
    with ExitStack() as undo:
        stage = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="peerpod-compat-")))
        for directory in ("bin", "root"):
            (stage / directory).mkdir()
        for name, path in paths.items():
            (stage / "bin" / name).symlink_to(path)

        # The agent sets a limit on processes for every container, and no other.
        unified = (CGROUPS / "cgroup.controllers").exists()
        cgroup = (CGROUPS if unified else CGROUPS / "pids") / stage.name
        cgroup.mkdir()
        undo.callback(eventually, "every process has ended", partial(_remove_cgroup, cgroup))
        if unified:
            (cgroup / "cgroup.subtree_control").write_text("+memory +pids")
        (stage / "cgroup").symlink_to(cgroup)
        yield stage


def _remove_cgroup(cgroup: Path) -> bool:
    with suppress(OSError):
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)
    return not cgroup.exists()
