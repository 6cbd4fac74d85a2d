"""Calls the daemon as Kata's Go shim does: ttrpc, with a new connection for each VM call."""

import secrets
import socket
import struct
from pathlib import Path

from kubelet import Node
from support import PATIENCE, fetch, simulator

HEADER = struct.Struct(">IIBB")
REQUEST = 1
AGENT = "grpc.AgentService"


class Refused(Exception):
    """A call's status was not OK."""


def encode(*fields: tuple[int, str | bytes]) -> bytes:
    """A protobuf message of length-delimited fields."""
    message = bytearray()
    for number, value in fields:
        data = value.encode() if isinstance(value, str) else value
        message.append(number << 3 | 2)
        length = len(data)
        while length > 0x7F:
            message.append(length & 0x7F | 0x80)
            length >>= 7
        message += bytes([length]) + data
    return bytes(message)


def decode(message: bytes) -> dict[int, bytes]:
    """The length-delimited fields of a message that otherwise has only varints."""
    data = iter(message)

    def varint() -> int:
        byte = next(data)
        return byte if byte < 0x80 else byte & 0x7F | varint() << 7

    fields = {}
    for key in data:
        value = varint()
        if key & 7 == 2:
            fields[key >> 3] = bytes(next(data) for _ in range(value))
    return fields


class Connection:
    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.reader = self.socket.makefile("rb")
        self.stream = -1

    def send(self, service: str, method: str, payload: bytes) -> None:
        body = encode((1, service), (2, method), (3, payload))
        self.stream += 2
        self.socket.sendall(HEADER.pack(len(body), self.stream, REQUEST, 0) + body)

    def call(self, service: str, method: str, payload: bytes = b"") -> dict[int, bytes]:
        """Fails if any other call is answered first, so one that was only sent must stay pending."""
        self.send(service, method, payload)
        if not (header := self.reader.read(HEADER.size)):
            raise AssertionError(f"the connection closed during {method}")
        length, stream, _, _ = HEADER.unpack(header)
        response = decode(self.reader.read(length))
        if stream != self.stream:
            raise AssertionError(f"a pending call ended with {response}")
        if message := decode(response.get(1, b"")).get(2):
            raise Refused(message.decode())
        return decode(response.get(2, b""))

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


class Sandbox:
    """A pod's network namespace and the shim's side of its VM."""

    def __init__(self, node: Node, namespace: str, name: str) -> None:
        self.node, self.namespace, self.name = node, namespace, name
        self.id = secrets.token_hex(32)
        self.vm = f"podvm-{name}-{self.id[:8]}"
        self.network = simulator("/pods", "POST", {})
        self.agent: Connection | None = None
        self.lines = 0

    def _call(self, method: str, *fields: tuple[int, str | bytes]) -> dict[int, bytes]:
        connection = Connection(self.node.path("/run/peerpod/hypervisor.sock"))
        try:
            return connection.call("hypervisor.Hypervisor", method, encode((1, self.id), *fields))
        finally:
            connection.close()

    def start(self) -> None:
        created = self._call(
            "CreateVM",
            (2, encode((1, "io.kubernetes.cri.sandbox-name"), (2, self.name))),
            (2, encode((1, "io.kubernetes.cri.sandbox-namespace"), (2, self.namespace))),
            (3, self.network["netns"]),
        )
        self._call("StartVM")
        self.agent = Connection(self.node.path(created[1].decode()))
        self.agent.send(AGENT, "WaitProcess", encode((1, "app")))

    def check(self) -> None:
        """The agent answers on the first connection, output has no gap, and the tunnel carries."""
        assert self.agent
        self.agent.call("grpc.Health", "Check")
        self.lines += 1
        line = self.agent.call(AGENT, "ReadStdout", encode((1, "app")))[1].decode()
        assert line == f"{self.lines}\n", f"line {self.lines} reads {line!r}"
        page = fetch(f"http://{self.network['ip']}/")
        assert self.vm in page, page

    def hang_up(self) -> None:
        if self.agent:
            self.agent.close()

    def stop(self) -> None:
        self._call("StopVM")
        self.hang_up()
