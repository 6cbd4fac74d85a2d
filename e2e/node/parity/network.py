"""How a pod reaches others, and is reached."""

import base64
import re
import shutil
import socket
import struct
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from subprocess import PIPE

import node
from case import container
from common import images, stage
from common.support import Json, fetch, run, simulator

import cluster

from .containers import debug
from .model import Cases, Differs, Pair, Same, sh
from .pod import NAME, Pod

DISCARD_PORT = 9
LOCALHOST_PORT = 6060


@cache
def tools_image() -> str:
    """busybox with iptables, bash for its UDP sockets, and etcd for its gRPC health service."""
    with images.busybox_root() as root:
        for name in ("bash", "iptables"):
            images.add_program(root, str(shutil.which(name)), name)
        run("cp", "--parents", "--recursive", *Path("/usr/lib").glob("*/xtables"), root)
        shutil.copy(stage.program("etcd"), root / "bin")
        cluster.registry.push("tools:parity", images.Image(root))
    return "registry.test/tools:parity"


def host_port(pod: Pod) -> int:
    return 8080 + pod.is_peer


def server_in_a_mesh(pod: Pod) -> Json:
    pod.create("services", NAME, spec={"selector": {"app": NAME}, "ports": [{"port": 80}]})
    ipv6_only = {"selector": {"app": NAME}, "ports": [{"port": 80}], "ipFamilies": ["IPv6"]}
    pod.create("services", "ipv6", spec=ipv6_only)
    node.make_dual_stack(pod.namespace, NAME)
    redirect = "-p tcp --dport 82 -j REDIRECT --to-ports 15001"
    rules = container(
        f"iptables -t nat -A PREROUTING {redirect} && iptables -t nat -A OUTPUT {redirect}",
        "rules",
        image=tools_image(),
        securityContext={"capabilities": {"add": ["NET_ADMIN"]}},
    )
    url = "http://0.0.0.0:2379"
    proxy = container(
        "echo proxy >/tmp/index.html; httpd -p 15001 -h /tmp; "
        f"httpd -p 127.0.0.1:{LOCALHOST_PORT} -h /tmp; "
        f"exec etcd --data-dir /tmp/etcd --listen-client-urls {url} --advertise-client-urls {url}",
        "proxy",
        image=tools_image(),
        readinessProbe={"grpc": {"port": 2379}, "periodSeconds": 2, "timeoutSeconds": 10},
    )
    app = container(ports=[{"containerPort": 80, "hostPort": host_port(pod)}])
    return {
        "initContainers": [rules],
        "containers": [app, proxy],
        "hostAliases": [{"ip": "192.0.2.7", "hostnames": ["alias.test"]}],
        "dnsConfig": {"options": [{"name": "ndots", "value": "3"}]},
        "shareProcessNamespace": True,
    }


def through_its_service(pod: Pod) -> str:
    return fetch(f"http://{cluster.api.get(f'{pod.scope}/services/{NAME}')['spec']['clusterIP']}/")


def on_its_ipv6_address(pod: Pod) -> str:
    return fetch(f"http://[{pod.status()['podIPs'][1]['ip']}]/")


