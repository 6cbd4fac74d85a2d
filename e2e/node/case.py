"""What a user has at hand, and the check that ends each case: one VM for each live pod."""

import json
from collections import Counter

from common import stage
from common.case import ClusterCase
from common.chart import CAPACITY, SYSTEM
from common.support import TIMEOUT, Json, azure_resources, logs, run, simulator, until, vms

import cluster

BUSYBOX = "registry.test/busybox:latest"
# Serves the pod's name on port 80, and ends at once on SIGTERM.
SERVE = "trap exit TERM; hostname >/tmp/index.html; httpd -h /tmp; echo serving; sleep 1d & wait"


def container(script: str = SERVE, name: str = "app", **fields: Json) -> Json:
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def peer_pod(app: Json = None, **fields: Json) -> Json:
    """A pod's spec, as upstream's webhook would leave it."""
    app = (app or container()) | {"resources": {"limits": {CAPACITY: 1}}}
    return {"runtimeClassName": "kata-remote", "containers": [app], **fields}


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
        self.kubectl("delete", "deployments,jobs,pods", "--all", f"--timeout={TIMEOUT}s")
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
        version = {"Deployment": "apps/v1", "Job": "batch/v1"}.get(kind, "v1")
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def wait(self, condition: str, *what: str) -> None:
        self.kubectl("wait", f"--for={condition}", f"--timeout={TIMEOUT}s", *what)

    def run_pod(self, name: str = "web", spec: Json = None) -> Json:
        self.apply("Pod", name, spec=spec or peer_pod())
        return self.await_ready(name)

    def await_ready(self, name: str) -> Json:
        """Returns the pod's status."""
        self.wait("condition=Ready", f"pod/{name}")
        return self.status(name)

    def status(self, name: str) -> Json:
        return self.api.get(f"{self.scope}/pods/{name}")["status"]

    def execute(self, name: str, script: str) -> str:
        return self.kubectl("exec", name, "--container=app", "--", "sh", "-c", script)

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
