"""Runs a script on a simulated node whose VMs boot the real pod VM programs."""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

HERE = Path(__file__).resolve().parent
GUEST_PROGRAMS = ["process-user-data", "agent-protocol-forwarder", "kata-agent"]
SYSTEM_TOOLS = ["ip", "iptables", "nsenter", "pivot_root", "python3", "unshare"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
SOCKET = "/run/peerpod/hypervisor.sock"
RELAY_SOCKET = "/run/peerpod/relay.sock"
CGROUPS = Path("/sys/fs/cgroup")
LOGS = Path("/run/logs")
PATIENCE = 120
STAGE = "COMPAT_STAGE"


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
            _show_logs()
            raise
        sys.exit(0)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the stage is removed.
    paths = _find(purpose, [*programs, "peerpod-azure"], optional)
    with _staged(paths) as stage:
        guest = shlex.join([str(HERE / "enclose.sh"), str(stage), "/opt/compat/pod-vm.sh"])
        simulate = [paths["peerpod-azure"], "simulate", "--time-scale", "10", "--guest", guest]
        script = [sys.executable, "-B", "-u", sys.argv[0]]
        env = {"PATH": SYSTEM_PATH, STAGE: str(stage), "COMPAT_GUEST": guest}
        sys.exit(subprocess.call([*simulate, "--", *script], env=env))


def _find(purpose: str | None, required: Sequence[str], optional: Sequence[str]) -> dict[str, str]:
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
    missing += [name for name in SYSTEM_TOOLS if not shutil.which(name, path=SYSTEM_PATH)]
    if os.geteuid() != 0:
        missing.append("root, which the agent needs for cgroups and device nodes")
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


def _show_logs() -> None:
    logs = {log.stem: log.read_text(errors="replace") for log in sorted(LOGS.iterdir())}
    logs |= {vm: console(vm) for vm in control("GET", "/guests")}
    for name, text in logs.items():
        print(f"--- {name}", *text.splitlines()[-60:], sep="\n", file=sys.stderr)


def program(name: str) -> str:
    return f"{os.environ[STAGE]}/bin/{name}"


def enclosed(*command: str) -> list[str]:
    return [str(HERE / "enclose.sh"), os.environ[STAGE], *command]


def check(what: str, found: object, expected: object = True) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r}, found {found!r}")
    print(f"ok  {what}")


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Waits until `probe` gives something. A refused connection counts as not yet."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except ConnectionError:
            pass
        time.sleep(0.05)
    raise TimeoutError(f"gave up waiting until {what}")


def control(method: str, path: str, body: object = None) -> Any:
    """Calls the simulator's control API."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(os.environ["SIM_CONTROL"] + path, data, headers, method=method)
    with urllib.request.urlopen(request) as response:
        return json.loads(response.read() or "null")


def console(vm: str) -> str:
    return str(control("GET", f"/guests/{vm}")["console"])


def only_vm() -> Any:
    (vm,) = control("GET", "/inventory")["vms"]
    return vm


def check_nothing_left(pod: str) -> None:
    def left() -> list[object]:
        inventory = control("GET", "/inventory")
        resources = [it for kind in ("vms", "nics", "disks") for it in inventory[kind]]
        return [*resources, *Path("/run/peerpod/pods").glob("[!.]*")]

    eventually("the VM and its record are gone", lambda: not left())
    netns = control("GET", f"/pods/{pod}")
    found = (netns["links"], netns["ingress_qdiscs"])
    check("nothing is left in Azure or on the node", found, (["lo", "eth0"], 0))


class Process:
    """A program in the background. The simulator ends it with the run, if nobody does sooner."""

    def __init__(self, name: str, command: Sequence[str], **settings: str) -> None:
        handle, path = tempfile.mkstemp(prefix=f"{name}-", dir=LOGS)
        self.log = Path(path)
        env = os.environ | settings
        self.child = subprocess.Popen(command, env=env, stdout=handle, stderr=handle)
        os.close(handle)

    def wait_for(self, text: str) -> None:
        def logged() -> bool:
            if self.child.poll() is not None:
                raise ChildProcessError(f"{self.log.name} exited with {self.child.returncode}")
            return text in self.log.read_text()

        eventually(f"{self.log.name} logs {text!r}", logged)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def terminate(self) -> None:
        self.child.terminate()
        self.child.wait()


def serve(*flags: str, **settings: str) -> Process:
    daemon = Process("serve", [program("peerpod-azure"), "serve", *flags], **settings)
    daemon.wait_for("serving")
    return daemon


def relay() -> Process:
    process = Process("relay", [program("peerpod-azure"), "relay"], RELAY_SOCKET=RELAY_SOCKET)
    eventually("the relay listens", Path(RELAY_SOCKET).is_socket)
    return process
