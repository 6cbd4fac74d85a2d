"""What a pod is given and charged, what is measured of it, and how its images arrive."""

import re
import time
from collections.abc import Sequence
from functools import cache, partial

import node
from case import container, mounts, quota
from common import images
from common.chart import CAPACITY
from common.support import Json, fetch, run, until

import cluster

from .model import Cases, Differs, Either, Pair, Probe, Same, sh
from .pod import NAME, Pod

# Kata's `create_container_timeout`, which is 60 s unless a pod's annotation says otherwise.
CREATE_TIMEOUT = 10


def on_signal(script: str, name: str, **fields: Json) -> Json:
    return container(f"trap '{script}' USR1; trap exit TERM; sleep 1d & wait", name, **fields)


def small_limits(pod: Pod) -> Json:
    quota(pod.namespace, 5)
    limits = {"limits": {"memory": "64Mi", "cpu": "500m"}, "requests": {"cpu": "10m"}}
    app = container(resources=limits, volumeMounts=mounts(disk="/disk"))
    return {
        "containers": [
            app,
            on_signal("echo farewell >/dev/termination-log; exit 7", "failing"),
            on_signal("exec tail /dev/zero", "greedy", resources={"limits": {"memory": "32Mi"}}),
        ],
        "volumes": [{"name": "disk", "emptyDir": {}}],
    }


def large_request(pod: Pod) -> Json:
    quota(pod.namespace, 5)
    resources = {"requests": {"memory": "10Gi"}, "limits": {CAPACITY: 1}}
    return {
        "containers": [container(resources=resources, volumeMounts=mounts(disk="/disk"))],
        "volumes": [{"name": "disk", "emptyDir": {"sizeLimit": "1Mi"}}],
    }


def large_limit(_: Pod) -> Json:
    limits = {"memory": "8Gi", "ephemeral-storage": "1Mi"}
    return {
        "containers": [container(resources={"limits": limits}, volumeMounts=mounts(disk="/disk"))],
        "volumes": [{"name": "disk", "emptyDir": {}}],
    }


def three_registries(pod: Pod) -> Json:
    cluster.registry.require_login("private.test", "ann", "hunter2")
    login = ["--docker-server=private.test", "--docker-username=ann", "--docker-password=hunter2"]
    pod.kubectl("create", "secret", "docker-registry", "login", *login)
    timeout = "io.katacontainers.config.runtime.create_container_timeout"
    pod.annotations[timeout] = str(CREATE_TIMEOUT)
    return {
        "containers": [
            container(image=f"private.test/{own_image('private')}"),
            container("exec sleep 1d", "slow"),
            container(
                "exec sleep 1d",
                "attached",
                image=f"{node.ATTACHED_REGISTRY}/{own_image('attached')}",
            ),
            container("exec sleep 1d", "alias", image=f"registry.test/{own_image('attached')}"),
        ],
        "imagePullSecrets": [{"name": "login"}],
    }


@cache
def own_image(name: str, delay: float = 0) -> str:
    """Pushes a busybox that has the file /`name`, and so is like no other image."""
    with images.busybox_root() as root:
        (root / name).touch()
        cluster.registry.push(f"{name}:latest", images.Image(root), delay)
    return f"{name}:latest"


def machine_memory(pod: Pod) -> int:
    """In GiB."""
    return cluster.SIZES[pod.vm()["size"]] if pod.is_peer else node.MEMORY


def cgroup(version_1: str, version_2: str) -> Probe:
    return sh(f"cd /sys/fs/cgroup; cat {version_1} {version_2} 2>/dev/null | cut -d' ' -f1")


def counted(pod: Pod) -> str:
    used = cluster.api.get(f"{pod.scope}/resourcequotas/vms")["status"]["used"]
    return str(used[f"requests.{CAPACITY}"])


def memory_is_reserved_on(pod: Pod) -> list[str]:
    described = run("kubectl", "describe", "node", node.NAME)
    on_node = bool(re.search(rf"{pod.namespace} .* 10Gi ", described))
    return ["node"] * on_node + ["VM"] * bool(pod.vm())


def container_is_measured(pod: Pod) -> bool:
    app = {it["name"]: it for it in pod.statistics()["containers"]}["app"]
    return bool(app["memory"]["workingSetBytes"] and app["cpu"]["usageCoreNanoSeconds"])


def pod_memory_has_its_containers(pod: Pod) -> bool:
    return bool(pod.statistics()["memory"]["workingSetBytes"] >= 40 << 20)


def emptydir_usage(pod: Pod) -> int:
    """In MiB."""
    return int({it["name"]: it for it in pod.statistics()["volume"]}["disk"]["usedBytes"] >> 20)


def has_series(page: str, pod: Pod) -> bool:
    series = rf'container_memory_working_set_bytes{{container="app".*"{pod.namespace}"'
    return bool(re.search(series, fetch(f"{node.READ_ONLY_API}/metrics/{page}")))


def fill(pods: Sequence[Pod], mebibytes: int = 40) -> None:
    """The node's disk is memory here, as the guest's is, so this also adds to the pod's memory."""
    for pod in pods:
        pod.sh(f"dd if=/dev/zero of=/disk/filler bs=1M count={mebibytes}")


def overfill(pods: Sequence[Pod]) -> None:
    """The peer pod is over its limit for longer than its twin, which kubelet has to evict first."""
    fill(pods, 4)
    pods[-1].expect(fate, "Evicted")


def fate(pod: Pod) -> str:
    return "Evicted" if pod.events("Evicted") else str(pod.status()["phase"])