def port_forward(pod: Pod, port: int = 80) -> str:
    command = ["kubectl", "port-forward", f"--namespace={pod.namespace}", NAME, f":{port}"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as forward:
        assert forward.stdout
        (address,) = re.findall(r"127\S+", forward.stdout.readline())
        try:
            return fetch(f"http://{address}/")
        except ConnectionError:
            return "refused" if "connection refused" in forward.communicate()[1] else "failed"
        finally:
            forward.terminate()


def tunnel_packet(vni: int, mac: str, source: str, destination: str, port: int) -> bytes:
    """An empty UDP datagram, as VXLAN carries it."""
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    header = struct.pack("!BBHIBBH", 0x45, 0, 28, 0, 64, socket.IPPROTO_UDP, 0) + addresses
    checksum = -sum(struct.unpack("!10H", header)) % 0xFFFF
    ip = header[:10] + struct.pack("!H", checksum) + addresses
    ethernet = bytes.fromhex(mac.replace(":", "")) + bytes.fromhex("020000000001" + "0800")
    return struct.pack("!II", 1 << 27, vni << 8) + ethernet + ip + struct.pack("!4H", 1, port, 8, 0)


def send_from_a_neighbour(pods: Sequence[Pod]) -> None:
    """The ordinary pod sends a tunnel's packets to each pod's machine, and to the node."""
    peer, neighbour = pods
    console = simulator(f"/guests/{peer.vm()['name']}")["console"]
    (forwarders_line,) = re.findall("Creating VXLAN interface .*", console)
    tunnel = {key: int(it) for key, it in re.findall(r", (id|port) (\d+)", forwarders_line)}

    def send(packet: bytes, machine: str, port: int = tunnel["port"]) -> None:
        target = f"/dev/udp/{machine}/{port}"
        encoded = base64.b64encode(packet).decode()
        neighbour.sh(f"echo {encoded} | bash -c 'base64 -d >{target}'", "proxy")

    for pod in pods:
        mac = pod.sh("cat /sys/class/net/eth0/address")
        gateway_mac = pod.sh("awk '/eth0$/ { print $4; exit }' /proc/net/arp")
        machine = pod.vm()["private_ip"] if pod.is_peer else node.ADDRESS
        unread = "awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp"
        before = pod.sh(unread)
        send(tunnel_packet(tunnel["id"], mac, node.ADDRESS, pod.address(), DISCARD_PORT), machine)
        pod.notes["into the pod"] = pod.sh(unread) != before

        with socket.socket(type=socket.SOCK_DGRAM) as listener:
            listener.bind((node.ADDRESS, 0))
            listener.settimeout(60)
            port = listener.getsockname()[1]
            send(
                tunnel_packet(tunnel["id"], gateway_mac, pod.address(), node.ADDRESS, port),
                node.ADDRESS,
            )
            # A plain datagram follows, so that one arrives in either case.
            send(b"plain", node.ADDRESS, port)
            pod.notes["as the pod"] = listener.recv(16) == b""


NETWORK: Cases = [
    Same("grpc-probe", lambda pod: pod.container("proxy")["ready"], True),
    Same("address", lambda pod: fetch(f"http://{pod.address()}/"), "web\n"),
    Same("hosts", sh("cat /etc/hosts /etc/hostname")),
    Same("resolver", sh("cat /etc/resolv.conf")),
    Same("shared-processes", sh("pidof etcd | wc -w"), "1"),
    Same(
        "debug-with-shared-processes",
        lambda pod: pod.logs("debugger").split()[-1],
        "1",
        after=debug,
    ),
    Same("service", through_its_service, "web\n"),
    Same("dns-and-own-service", sh(f"timeout 5 wget -qO- {NAME}"), "web"),
    Same("other-service", sh("nc -w5 kubernetes.default 443 -e echo && echo open"), "open"),
    Same("host-port", lambda pod: fetch(f"http://{node.ADDRESS}:{host_port(pod)}/"), "web\n"),
    Same("mesh-inbound", lambda pod: fetch(f"http://{pod.address()}:82/"), "proxy\n"),
    Same("mesh-outbound", sh(f"timeout 5 wget -qO- {node.ADDRESS}:82"), "proxy"),
    Same("api-proxy", lambda pod: pod.kubectl("get", f"--raw={pod.path}:80/proxy/"), "web\n"),
    Same("port-forward", port_forward, "web\n"),
    Same("port-forward-to-a-closed-port", lambda pod: port_forward(pod, DISCARD_PORT), "refused"),
    Differs(
        "port-forward-localhost",
        lambda pod: port_forward(pod, LOCALHOST_PORT),
        runc="proxy\n",
        peer="refused",
    ),
    Same("ipv6-address", on_its_ipv6_address, "web\n"),
    Same("ipv6-routes", sh("ip -6 route | grep -v -e ^fe80 -e ff00 | cut -d' ' -f1-5 | sort")),
    Same("ipv6-service", sh("timeout 5 wget -qO- ipv6"), "web"),
    Same(
        "tunnel-senders",
        lambda pod: [way for way in ("into the pod", "as the pod") if pod.notes[way]],
        [],
        after=send_from_a_neighbour,
    ),
]

PAIRS = [Pair("Network", server_in_a_mesh, NETWORK)]
