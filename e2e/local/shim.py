"""A pod as Kata's shim would drive it."""

from common.support import fetch, simulator
from common.wire import Connection, Hypervisor, field, fields
from kubelet import Node


class Sandbox:
    """A pod's network namespace and the shim's side of its VM."""

    def __init__(self, node: Node, namespace: str, name: str) -> None:
        self.node, self.namespace, self.name = node, namespace, name
        self.hypervisor = Hypervisor(node.path("/run/peerpod/hypervisor.sock"))
        self.vm = f"podvm-{name}-{self.hypervisor.id[:8]}"
        self.network = simulator("/pods", "POST", {})
        self.agent: Connection | None = None
        self.lines = 0

    def start(self, **settings: str) -> None:
        """`settings` are the pod's annotations for the hypervisor, such as `machine_type`."""
        annotations = {f"io.katacontainers.config.hypervisor.{k}": v for k, v in settings.items()}
        netns = self.network["netns"]
        agent_socket = self.hypervisor.start(self.namespace, self.name, netns, annotations)
        self.agent = Connection(self.node.path(agent_socket))
        self.agent.send("grpc.AgentService/WaitProcess", field(1, "app"))

    def create_pause(self) -> None:
        """The call around which the guest is set up."""
        assert self.agent
        self.agent.call("grpc.AgentService/CreateContainer", field(1, self.hypervisor.id))

    def check(self) -> None:
        """The agent answers on the first connection, output has no gap, and the tunnel carries."""
        assert self.agent
        self.agent.call("grpc.Health/Check")
        self.lines += 1
        line = fields(self.agent.call("grpc.AgentService/ReadStdout", field(1, "app")))[1].decode()
        assert line == f"{self.lines}\n", f"line {self.lines} reads {line!r}"
        page = fetch(f"http://{self.network['ip']}/")
        assert self.vm in page, page

    def hang_up(self) -> None:
        if self.agent:
            self.agent.close()

    def stop(self) -> None:
        self.hypervisor.stop()
        self.hang_up()
