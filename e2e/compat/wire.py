"""Just enough protobuf and ttrpc to make a shim's calls."""

import socket
import struct
from collections.abc import Iterator


class CallFailed(Exception):
    """The server answered with a status other than OK."""


def field(number: int, value: str | bytes) -> bytes:
    """A length-delimited field."""
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def fields(message: bytes) -> dict[int, bytes]:
    """The last value of each length-delimited field. Integers are skipped."""
    found, rest = {}, iter(message)
    while key := _read_varint(rest):
        size = _read_varint(rest)
        if key & 7 == 2:
            found[key >> 3] = bytes(next(rest) for _ in range(size))
    return found


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: Iterator[int]) -> int:
    byte = next(data, 0)
    return byte if byte < 128 else byte & 127 | _read_varint(data) << 7


class Connection:
    """One call at a time on a unix socket."""

    HEADER = struct.Struct(">IIBB")

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(120)
        self.socket.connect(path)
        self.replies = self.socket.makefile("rb")
        self.stream = -1

    def call(self, method: str, payload: bytes = b"") -> bytes:
        service, name = method.split("/")
        request = field(1, service) + field(2, name) + field(3, payload)
        self.stream += 2
        self.socket.sendall(self.HEADER.pack(len(request), self.stream, 1, 0) + request)
        size, *_ = self.HEADER.unpack(self.replies.read(self.HEADER.size))
        response = fields(self.replies.read(size))
        if status := response.get(1):
            raise CallFailed(f"{method}: {fields(status).get(2, status).decode()}")
        return response.get(2, b"")
