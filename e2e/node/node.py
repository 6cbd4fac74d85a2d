"""A real Kubernetes node: kubelet, containerd with its CRI plug-in, a CNI, kube-proxy and DNS."""

import json
import os
import signal
from pathlib import Path

from common import kata, stage
from common.control_plane import KUBECONFIG
from common.support import logs, run, spawn, until

NAME = "node-1"
ADDRESS = os.environ["SIM_NODE_IP"]
STATE = Path("/run/node")
STATIC_PODS = STATE / "manifests"
PAUSE_IMAGE = "registry.test/pause:latest"
# A registry for which the node has a login and pods have none, as after `az aks --attach-acr`.
ATTACHED_REGISTRY, ATTACHED_LOGIN = "attached.test", ("node", "hunter2")
# The commands that the CNI runs in a pod's network, in the file NAMESPACE.NAME. See cni-script.
CNI_SCRIPTS = STATE / "cni-scripts"
# These two are set in services.sh. The memory is in GiB.
MEMORY = 256
SECCOMP_PROFILE = "allow.json"
READ_ONLY_API = f"http://{ADDRESS}:10255"

CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/opt/bin", conf_dir = "{STATE}/cni" }}
[plugins."io.containerd.grpc.v1.cri".registry.configs."{ATTACHED_REGISTRY}"]
auth = {{ username = "{ATTACHED_LOGIN[0]}", password = "{ATTACHED_LOGIN[1]}" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {{ runtime_type = "io.containerd.runc.v2" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.kata-remote]
runtime_type = "io.containerd.kata.v2"
privileged_without_host_devices = true
pod_annotations = ["io.katacontainers.*"]
container_annotations = ["io.kubernetes.container.terminationMessage*"]
options = {{ ConfigPath = "{kata.CONFIG}" }}
"""

CNI = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "mtu": 1450,
            "ipam": {
                "type": "host-local",
                "subnet": "10.246.0.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        },
        {"type": "portmap", "capabilities": {"portMappings": True}},
        {"type": "cni-script"},
    ],
}

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "readOnlyPort": 10255,
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "staticPodPath": str(STATIC_PODS),
    "nodeStatusUpdateFrequency": "2s",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # Kubelet gives up on a sandbox after twice this: four minutes by default.
    "runtimeRequestTimeout": "20s",
    "volumeStatsAggPeriod": "5s",
    # The machine is not kubelet's own: it may reserve nothing, and evict only for a pod's own limits.
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "0%"},
    "failSwapOn": False,
    "oomScoreAdj": 0,
}

COREFILE = f"""
cluster.local {{
    bind {ADDRESS}
    kubernetes {{
        kubeconfig {KUBECONFIG} e2e
    }}
}}
"""

RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "kata-remote"},
    "handler": "kata-remote",
}


def start(runtime_rs: bool) -> None:
    kata.prepare(runtime_rs)
    # An enclosure shares only /run with its caller, and the logs are to outlast the run.
    run("mount", "--bind", "--mkdir", logs(), STATE)
    STATIC_PODS.mkdir()
    (STATE / "cni").mkdir()
    CNI_SCRIPTS.mkdir()
    Path(stage.program("cni-script")).symlink_to(Path(__file__).with_name("cni-script"))
    (STATE / "cni/pods.conflist").write_text(json.dumps(CNI))
    (STATE / "containerd.toml").write_text(CONTAINERD)
    (STATE / "kubelet.json").write_text(json.dumps(KUBELET))
    (STATE / "Corefile").write_text(COREFILE)
    (stage.etc() / "resolv.conf").write_text(f"nameserver {ADDRESS}\n")
    spawn("node", *stage.enclosed("/opt/e2e/node/services.sh", str(KUBECONFIG), NAME, ADDRESS))

    run("kubectl", "apply", "--filename=-", stdin=json.dumps(RUNTIME_CLASS))
    until("the node has registered", lambda: run("kubectl", "get", "nodes", "--output=name"))
    run("kubectl", "wait", "--for=condition=Ready", "--timeout=2m", f"node/{NAME}")


def make_dual_stack(namespace: str, name: str) -> None:
    """The pod of that name will get an IPv6 address too."""
    (CNI_SCRIPTS / f"{namespace}.{name}.ipv6").touch()


def restart(service: str) -> None:
    """As `systemctl restart` does: the service's main process ends, and its children live on."""
    pid_file, log = STATE / f"{service}.pid", STATE / f"{service}.log"
    started = {"containerd": "successfully booted", "kubelet": "Started kubelet"}[service]
    before = log.read_text().count(started)
    os.kill(int(pid_file.read_text()), signal.SIGTERM)
    until(f"{service} is back", lambda: log.read_text().count(started) > before)
