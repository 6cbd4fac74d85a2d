"""Waiting, running programs and speaking JSON."""

import json
import os
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Json = Any

HERE = Path(__file__).parent
DEPLOY = HERE.parent.parent / "deploy"
LOGS = Path(os.environ["E2E_LOGS"])
PATIENCE = 120


def until(what: str, condition: Callable[[], T | None]) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.2)
    return value


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise AssertionError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def spawn(
    name: str, *command: str | Path, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Starts a program, which ends with the simulator's PID namespace at the latest."""
    with (LOGS / f"{name}.log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd="/")


def fetch(
    url: str,
    method: str = "GET",
    body: Json = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> str:
    request = urllib.request.Request(
        url,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json", **(headers or {})},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=30, context=tls) as response:
        return str(response.read().decode())


def simulator(path: str, method: str = "GET", body: Json = None) -> Json:
    """Calls the simulator's control API."""
    answer = fetch(os.environ["SIM_CONTROL"] + path, method, body)
    return json.loads(answer) if answer else None
