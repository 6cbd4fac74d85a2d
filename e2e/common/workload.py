"""What answers on the pod's address, inside the VM."""

import json
import socket
import subprocess
import sys
import threading
from collections.abc import Callable

ECHO_PORT = 7
CALL_BACK_PORT = 8
DESCRIBE_PORT = 9


def echo(peer: socket.socket) -> None:
    with peer:
        while data := peer.recv(1 << 16):
            peer.sendall(data)


def call_back(peer: socket.socket) -> None:
    """Connects to the address that the peer names, and echoes there."""
    with peer:
        host, port = peer.makefile().readline().split()
    echo(socket.create_connection((host, int(port))))


def describe(peer: socket.socket) -> None:
    """Sends the pod's network as the VM's kernel has it, and what the VM has for the pod."""
    in_vm = ["nsenter", f"--net={sys.argv[1]}"]
    # First, because the image adds it last: a view that has it is whole.
    nat = subprocess.check_output([*in_vm, "iptables", "-t", "nat", "-S"], text=True)
    view = {
        f"{prefix}{kind}": json.loads(subprocess.check_output([*inside, "ip", "-4", "-json", kind]))
        for kind in ("address", "route", "neighbour")
        for prefix, inside in (("", []), ("vm ", in_vm))
    }
    view["link"] = json.loads(subprocess.check_output(["ip", "-json", "link"]))
    view["nat"] = nat
    with peer:
        peer.sendall(json.dumps(view).encode())


def serve(server: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    while True:
        threading.Thread(target=handle, args=(server.accept()[0],)).start()


def main() -> None:
    services = {ECHO_PORT: echo, CALL_BACK_PORT: call_back, DESCRIBE_PORT: describe}
    for port, handle in services.items():
        server = socket.create_server(("", port))
        threading.Thread(target=serve, args=(server, handle)).start()
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("", ECHO_PORT))
        while True:
            datagrams.sendto(*datagrams.recvfrom(1 << 16))


if __name__ == "__main__":
    main()
