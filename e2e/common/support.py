"""Waiting, running programs and speaking JSON."""

import json
import os
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Json = Any

COMMON = Path(__file__).resolve().parent
ROOT = COMMON.parents[1]
DEPLOY = ROOT / "deploy"
TIMEOUT = 120


def logs() -> Path:
    """Where every program's log goes. It is kept if the run fails."""
    return Path(os.environ["E2E_LOGS"])


def until(what: str, condition: Callable[[], T | None], timeout: float = TIMEOUT) -> T:
    """Returns the first true value of `condition`. A refused connection counts as not yet."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < timeout:
        with suppress(ConnectionError):
            if value := condition():
                return value
        time.sleep(min(0.05 + waited / 10, 0.5))
    raise AssertionError(f"gave up waiting until {what}")


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise AssertionError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def spawn(
    name: str, *command: str | Path, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Starts a program, which ends with the simulator's PID namespace at the latest."""
    with (logs() / f"{name}.log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd="/")


def fetch(
    url: str,
    method: str = "GET",
    body: Json = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
    timeout: float = 30,
) -> str:
    request = urllib.request.Request(
        url,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json", **(headers or {})},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=timeout, context=tls) as response:
        return str(response.read().decode())


def simulator(path: str, method: str = "GET", body: Json = None) -> Json:
    """Calls the simulator's control API."""
    answer = fetch(os.environ["SIM_CONTROL"] + path, method, body)
    return json.loads(answer) if answer else None


def vms() -> dict[str, Json]:
    return {vm["name"]: vm for vm in simulator("/inventory")["vms"]}


def azure_resources() -> list[str]:
    """The names of all that costs money."""
    inventory = simulator("/inventory")
    parts = [name for kind in ["nics", "disks", "public_ips"] for name in inventory[kind]]
    return [*(vm["name"] for vm in inventory["vms"]), *parts]
