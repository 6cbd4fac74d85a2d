"""A sandbox on the real guest programs, driven as a shim would drive it."""

import json
import socket
import subprocess
from collections.abc import Mapping

import harness
from common import workload
from common.support import Json, simulator, until
from common.wire import Connection, Hypervisor
from harness import check

AWKWARD = [
    "ip route add default via 10.244.0.1 metric 50",
    "ip route add 192.0.2.0/24 via 169.254.7.7 dev eth0 onlink",
    "ip link add net1 up type veth peer name net2",
    "ip address add 198.51.100.2/24 dev net1",
]
SHAPES = [("bridge", []), ("point_to_point", []), ("neighbour", []), ("bridge", AWKWARD)]
SHAPE_SETTINGS = {
    "POD_SUBNET_CIDRS": "10.244.0.0/16,10.96.0.0/12",
    "ALLOW_DIFFERENCES": "SecondNetwork",
}


def make_network(shape: str = "bridge", *prepare: str) -> Json:
    made = simulator("/pods", "POST", {"shape": shape, "mtu": 1500})
    for command in prepare:
        subprocess.run(["ip", "netns", "exec", made["name"], *command.split()], check=True)
    return made


class Pod:
    def __init__(self, network: Json = None, annotations: Mapping[str, str] | None = None) -> None:
        network = network or make_network()
        self.hypervisor = Hypervisor(harness.SOCKET)
        self.name: str = network["name"]
        self.ip: str = network["ip"]
        self.before = harness.contents(self.name)
        self.agent = Connection(
            self.hypervisor.start("default", self.name, network["netns"], annotations)
        )

    def connect(self, port: int) -> socket.socket:
        address = (self.ip, port)
        return until("the workload listens", lambda: socket.create_connection(address, 60))

    def network(self) -> Json:
        with self.connect(workload.DESCRIBE_PORT) as peer:
            return json.load(peer.makefile())

    def check_agent(self, what: str) -> None:
        check(what, self.agent.call("grpc.Health/Check"), b"\x08\x01")

    def stop(self) -> None:
        self.hypervisor.stop()
        harness.check_nothing_left(self.name, self.before)
