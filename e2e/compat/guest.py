#!/usr/bin/env -S python3 -B
"""The daemon against the real process-user-data, agent-protocol-forwarder and kata-agent."""

import argparse
import hashlib
import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import harness
import warm
from common import stage, workload
from common.support import simulator
from common.wire import CallFailed, fields
from harness import check

from pod import AWKWARD, SHAPE_SETTINGS, SHAPES, Pod, make_network

DUAL_STACK = ["sysctl net.ipv6.conf.eth0.disable_ipv6=0", "ip address add fd00::2/64 dev eth0"]
CLSACT = "tc qdisc add dev eth0 clsact"
FILTER = "protocol all u32 match u32 0 0 flowid 1:1"
TRANSFER = 32 << 20
INITDATA = 'algorithm = "sha384"\r\nversion = "0.1.0"  # é\n[data]\n"aa.toml" = "[token_configs]"\n'


def echoes(peer: socket.socket, size: int = TRANSFER) -> bool:
    data = os.urandom(size)
    with ThreadPoolExecutor() as pool:
        pool.submit(peer.sendall, data)
        return peer.makefile("rb").read(size) == data


def fragments_made() -> int:
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("FragCreates")])


def check_traffic(pod: Pod) -> None:
    (eth0,) = [link for link in pod.network()["address"] if link["ifname"] == "eth0"]
    check(
        "the VM has the pod's address, at MTU 1450",
        (eth0["addr_info"][0]["local"], eth0["mtu"]),
        (pod.ip, 1450),
    )

    before = fragments_made()
    check("32 MiB each way, opened by the node", echoes(pod.connect(workload.ECHO_PORT)))
    with socket.create_server((os.environ["SIM_NODE_IP"], 0)) as server:
        server.settimeout(60)
        host, port = server.getsockname()
        pod.connect(workload.CALL_BACK_PORT).sendall(f"{host} {port}\n".encode())
        peer, (source, _) = server.accept()
        check("32 MiB each way, opened by the pod", (source, echoes(peer)), (pod.ip, True))
    check("no TCP segment was fragmented", fragments_made(), before)

    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.settimeout(60)
        full = os.urandom(1500 - 28)
        datagrams.sendto(full, (pod.ip, workload.ECHO_PORT))
        check("a 1500-byte datagram comes back", datagrams.recv(2000) == full)


def network_shapes() -> None:
    daemon = harness.serve(**SHAPE_SETTINGS)
    for shape, prepare in SHAPES:
        print(f"# pod network: {shape}{', with awkward routes' if prepare else ''}")
        pod = Pod(make_network(shape, *prepare))
        pod.check_agent("the agent answers over mutual TLS")
        check_traffic(pod)
        pod.stop()
    daemon.terminate()


def other_cnis() -> None:
    print("# a route's MTU, and another program's qdisc and filter")
    daemon = harness.serve()
    network = make_network(
        "bridge",
        "ip route replace default via 10.244.0.1 mtu 1370",
        CLSACT,
        f"tc filter add dev eth0 egress {FILTER}",
    )
    pod = Pod(network)
    (eth0,) = [link for link in pod.network()["address"] if link["ifname"] == "eth0"]
    check("the VM has the route's MTU", eth0["mtu"], 1370)
    check("traffic flows", echoes(pod.connect(workload.ECHO_PORT), 1 << 20))
    daemon.wait_for("the tunnel carries packets both ways")
    pod.stop()

    print("# rules, filters and a second interface in the pod's namespace")
    for program in ("iptables-nft", "iptables-legacy"):
        for rule, code in [
            ("-t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001", "NetworkRules"),
            ("-A OUTPUT -d 192.0.2.1 -j DROP", "NetworkRules"),
            ("-P INPUT DROP", "NetworkRules"),
            ("-A INPUT -p tcp --dport 80 -j ACCEPT", None),
            ("-t nat -S", None),
        ]:
            check_refusal(code, f"{program} {rule}")
    for program in ("ip6tables-nft", "ip6tables-legacy"):
        check_refusal(None, f"{program} -A OUTPUT -j DROP")
        check_refusal(None, *DUAL_STACK, f"{program} -A OUTPUT -j ACCEPT")
        check_refusal("NetworkRules", *DUAL_STACK, f"{program} -A OUTPUT -j DROP")
    check_refusal("NetworkRules", CLSACT, f"tc filter add dev eth0 ingress {FILTER}")
    check_refusal("SecondNetwork", *AWKWARD)
    daemon.terminate()

    print("# the same, with ALLOW_DIFFERENCES")
    daemon = harness.serve(ALLOW_DIFFERENCES="NetworkRules")
    check_refusal(None, "iptables-nft -P INPUT DROP")
    check("with a warning", "NetworkRules: " in daemon.log.read_text())
    daemon.terminate()


def check_refusal(code: str | None, *prepare: str) -> None:
    """A pod whose network has had these commands is refused with `code` and no VM, or starts."""
    before, found = len(simulator("/requests?since=0")), None
    try:
        Pod(make_network("bridge", *prepare)).stop()
    except CallFailed as refusal:
        found = str(refusal).split(": ")[1]
    is_bought = "vm.put" in (it["operation"] for it in simulator(f"/requests?since={before}"))
    check(f"{prepare[-1]}: {code or 'starts'}", (found, is_bought), (code, not code))


