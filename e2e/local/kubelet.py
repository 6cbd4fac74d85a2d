"""Enough of a kubelet to register a node and run the chart's pods on it."""

import threading
import traceback
from http.client import HTTPException
from pathlib import Path

from common.chart import CAPACITY
from common.control_plane import HOST, ControlPlane
from common.support import Json, logs, run
from container import Container, on_host
from log_server import LogServer


class Node:
    def __init__(self, api: ControlPlane, name: str, labels: dict[str, str], **env: str) -> None:
        """`env` overrides the environment of each container on this node."""
        self.api, self.name, self.env = api, name, env
        self.url = f"/api/v1/nodes/{name}"
        # By the pod's UID.
        self.containers: dict[str, Container] = {}
        # Whether to keep probing ready pods, refresh Secret volumes and mirror the capacity, as
        # kubelet does. It takes processor time that most tests can do without.
        self.watchful = False

        self._logs = LogServer(self._log_of)
        status = {
            "capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"},
            "addresses": [{"type": "InternalIP", "address": HOST}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}},
        }
        api.create("/api/v1/nodes", name, metadata={"labels": labels}, status=status)
        self._off = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def path(self, on_node: str) -> Path:
        return on_host(self.name, on_node)

    def _log_of(self, pod: str) -> str:
        return [it for it in list(self.containers.values()) if it.name == pod][-1].log()

    def running(self, container_name: str) -> list[Container]:
        return [
            container
            for container in list(self.containers.values())
            if container.spec["name"] == container_name and container.process.poll() is None
        ]

    def _pods(self) -> Json:
        return self.api.get(f"/api/v1/pods?fieldSelector=spec.nodeName={self.name}")["items"]

    def _sync(self) -> None:
        for pod in self._pods():
            # A peer pod has no command here: the tests play its shim.
            if "command" not in pod["spec"]["containers"][0]:
                continue
            uid = pod["metadata"]["uid"]
            if uid not in self.containers:
                self.containers[uid] = Container(self.api, pod, self.env)
            if self.watchful:
                self.containers[uid].refresh_secrets()
            self.containers[uid].sync(pod, probe_again=self.watchful)
        if self.watchful:
            self._mirror_capacity()

    def _mirror_capacity(self) -> None:
        """The daemon writes `capacity`, and the scheduler reads `allocatable`."""
        status = self.api.get(self.url)["status"]
        if (room := status["capacity"].get(CAPACITY)) != status["allocatable"].get(CAPACITY):
            self.api.patch(f"{self.url}/status", status={"allocatable": {CAPACITY: room}})

    def _run(self) -> None:
        while not self._off.wait(0.3):
            try:
                self._sync()
            except (OSError, HTTPException):
                # Some tests take the API server away, which may be in the middle of an answer.
                with (logs() / f"{self.name}.log").open("a") as log:
                    traceback.print_exc(file=log)

    def power_off(self) -> None:
        """Nothing on the node gets to tidy up, and Kubernetes is not told."""
        self._off.set()
        self._thread.join()
        self._logs.close()
        for container in self.containers.values():
            container.process.kill()
            container.process.wait()

    def remove(self) -> None:
        """Deletes the node and then its pods, as the cloud's and the pod garbage collectors do."""
        self.power_off()
        if self.api.get(self.url):
            self.api.delete(self.url)
        for pod in self._pods():
            run("kubectl", "delete", "pod", pod["metadata"]["name"], "--force",
                "--ignore-not-found", "--namespace", pod["metadata"]["namespace"])  # fmt: skip