def end_containers(pods: Sequence[Pod]) -> None:
    for pod in pods:
        for name in ("failing", "greedy"):
            pod.sh("(sleep 1; kill -USR1 1) >/dev/null 2>&1 &", name)


def ending(name: str, field: str, pod: Pod) -> object:
    return pod.container(name)["lastState"]["terminated"].get(field)


def resize(pods: Sequence[Pod]) -> None:
    patch = (
        '{"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "12Gi"}}}]}}'
    )
    for pod in pods:
        pod.kubectl("patch", "pod", NAME, "--subresource=resize", "--patch", patch)


def resized(pod: Pod) -> str:
    limit = pod.container("app")["resources"]["limits"]["memory"]
    return f"{limit}, which its machine {'has' if machine_memory(pod) > 12 else 'lacks'}"


def pull_outcome(name: str, pod: Pod) -> str:
    status = pod.container(name)
    advice_and_cause = r"--attach-acr.*imagePullSecrets.*?Not authorized: url https://([^/]+)"
    refusals = re.findall(advice_and_cause, str(status))
    return f"not authorized by {refusals[0]}" if refusals else " ".join(status["state"])


def pull_slowly(pods: Sequence[Pod]) -> None:
    """Gives a container a slow image, and asks for the node's metrics while that is on its way."""
    image = own_image("slow", CREATE_TIMEOUT + 2)
    for downloads, pod in enumerate(reversed(pods), 1):
        pod.expect(lambda pod: pod.container("slow")["ready"], True)
        pod.kubectl("set", "image", f"pod/{NAME}", f"slow=registry.test/{image}")
        until(
            "the pull has begun", partial(lambda n: len(cluster.registry.delayed) == n, downloads)
        )
        began = time.monotonic()
        fetch(f"{node.READ_ONLY_API}/metrics/resource")
        pod.notes["metrics waited"] = time.monotonic() - began > CREATE_TIMEOUT / 2
        pod.expect(sh("ls /slow", "slow"), "/slow")


def slow_pull_failures(pod: Pod) -> int:
    failures = [it for it in pod.events("Failed") if "{slow}" in it["involvedObject"]["fieldPath"]]
    return sum(it["count"] for it in failures)


SMALL_LIMITS: Cases = [
    Same("memory-limit", cgroup("memory/memory.limit_in_bytes", "memory.max"), str(64 << 20)),
    Same("cpu-limit", cgroup("cpu/cpu.cfs_quota_us", "cpu.max"), "50000"),
    Differs("counting", counted, runc="0", peer="1"),
    Same("container-statistics", container_is_measured, True),
    Differs("emptydir-usage", emptydir_usage, runc=40, peer=0, after=fill),
    Differs("pod-memory", pod_memory_has_its_containers, runc=True, peer=False, after=fill),
    Same("resource-metrics", partial(has_series, "resource"), True),
    Differs("cadvisor", partial(has_series, "cadvisor"), runc=True, peer=False),
    Same("exit-code", partial(ending, "failing", "exitCode"), 7, after=end_containers),
    Differs(
        "termination-message",
        partial(ending, "failing", "message"),
        runc="farewell\n",
        peer=None,
        after=end_containers,
    ),
    Same("out-of-memory-kill", partial(ending, "greedy", "exitCode"), 137, after=end_containers),
    # Under cgroup v1 the kernel tells the agent before it counts the kill, and an agent that is
    # quick enough to find a count of 0 drops the event.
    Differs(
        "oom-reason",
        partial(ending, "greedy", "reason"),
        runc="OOMKilled",
        peer=Either("OOMKilled", "Error"),
        after=end_containers,
    ),
    Differs(
        "resize",
        resized,
        runc="12Gi, which its machine has",
        peer="12Gi, which its machine lacks",
        after=resize,
    ),
]

LARGE_REQUEST: Cases = [
    Same("holds-the-request", lambda pod: machine_memory(pod) > 10, True),
    Differs("node-reservation", memory_is_reserved_on, runc=["node"], peer=["node", "VM"]),
    Differs("counted-twice", counted, runc="1", peer="2", warning="CountedTwice"),
    Differs("emptydir-size-limit", fate, runc="Evicted", peer="Running", after=overfill),
]

LARGE_LIMIT: Cases = [
    Same("holds-the-limit-and-a-margin", lambda pod: machine_memory(pod) > 8, True),
    Differs("ephemeral-storage", fate, runc="Evicted", peer="Running", after=overfill),
]

IMAGES: Cases = [
    Same("pull-secret", lambda pod: pod.container("app")["ready"], True),
    Differs(
        "node-credentials",
        partial(pull_outcome, "attached"),
        runc="running",
        peer=f"not authorized by {node.ATTACHED_REGISTRY}",
    ),
    Differs(
        "image-name",
        partial(pull_outcome, "alias"),
        runc="running",
        peer=f"not authorized by {node.ATTACHED_REGISTRY}",
    ),
    Differs("slow-pull", slow_pull_failures, runc=0, peer=1, after=pull_slowly),
    Differs(
        "slow-pull-metrics",
        lambda pod: pod.notes["metrics waited"],
        runc=False,
        peer=True,
        after=pull_slowly,
    ),
]

PAIRS = [
    Pair("SmallLimits", small_limits, SMALL_LIMITS),
    Pair("LargeRequest", large_request, LARGE_REQUEST),
    Pair("LargeLimit", large_limit, LARGE_LIMIT),
    Pair("Images", three_registries, IMAGES, becomes_ready=False),
]
