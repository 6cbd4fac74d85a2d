"""What a user has at hand, and the check that ends each case: one VM for each live pod."""

import json
from collections import Counter
from pathlib import Path

import node
from common import images, stage
from common.case import ClusterCase
from common.chart import CAPACITY, SYSTEM
from common.support import TIMEOUT, Json, azure_resources, logs, run, simulator, until, vms

import cluster

RUNTIME_CLASS = "peerpod"
BUSYBOX = "registry.test/busybox:latest"
# Serves the pod's name on port 80, and ends at once on SIGTERM.
SERVE = "trap exit TERM; hostname >/tmp/index.html; httpd -h /tmp; echo serving; sleep 1d & wait"


def container(script: str = SERVE, name: str = "app", **fields: Json) -> Json:
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def peer_pod(app: Json = None, **fields: Json) -> Json:
    return {"runtimeClassName": RUNTIME_CLASS, "containers": [app or container()], **fields}


def mounts(**paths: str) -> list[Json]:
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def node_directory(namespace: str) -> Path:
    """A directory on the node for this namespace's volumes. Its file `note` begins as "old"."""
    directory = Path("/run/volumes", namespace)
    if not directory.exists():
        directory.mkdir(parents=True)
        (directory / "note").write_text("old")
    return directory


def claim_spec(namespace: str, device: str | None = None) -> Json:
    return {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": namespace,
        "volumeMode": "Block" if device else "Filesystem",
        "resources": {"requests": {"storage": "1Mi"}},
    }


def local_volume(namespace: str, device: str | None = None) -> None:
    """Stands in for a driver that mounts on the node. It and its class have the namespace's name."""
    spec = claim_spec(namespace, device)
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node.NAME]}
    spec["capacity"] = spec.pop("resources")["requests"]
    spec["local"] = {"path": device or str(node_directory(namespace))}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    cluster.api.create("/api/v1/persistentvolumes", namespace, spec=spec)


def claim(namespace: str, device: str | None = None) -> str:
    """Makes a local volume and a claim for it, and returns the claim's name."""
    local_volume(namespace, device)
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    cluster.api.create(claims, "data", spec=claim_spec(namespace, device))
    return "data"


def quota(namespace: str, most: int) -> None:
    """Makes the ResourceQuota `vms`, and waits until it is in force."""
    quotas = f"/api/v1/namespaces/{namespace}/resourcequotas"
    cluster.api.create(quotas, "vms", spec={"hard": {f"requests.{CAPACITY}": most}})
    until(
        "the quota has been counted", lambda: cluster.api.get(f"{quotas}/vms")["status"].get("used")
    )


def codes(events: list[Json]) -> set[str]:
    return {it["metadata"].get("annotations", {}).get("peerpod-azure/code") for it in events}


class Case(ClusterCase):
    pool = 0

    def setUp(self) -> None:
        self.api = cluster.api
        super().setUp()
        self.addCleanup(self.clean_up)

    def tearDown(self) -> None:
        self.await_one_vm_for_each_pod()
        super().tearDown()

    def clean_up(self) -> None:
        stage.save_consoles()
        (logs() / f"{self.id()}.log").write_text(
            self.kubectl("describe", "pods")
            + run(
                "kubectl",
                "logs",
                f"--namespace={SYSTEM}",
                "--selector=app.kubernetes.io/name",
                "--tail=500",
            )
        )
        simulator("/guests/condition", "PUT", {"condition": "healthy"})
        self.kubectl(
            "delete", "deployments,statefulsets,jobs,pods", "--all", f"--timeout={TIMEOUT}s"
        )
        self.await_one_vm_for_each_pod()

    def await_pool(self) -> None:
        until("the pool is full", lambda: cluster.warm_vms() == self.pool)

    def pod_vms(self) -> dict[str, Json]:
        """Those that are not in a pool."""
        return {name: vm for name, vm in vms().items() if "peerpod-warm" not in vm["tags"]}

    def vms_used(self) -> int:
        """How many VMs this case's pods have had, warm or cold."""
        starts = len(self.events("PeerPodVMReady"))
        cold = [it for it in self.requests("vm.put") if "podvm-warm-" not in it["path"]]
        return max(starts, len(cold))

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def apply(self, kind: str, name: str, **fields: Json) -> None:
        version = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1"}.get(
            kind, "v1"
        )
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def wait(self, condition: str, *what: str) -> None:
        self.kubectl("wait", f"--for={condition}", f"--timeout={TIMEOUT}s", *what)

    def run_pod(self, name: str = "web", spec: Json = None) -> Json:
        self.apply("Pod", name, spec=spec or peer_pod())
        return self.await_ready(name)

    def private_image(self) -> str:
        """Makes an image, and the Secret `login` that opens it."""
        cluster.registry.push("shop/app:1", images.busybox())
        cluster.registry.require_login("private.test", "ann", "hunter2")
        # The guest knows no wildcards, so this works only if the daemon resolves the key.
        login = ["--docker-server=*.test", "--docker-username=ann", "--docker-password=hunter2"]
        self.kubectl("create", "secret", "docker-registry", "login", *login)
        return "private.test/shop/app:1"

    def await_ready(self, name: str) -> Json:
        """Returns the pod's status."""
        self.wait("condition=Ready", f"pod/{name}")
        return self.status(name)

    def status(self, name: str) -> Json:
        return self.api.get(f"{self.scope}/pods/{name}")["status"]

    def execute(self, name: str, script: str) -> str:
        return self.kubectl("exec", name, "--container=app", "--", "sh", "-c", script)

    def can_execute(self, name: str) -> bool:
        try:
            return self.execute(name, "echo here") == "here\n"
        except AssertionError:
            return False

    def vms_of(self, name: str) -> list[str]:
        """Waits until it has one: a warm VM is retagged only after the start."""
        tags = ("peerpod-pod", name)
        return until(
            "the pod has a VM",
            lambda: [vm for vm, it in vms().items() if tags in it["tags"].items()],
        )

    def begin_stalled_start(self, name: str) -> str:
        """Applies a pod whose guest stays silent, and returns its VM while StartVM is waiting."""
        simulator("/guests/condition", "PUT", {"vm": name, "condition": "unreachable"})
        self.apply("Pod", name, spec=peer_pod())
        (vm,) = self.vms_of(name)
        until("Azure has made it", lambda: vms()[vm]["state"] == "Succeeded")
        return vm

    def await_one_vm_for_each_pod(self) -> None:
        def matches() -> bool:
            pods = self.api.get(f"{self.scope}/pods")["items"]
            live = [it for it in pods if it["status"]["phase"] not in ("Succeeded", "Failed")]
            found = Counter(vm["tags"]["peerpod-pod"] for vm in self.pod_vms().values())
            wanted = Counter(pod["metadata"]["name"] for pod in live)
            # Each VM comes with a NIC and a disk.
            return found == wanted and len(azure_resources()) == 3 * (
                len(live) + cluster.warm_vms()
            )

        until("Azure holds exactly the live pods' VMs", matches)
