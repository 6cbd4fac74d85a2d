"""One cluster with the chart installed, shared by all the tests and left by each as it was found."""

import functools

from common.case import ClusterCase
from common.chart import CAPACITY, CONDITION, SYSTEM, helm_uninstall, helm_upgrade
from common.control_plane import ControlPlane
from common.support import Json, azure_resources, until
from container import Container, prepare_host
from kubelet import Node
from shim import Sandbox

LINUX = {"kubernetes.io/os": "linux"}
HOSTNAME = "kubernetes.io/hostname"


def serving(node: Node) -> Container:
    """Waits until the node has one daemon, and that one holds the socket."""

    def found() -> Container | None:
        daemons = node.running("daemon")
        alone = len(daemons) == 1 and not daemons[0].stopping
        return daemons[0] if alone and "serving on" in daemons[0].log() else None

    return until(f"one daemon serves {node.name}", found)


@functools.cache
def cluster() -> tuple[ControlPlane, Node]:
    prepare_host()
    api = ControlPlane()
    node = Node(api, "node-1", LINUX)
    helm_upgrade()
    return api, node


class Case(ClusterCase):
    """Each test has a namespace of its own, and must leave nothing in Azure."""

    def setUp(self) -> None:
        self.api, self.node = cluster()
        until("older relays have left", lambda: len(self.node.running("relay")) == 1)
        self.daemon = serving(self.node)
        super().setUp()

    def add_node(self, name: str, **env: str) -> Node:
        node = Node(self.api, name, LINUX | {HOSTNAME: name}, **env)
        self.addCleanup(self.remove_node, node)
        serving(node)
        return node

    def remove_node(self, node: Node) -> None:
        """A report that still counts VMs outlives its node until a sweep has seen them gone."""
        node.remove()
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases"
        report = f"{leases}/peerpod-azure.node.{node.name}"
        until(f"the report of {node.name} is gone", lambda: not self.api.get(report))

    def uninstall(self) -> None:
        helm_uninstall()
        pods = f"/api/v1/namespaces/{SYSTEM}/pods"
        until("its pods are gone", lambda: not self.api.get(pods)["items"])

    def watch(self, *nodes: Node) -> None:
        for node in nodes:
            node.watchful = True
            self.addCleanup(setattr, node, "watchful", False)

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
        until("Azure is empty", lambda: not azure_resources())

    def capacity(self, node: Node) -> Json:
        return self.api.get(node.url)["status"]["capacity"].get(CAPACITY)

    def allocatable(self, node: Node) -> Json:
        return self.api.get(node.url)["status"]["allocatable"].get(CAPACITY)

    def condition(self, node: Node) -> Json:
        conditions = self.api.get(node.url)["status"].get("conditions", [])
        return next((it for it in conditions if it["type"] == CONDITION), {})

    def peer_pod(self, sandbox: Sandbox) -> Json:
        group = "/apis/confidentialcontainers.org/v1alpha1"
        return self.api.get(f"{group}/namespaces/{self.namespace}/peerpods/{sandbox.vm}")

    def await_release(self, sandbox: Sandbox) -> None:
        def released() -> bool:
            peer_pod = self.peer_pod(sandbox)
            return not (peer_pod and peer_pod["metadata"].get("finalizers"))

        until("the PeerPod is released", released)
