"""Installing and upgrading our chart, pointed at the simulator."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from .control_plane import ControlPlane
from .support import DEPLOY, ROOT, TIMEOUT, Json, run

SYSTEM = "peerpod-azure"
IMAGE = "registry.test/peerpod-azure"
CAPACITY = "kata.peerpods.io/vm"
CONDITION = "PeerPodsReady"
CREDENTIALS = {
    "clientId": "AZURE_CLIENT_ID",
    "tenantId": "AZURE_TENANT_ID",
    "clientSecret": "AZURE_CLIENT_SECRET",
}


def settings() -> dict[str, str]:
    """What points a daemon at the simulator, less its credentials and under upstream's names."""
    names = [name for name in os.environ if name.startswith("AZURE_")]
    names += ["SSL_CERT_FILE", "TIME_SCALE"]
    found = {name: os.environ[name] for name in names if name not in CREDENTIALS.values()}
    return found | {"SWEEP_INTERVAL": "1s", "SWEEP_GRACE": "10m"}


def released() -> Path:
    """The directory with the last release's `peerpod-azure` and `chart`."""
    directory = ROOT / "target/released"
    assert (directory / "commit").exists(), "the last release is not built: run .ci/released"
    return directory


def helm_upgrade(
    *changes: str, chart: Path = DEPLOY / "chart", flags: Sequence[str] = (), **more: Json
) -> None:
    """Installs the chart with the usual values, `more`, and then `changes` in the form of `--set`."""
    chart_settings = settings()
    chart_settings["SUBNET_ID"] = chart_settings.pop("AZURE_SUBNET_ID")
    credentials = {key: os.environ[name] for key, name in CREDENTIALS.items()}
    authority = os.path.dirname(os.environ["SSL_CERT_FILE"])
    values = {
        "image": {"repository": IMAGE},
        "daemon": {
            "extraVolumes": [{"name": "simulator", "hostPath": {"path": authority}}],
            "extraVolumeMounts": [{"name": "simulator", "mountPath": authority}],
        },
        "settings": chart_settings,
        "credentials": {"mode": "clientSecret", **credentials},
    }
    run(
        *("helm", "upgrade", "--install", "peerpod-azure", chart, "--values=-"),
        *("--namespace", SYSTEM, "--create-namespace", f"--timeout={TIMEOUT}s", *flags),
        *(f"--set={change}" for change in changes),
        stdin=json.dumps(values | more),
    )


def helm_uninstall() -> None:
    run("helm", "uninstall", "peerpod-azure", "--namespace", SYSTEM, f"--timeout={TIMEOUT}s")


def await_rollout(daemon_set: str = "peerpod-azure", namespace: str = SYSTEM) -> None:
    status = ["kubectl", "rollout", "status", f"--timeout={TIMEOUT}s", "--namespace", namespace]
    run(*status, f"daemonset/{daemon_set}")


def roll_out(*changes: str, **more: Json) -> None:
    helm_upgrade(*changes, **more)
    await_rollout()


def relay_pods(api: ControlPlane) -> dict[str, Json]:
    """By name, with those that are terminating."""
    selector = "labelSelector=app.kubernetes.io/component=relay"
    pods = api.get(f"/api/v1/namespaces/{SYSTEM}/pods?{selector}")["items"]
    return {pod["metadata"]["name"]: pod for pod in pods}


def report(api: ControlPlane, node: str) -> Json:
    """What a node's daemon last wrote to its Lease."""
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases"
    lease = api.get(f"{leases}/peerpod-azure.node.{node}")
    return json.loads(lease["metadata"]["annotations"]["peerpod-azure/status"])
