"""What the scripts share: running the daemon by hand, and checks that print what passed."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from common.stage import program
from common.support import Json, azure_resources, logs, simulator, spawn, until, vms

SOCKET = "/run/peerpod/hypervisor.sock"
RELAY_SOCKET = "/run/peerpod/relay.sock"


def check(what: str, found: object, expected: object = True) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r}, found {found!r}")
    print(f"ok  {what}")


def only_vm() -> Json:
    (vm,) = vms().values()
    return vm


def contents(pod: str) -> Json:
    netns = simulator(f"/pods/{pod}")
    return (netns["links"], netns["ingress_qdiscs"])


def check_nothing_left(pod: str, before: Json = (["lo", "eth0"], 0)) -> None:
    def left() -> list[object]:
        return [*azure_resources(), *Path("/run/peerpod/pods").glob("[!.]*")]

    until("the VM and its record are gone", lambda: not left())
    check("nothing is left in Azure or on the node", contents(pod), before)


class Process:
    """A program in the background, with a log of its own."""

    numbers = itertools.count()

    def __init__(self, name: str, command: Sequence[str], **settings: str) -> None:
        name = f"{name}-{next(self.numbers)}"
        self.log = logs() / f"{name}.log"
        self.child = spawn(name, *command, env=os.environ | settings)

    def wait_for(self, text: str) -> None:
        def logged() -> bool:
            if self.child.poll() is not None:
                raise ChildProcessError(f"{self.log.name} exited with {self.child.returncode}")
            return text in self.log.read_text()

        until(f"{self.log.name} logs {text!r}", logged)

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
    until("the relay listens", Path(RELAY_SOCKET).is_socket)
    return process
