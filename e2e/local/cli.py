"""The binary as an operator runs it on a laptop: with a kubeconfig, and none of the node's settings."""

import json
import os
import subprocess

from common.chart import CREDENTIALS
from common.support import TIMEOUT, Json
from container import BIN

LOGIN = {name: os.environ[name] for name in [*CREDENTIALS.values(), "SSL_CERT_FILE"]}


def peerpod(*arguments: str, **env: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BIN / "peerpod-azure", *arguments],
        env={"KUBECONFIG": os.environ["KUBECONFIG"], **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )


def succeed(*arguments: str, **env: str) -> str:
    done = peerpod(*arguments, **env)
    assert done.returncode == 0, done
    return done.stdout


def status() -> Json:
    """Its JSON, with `nodes` by name. The exit status must agree with it."""
    done = peerpod("status", "--output=json")
    assert done.stdout, done
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["healthy"] else 1), done
    return report | {"nodes": {node["name"]: node for node in report["nodes"]}}
