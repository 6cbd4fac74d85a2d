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

from .support import COMMON, ROOT, logs, simulator, until

STAGE = "E2E_STAGE"
GUEST_PROGRAMS = ["process-user-data", "agent-protocol-forwarder", "kata-agent"]
METADATA_ROUTE = "setup-nat-for-imds.sh"
HUB = "confidential-data-hub"
# The image's default agent policy. An agent that was built with policies aborts without one.
POLICY = "allow-all.rego"
SYSTEM_TOOLS = ["ip", "iptables", "nsenter", "pivot_root", "python3", "unshare"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CGROUPS = Path("/sys/fs/cgroup")


def is_inside() -> bool:
    return STAGE in os.environ


def program(name: str) -> str:
    return f"{os.environ[STAGE]}/bin/{name}"


def etc() -> Path:
    """Files put here cover the host's /etc in every later enclosure."""
    return Path(os.environ[STAGE], "etc")


def enclosed(*command: str) -> list[str]:
    return [str(COMMON / "enclose.sh"), os.environ[STAGE], *command]


def guest() -> str:
    """The shell command that boots the real pod VM programs."""
    return shlex.join(enclosed("/opt/e2e/common/pod-vm.sh"))


def run(
    parser: argparse.ArgumentParser,
    programs: Sequence[str],
    checks: Callable[[], None],
    optional: Sequence[str] = (),
    time_scale: int = 10,
) -> NoReturn:
    """The script's entry point. It runs the script again, under `simulate`, for the checks."""
    optional = [*optional, POLICY]
    if is_inside():
        _add_options(parser, [*programs, *optional])
        simulator("/guests/image", "PUT", {"command": guest()})
        try:
            checks()
        finally:
            save_consoles()
        sys.exit(0)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the stage is removed.
    lacking = [name for name in SYSTEM_TOOLS if not shutil.which(name, path=SYSTEM_PATH)]
    if os.geteuid() != 0:
        lacking.append("root, which the agent needs for cgroups and device nodes")
    paths = find(parser, programs, optional, lacking)
    with _staged(paths) as stage:
        env = {"PATH": f"{stage}/bin:{SYSTEM_PATH}", STAGE: str(stage)}
        # Sweeps may run every second, which Azure's read budgets would not allow.
        options = [f"--time-scale={time_scale}", '--scenario={"buckets": 0}']
        sys.exit(simulate(paths["peerpod-azure"], options, env))


def simulate(binary: str, options: Sequence[str], env: dict[str, str]) -> int:
    """Runs this script again under `simulate`, and keeps the logs if it fails."""
    directory = tempfile.mkdtemp(prefix="peerpod-e2e.")
    command = [binary, "simulate", *options, "--", sys.executable, "-B", "-u", *sys.argv]
    if status := subprocess.call(command, env=env | {"E2E_LOGS": directory}):
        print(f"Every program's log is in {directory}", file=sys.stderr)
    else:
        shutil.rmtree(directory)
    return status


def save_consoles() -> None:
    for vm in simulator("/guests"):
        with suppress(OSError):  # It may have been switched off meanwhile.
            (logs() / f"{vm}.log").write_text(simulator(f"/guests/{vm}")["console"])


def find(
    parser: argparse.ArgumentParser,
    required: Sequence[str],
    optional: Sequence[str],
    lacking: Sequence[str],
) -> dict[str, str]:
    """The programs' paths, by the command line. Exits if one is missing, or anything is `lacking`."""
    _add_options(parser, [*required, *optional])
    required = [*required, "peerpod-azure"]
    given = vars(parser.parse_args())
    search = os.pathsep.join([*given["dirs"], str(ROOT / "target/debug"), *os.get_exec_path()])
    paths = {
        it: shutil.which(given[it] or it, os.R_OK if it == POLICY else os.X_OK, search)
        for it in [*required, *optional]
    }

    missing = [f"{name} (give --{name} PATH)" for name in required if not paths[name]]
    missing += lacking
    if missing:
        parser.exit(2, "".join(f"missing: {what}\n" for what in missing))
    return {name: os.path.realpath(path) for name, path in paths.items() if path}


def _add_options(parser: argparse.ArgumentParser, programs: Sequence[str]) -> None:
    parser.add_argument("dirs", nargs="*", metavar="DIR", help="look here, then in PATH")
    for name in [*programs, "peerpod-azure"]:
        parser.add_argument(f"--{name}", dest=name, metavar="PATH")


@contextmanager
def _staged(paths: dict[str, str]) -> Iterator[Path]:
    """What enclose.sh needs. It is all that a run puts on the host, and it is removed again."""
    with ExitStack() as undo:
        stage = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="peerpod-stage-")))
        for directory in ("bin", "cgroups", "etc", "root"):
            (stage / directory).mkdir()
        for name, path in paths.items():
            (stage / "bin" / name).symlink_to(path)

        for controllers, parent in _cgroup_parents().items():
            cgroup = parent / stage.name
            cgroup.mkdir()
            undo.callback(until, "every process has ended", partial(_remove_cgroup, cgroup))
            if controllers == "unified":
                available = (cgroup / "cgroup.controllers").read_text().split()
                (cgroup / "cgroup.subtree_control").write_text("+" + " +".join(available))
            elif controllers == "cpuset":
                # A cpuset takes no process until it has CPUs and memory.
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / setting).write_text((parent / setting).read_text())
                (cgroup / "cgroup.clone_children").write_text("1")
            (stage / "cgroups" / controllers).symlink_to(cgroup)
        yield stage


def _cgroup_parents() -> dict[str, Path]:
    """For each hierarchy of cgroup v1 our own cgroup, so that its limits hold for the run too."""
    if (CGROUPS / "cgroup.controllers").exists():
        # In v2 a cgroup that holds processes cannot pass controllers on to its children.
        return {"unified": CGROUPS}
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: CGROUPS / controllers.removeprefix("name=") / own.lstrip("/")
        for _, controllers, own in lines
        if controllers
    }


def _remove_cgroup(cgroup: Path) -> bool:
    with suppress(OSError):
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)
    return not cgroup.exists()
