"""One cluster with the chart installed, shared by all the tests and left by each as it was found."""

import functools
import json
import os
import unittest

from control_plane import ControlPlane
from kubelet import Container, Node, prepare_host
from shim import Sandbox
from support import DEPLOY, PATIENCE, Json, run, simulator, until

SYSTEM = "peerpod-azure"
LINUX = {"kubernetes.io/os": "linux"}
CAPACITY = "kata.peerpods.io/vm"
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


def helm_upgrade(*changes: str) -> None:
    """Installs the chart with the usual values, and then `changes` in the form of `--set`."""
    chart_settings = settings()
    chart_settings["SUBNET_ID"] = chart_settings.pop("AZURE_SUBNET_ID")
    credentials = {key: os.environ[name] for key, name in CREDENTIALS.items()}
    values = {
        "image": {"repository": "peerpod-azure"},
        "settings": chart_settings,
        "credentials": {"mode": "clientSecret", **credentials},
    }
    run(
        *("helm", "upgrade", "--install", "peerpod-azure", DEPLOY / "chart", "--values=-"),
        *("--namespace", SYSTEM, "--create-namespace"),
        *(f"--set={change}" for change in changes),
        stdin=json.dumps(values),
    )


def await_rollout(daemon_set: str = "peerpod-azure", namespace: str = SYSTEM) -> None:
    status = ["kubectl", "rollout", "status", f"--timeout={PATIENCE}s", "--namespace", namespace]
    run(*status, f"daemonset/{daemon_set}")


def roll_out(*changes: str) -> None:
    helm_upgrade(*changes)
    await_rollout()


def serving(node: Node) -> Container:
    """Waits until the node has one daemon, and that one holds the socket."""

    def found() -> Container | None:
        daemons = node.running("daemon")
        alone = len(daemons) == 1 and not daemons[0].stopping
        return daemons[0] if alone and "serving on" in daemons[0].log() else None

    return until(f"one daemon serves {node.name}", found)


def vms() -> dict[str, Json]:
    return {vm["name"]: vm for vm in simulator("/inventory")["vms"]}


@functools.cache
def cluster() -> tuple[ControlPlane, Node]:
    prepare_host()
    api = ControlPlane()
    node = Node(api, "node-1", LINUX)
    helm_upgrade()
    return api, node


class Case(unittest.TestCase):
    """Each test has a namespace of its own, and must leave nothing in Azure."""

    def setUp(self) -> None:
        self.api, self.node = cluster()
        self.daemon = serving(self.node)
        self.first_request = len(simulator("/requests?since=0"))
        self.namespace = f"test-{os.urandom(4).hex()}"
        self.scope = f"/api/v1/namespaces/{self.namespace}"
        self.api.create("/api/v1/namespaces", self.namespace)
        account = f"{self.scope}/serviceaccounts/default"
        until("the namespace has its service account", lambda: self.api.get(account))

    def tearDown(self) -> None:
        self.assertEqual(simulator("/violations"), [])

    def pod(self, name: str, node: Node | None = None, **spec: Json) -> Sandbox:
        """A Pod object, and a sandbox for it that is yet to be started."""
        node = node or self.node
        containers = [{"name": "app", "image": "registry.test/app"}]
        spec = {"nodeName": node.name, "containers": containers, **spec}
        self.api.create(f"{self.scope}/pods", name, spec=spec)
        sandbox = Sandbox(node, self.namespace, name)
        self.addCleanup(sandbox.hang_up)
        return sandbox

    def finish(self, *sandboxes: Sandbox) -> None:
        for sandbox in sandboxes:
            sandbox.stop()
        kinds = ["vms", "nics", "disks", "public_ips"]
        until("Azure is empty", lambda: not any(map(simulator("/inventory").get, kinds)))

    def requests(self, operation: str) -> list[Json]:
        """What Azure has been asked during this test."""
        log = simulator(f"/requests?since={self.first_request}")
        return [request for request in log if request["operation"] == operation]

    def capacity(self, node: Node) -> Json:
        return self.api.get(node.url)["status"]["capacity"].get(CAPACITY)

    def peer_pod(self, sandbox: Sandbox) -> Json:
        group = "/apis/confidentialcontainers.org/v1alpha1"
        return self.api.get(f"{group}/namespaces/{self.namespace}/peerpods/{sandbox.vm}")

    def await_release(self, sandbox: Sandbox) -> None:
        def released() -> bool:
            peer_pod = self.peer_pod(sandbox)
            return not (peer_pod and peer_pod["metadata"].get("finalizers"))

        until("the PeerPod is released", released)

    def events(self, reason: str) -> list[str]:
        found = self.api.get(f"{self.scope}/events?fieldSelector=reason={reason}")["items"]
        return [event["message"] for event in found]

    def await_event(self, reason: str) -> str:
        return until(f"there is a {reason} event", lambda: self.events(reason))[0]
