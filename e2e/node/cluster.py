"""Puts the cluster together: a control plane, a registry, a node, and our chart."""

import re
import ssl
import tempfile
from pathlib import Path

import node
from common import chart, images, stage
from common.control_plane import ControlPlane
from common.registry import Registry
from common.support import DEPLOY, fetch, run, until

CONTROLLERS = [
    *("deployment", "endpointslice", "job", "namespace", "replicaset", "statefulset"),
    *("ephemeral-volume", "persistentvolume-binder", "pv-protection", "pvc-protection"),
    *("resourcequota", "root-ca-cert-publisher"),
]
MUTATING_POLICIES = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
]
# With their memory, in GiB. The first is the default.
SIZES = {"Standard_DC2as_v5": 8, "Standard_DC4as_v5": 16}
# The one registry answers to all of these, on the node and in the VMs.
REGISTRY_NAMES = ["registry.test", "private.test", node.ATTACHED_REGISTRY]
CERTIFICATE, KEY = "/run/server.crt", "/run/server.key"

api: ControlPlane
registry: Registry
# Part of every rollout.
usual_changes: list[str] = []


def start(runtime_rs: bool) -> None:
    global api, registry
    api = ControlPlane(*CONTROLLERS, api_flags=MUTATING_POLICIES)
    registry = _start_registry()
    registry.push("pause:latest", images.busybox(Cmd=["sleep", "86400"]))
    registry.push("busybox:latest", images.busybox())
    registry.require_login(node.ATTACHED_REGISTRY, *node.ATTACHED_LOGIN)
    _push_our_image()
    node.start(runtime_rs)
    install()


def install() -> None:
    roll_out()
    run("kubectl", "wait", "--for=condition=Ready", "pods", "--all", f"--namespace={chart.SYSTEM}")
    status = f"/api/v1/nodes/{node.NAME}"
    until(
        "the node takes peer pods",
        lambda: chart.CAPACITY in api.get(status)["status"]["allocatable"],
    )


def roll_out(*changes: str) -> None:
    """Upgrades the chart, and waits until the old daemon has handed over."""
    sizes = "settings.AZURE_INSTANCE_SIZES=" + r"\,".join(SIZES)
    chart.roll_out(sizes, *usual_changes, *changes)
    daemons = [f"--namespace={chart.SYSTEM}", "--selector=app.kubernetes.io/component=daemon"]
    until(
        "one daemon is left",
        lambda: len(run("kubectl", "get", "pods", "-oname", *daemons).split()) == 1,
    )
    until("it serves", lambda: "serving on" in run("kubectl", "logs", "--tail=-1", *daemons))


def warm_vms() -> int:
    scrape = fetch(f"http://{node.ADDRESS}:8001/metrics")
    return sum(map(int, re.findall(r'peerpod_warm_vms.*"ready"} (.*)', scrape)))


def authority() -> Path:
    """The only CA that the node and the VMs trust. It has signed CERTIFICATE."""
    return stage.etc() / "ssl/certs/ca-certificates.crt"


def _start_registry() -> Registry:
    authority().parent.mkdir(parents=True)
    new = ["openssl", "req", "-x509", "-newkey=ec", "-pkeyopt=ec_paramgen_curve:P-256", "-nodes"]
    run(*new, "-subj=/CN=e2e", "-keyout=/run/ca.key", f"-out={authority()}")
    names = ",".join([f"IP:{node.ADDRESS}", *(f"DNS:{name}" for name in REGISTRY_NAMES)])
    run(
        *(*new, "-subj=/CN=server", f"-keyout={KEY}", f"-out={CERTIFICATE}"),
        *(f"-CA={authority()}", "-CAkey=/run/ca.key"),
        *("-addext=basicConstraints=CA:FALSE", f"-addext=subjectAltName={names}"),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(CERTIFICATE, KEY)
    registry = Registry(tls)

    hosts = f"127.0.0.1 localhost\n{node.ADDRESS} {' '.join(REGISTRY_NAMES)}\n"
    (stage.etc() / "hosts").write_text(hosts)
    # The simulated Azure has port 443, and is reached on the loopback address.
    rule = f"-p tcp -d {node.ADDRESS} --dport 443 -j DNAT --to-destination {registry.address}"
    for chain in ("PREROUTING", "OUTPUT"):
        run("iptables", "-t", "nat", "-A", chain, *rule.split())
    return registry


def _push_our_image() -> None:
    (version,) = re.findall(r"appVersion: (.*)", (DEPLOY / "chart/Chart.yaml").read_text())
    with tempfile.TemporaryDirectory() as root:
        run(DEPLOY / "image-root", stage.program("peerpod-azure"), root)
        image = images.Image(Path(root))
    for tag in (version, "next"):
        registry.push(f"peerpod-azure:{tag}", image)