def conntrack() -> None:
    print("# connection tracking")
    for chain in ("INPUT", "OUTPUT"):
        for state in ("UNTRACKED", "NEW,ESTABLISHED"):
            rule = f"-A {chain} -p udp --dport 4789 -m conntrack --ctstate {state}"
            subprocess.run(["iptables", *rule.split()], check=True)
    daemon = harness.serve()
    pod = Pod()
    check("traffic flows", echoes(pod.connect(workload.ECHO_PORT), 1 << 20))
    for chain in ("INPUT", "OUTPUT"):
        rules = subprocess.check_output(["iptables", "-xnvL", chain], text=True).splitlines()[2:]
        counted = [int(rule.split()[0]) > 0 for rule in rules]
        check(f"every tunnel packet in {chain} is untracked", counted, [True, False])
    pod.stop()
    daemon.terminate()


def user_data() -> None:
    print("# userData")
    daemon = harness.serve(ENABLE_SCRATCH_SPACE="true", EXTERNAL_NETWORK_VIA_PODVM="true")
    pod = Pod(annotations={"io.katacontainers.config.hypervisor.cc_init_data": INITDATA})
    console = simulator(f"/guests/{harness.only_vm()['name']}")["console"]
    digest = hashlib.sha384(INITDATA.encode()).hexdigest()
    for name, text in {
        "initdata.digest": digest,
        "aa.toml": "[token_configs]",
        "scratch-space.marker": "",
    }.items():
        line = f"{hashlib.sha256(text.encode()).hexdigest()}  /run/peerpod/{name}"
        check(f"{name} has the expected content", line in console)
    details = fields(pod.agent.call("grpc.AgentService/GetGuestDetails"))
    print(f"ok  GetGuestDetails names agent {fields(details[2])[1].decode()}")
    pod.stop()
    daemon.terminate()


def certificate(name: str, issuer: str | None, *extensions: str) -> None:
    """Writes an RSA key and certificate, as an operator's own PKI would, to /run/NAME.{key,crt}."""
    command = [
        stage.program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        f"/CN={name}",
    ]
    command += ["-keyout", f"/run/{name}.key", "-out", f"/run/{name}.crt"]
    if issuer:
        command += ["-CA", f"/run/{issuer}.crt", "-CAkey", f"/run/{issuer}.key"]
        command += [f"-addext={it}" for it in ("basicConstraints=CA:FALSE", *extensions)]
    subprocess.run(command, check=True, capture_output=True)


def tls_modes() -> None:
    certificate("ca", None)
    certificate("client", "ca", "extendedKeyUsage=clientAuth")
    certificate("server", "ca", "subjectAltName=DNS:podvm-server")
    own_client = ["--cert-file=/run/client.crt", "--cert-key=/run/client.key"]
    own_server = "-cert-file /run/server.crt -cert-key /run/server.key"
    suites = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_RSA_WITH_AES_128_CBC_SHA"
    modes = {
        "TLS 1.3 only": (["--tls-min-version=VersionTLS13"], ""),
        "chosen suites": ([f"--tls-cipher-suites={suites}"], ""),
        "own client certificate": (own_client, ""),
        "own CA": (
            ["--ca-cert-file=/run/ca.crt", *own_client],
            f"{own_server} -ca-cert-file /run/ca.crt",
        ),
        "own CA, image without a client CA": (["--ca-cert-file=/run/ca.crt"], own_server),
        "unverified server": (["--tls-skip-verify"], own_server),
        "disabled": (["--disable-tls"], "-disable-tls"),
    }
    files = [Path("/run", name) for name in ("ca.crt", "server.crt", "server.key")]
    install = "".join(f"echo '{file.read_text()}' >{file}; " for file in files)
    for mode, (flags, forwarder_flags) in modes.items():
        print(f"# TLS: {mode}")
        image = f"{install}{stage.guest()} {forwarder_flags}"
        simulator("/guests/image", "PUT", {"command": image})
        daemon = harness.serve(*flags)
        pod = Pod()
        pod.check_agent("the agent answers")
        if mode != "disabled":
            check(
                "a client with no certificate is refused",
                "certificate required" in anonymous_handshake(),
            )
        pod.stop()
        daemon.terminate()
    simulator("/guests/image", "PUT", {"command": stage.guest()})


def anonymous_handshake() -> str:
    """What the forwarder says to a client that has no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        forwarder = socket.create_connection((harness.only_vm()["private_ip"], 15150), 60)
        return repr(context.wrap_socket(forwarder).recv(1))
    except ssl.SSLError as error:
        return str(error)


def restart() -> None:
    print("# serve is killed and started again, with a separate relay")
    relay = harness.relay()
    daemon = harness.serve(RELAY_SOCKET=harness.RELAY_SOCKET)
    pod = Pod()
    stream = pod.connect(workload.ECHO_PORT)
    pod.check_agent("the agent answers")
    daemon.kill()
    pod.check_agent("the same connection works with no daemon")
    daemon = harness.serve(RELAY_SOCKET=harness.RELAY_SOCKET)
    pod.check_agent("and with the new one")
    check("the pod's TCP connection is still open", echoes(stream, 1 << 20))
    pod.stop()
    daemon.terminate()
    relay.terminate()


def checks() -> None:
    network_shapes()
    warm.checks()
    other_cnis()
    conntrack()
    user_data()
    tls_modes()
    restart()


if __name__ == "__main__":
    programs = [*stage.GUEST_PROGRAMS, stage.METADATA_ROUTE, "busybox", "openssl"]
    stage.run(argparse.ArgumentParser(description=__doc__), programs, checks)
