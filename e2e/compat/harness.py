"""What a script uses on the simulated node: the control API, processes, waiting and checks."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

HERE = Path(__file__).resolve().parent
SOCKET = "/run/peerpod/hypervisor.sock"
RELAY_SOCKET = "/run/peerpod/relay.sock"
LOGS = Path("/run/logs")
PATIENCE = 120
STAGE = "COMPAT_STAGE"


def show_logs() -> None:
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
