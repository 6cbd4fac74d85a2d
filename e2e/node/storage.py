"""The chart's volumes in the cluster, with Kubernetes' own provisioner and resizer."""

import base64
import json
import os
import shutil
import threading
from contextlib import suppress
from functools import cache
from http.client import HTTPException

from common import chart, images, stage
from common.support import Json, fetch, run, simulator, until

import cluster

DRIVER = "disk.csi.peerpod-azure"
CONTROLLER = "peerpod-azure-volumes"
CLASS = "peerpod-disk"
DISK_GROUP = "peerpod-disks"
ETCD_PORT = 2379


@cache
def image_of(program: str) -> str:
    with images.busybox_root() as root:
        shutil.copy(stage.program(program), root / "bin")
        cluster.registry.push(f"{program}:latest", images.Image(root, Entrypoint=[program]))
    return f"registry.test/{program}:latest"


def enable() -> None:
    login = {name: os.environ[name] for name in chart.CREDENTIALS.values()}
    secrets = f"/api/v1/namespaces/{chart.SYSTEM}/secrets"
    cluster.api.create(secrets, "controller", stringData=login)
    authority = os.path.dirname(os.environ["SSL_CERT_FILE"])
    controller = {
        "provisionerImage": image_of("csi-provisioner"),
        "resizerImage": image_of("csi-resizer"),
        "extraVolumes[0].name": "simulator",
        "extraVolumes[0].hostPath.path": authority,
        "extraVolumeMounts[0].name": "simulator",
        "extraVolumeMounts[0].mountPath": authority,
    }
    cluster.usual_changes = [
        *("volumes.enabled=true", "volumes.secretName=controller"),
        f"settings.AZURE_DISK_RESOURCE_GROUP={DISK_GROUP}",
        *(f"volumes.controller.{name}={value}" for name, value in controller.items()),
    ]
    cluster.roll_out()
    _move_controller_to_the_host()
    until("kubelet knows the driver", lambda: DRIVER in run("kubectl", "get", "csinodes", "-oyaml"))


def _move_controller_to_the_host() -> None:
    """The simulated Azure is on the node's loopback address. Later upgrades leave this in place."""
    path = f"/apis/apps/v1/namespaces/{chart.SYSTEM}/deployments/{CONTROLLER}"
    cluster.api.patch(path, spec={"template": {"spec": {"hostNetwork": True}}})
    run("kubectl", "rollout", "status", f"--namespace={chart.SYSTEM}", f"deployment/{CONTROLLER}")


def disable() -> None:
    cluster.usual_changes = []
    cluster.roll_out()
    run("kubectl", "delete", "secret", "controller", f"--namespace={chart.SYSTEM}")


def claim_spec(storage_class: str = CLASS, **fields: Json) -> Json:
    return {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": "1Gi"}},
        **fields,
    }


def disks() -> dict[str, Json]:
    """Those that the driver has made, by name."""
    return {it["name"]: it for it in simulator("/inventory")["data_disks"] if it["tags"]}


class Writer:
    """Writes to one pod's etcd without a pause, and remembers what that has acknowledged."""

    def __init__(self, pod_path: str) -> None:
        self.pod_path = pod_path
        self.acknowledged: set[str] = set()
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._write)
        self.thread.start()

    def stop(self) -> None:
        self.stopping.set()
        self.thread.join()

    def lost(self) -> set[str]:
        """Waits until the database takes writes, and asks it for all that it has ever taken."""
        earlier = set(self.acknowledged)
        until("the database takes writes", lambda: len(self.acknowledged) > len(earlier) + 5)
        stored = self._call("range", key="AA==", range_end="AA==", keys_only=True)["kvs"]
        return earlier - {it["key"] for it in stored}

    def _call(self, method: str, **request: Json) -> Json:
        address = cluster.api.get(self.pod_path)["status"]["podIP"]
        url = f"http://{address}:{ETCD_PORT}/v3/kv/{method}"
        return json.loads(fetch(url, "POST", request, timeout=3))

    def _write(self) -> None:
        while not self.stopping.wait(0.05):
            key = base64.b64encode(os.urandom(12)).decode()
            # The pod may be gone, or have no address or no database yet.
            with suppress(OSError, HTTPException, KeyError, TypeError):
                self._call("put", key=key, value=key)
                self.acknowledged.add(key)
