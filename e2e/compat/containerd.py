"""Runs containerd with Kata's Go shim, and gives it pods through `ctr`."""

import base64
import gzip
import json
import os
import secrets
import subprocess
import urllib.error
import urllib.request
import uuid
from functools import partial
from pathlib import Path

import harness
from common import kata, stage
from common.registry import Registry
from common.support import TIMEOUT, simulator, until

DIRECT_VOLUMES = Path("/run/kata-containers/shared/direct-volumes")
BUSYBOX = "/bin/busybox"
CONTAINERD_CONFIG = Path("/run/containerd.toml")

# An input that never ends. When `ctr task exec` finds the end of its input, as in /dev/null, it
# sends CloseIO at once. If that overtakes Start, the Go shim deadlocks: CloseIO holds the lock that
# Start needs, and waits for a copy that only Start begins.
NO_INPUT, _ = os.pipe()


def ctr(*arguments: str) -> str:
    command = [stage.program("ctr"), *arguments]
    done = subprocess.run(
        command, stdin=NO_INPUT, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    if done.returncode != 0:
        raise ChildProcessError(f"ctr {' '.join(arguments)}: {done.stderr}")
    return done.stdout


def initdata(registry: Registry) -> str:
    """The annotation that tells the guest to reach our registry without TLS."""
    hub = f"""
        kbc = {{ name = "offline_fs_kbc", url = "" }}
        [[image.registry_config.registry]]
        location = "{registry.address}"
        insecure = true
    """
    files = f"'aa.toml' = ''\n'cdh.toml' = '''{hub}'''\n"
    toml = f"algorithm = 'sha384'\nversion = '0.1.0'\n[data]\n{files}"
    return base64.b64encode(gzip.compress(toml.encode())).decode()


class Pod:
    """Containers that are given to containerd as its CRI plug-in would give them."""

    def __init__(self, registry: Registry) -> None:
        self.id, self.uid = secrets.token_hex(32), uuid.uuid4()
        self.network = simulator("/pods", "POST", {})
        self.name: str = self.network["name"]
        self.registry = registry
        self.containers: list[str] = []

    def publish_volume(self) -> object:
        """Does a CSI driver's part, and returns the mount that kubelet would ask for."""
        disk = simulator("/disks", "POST", {"name": f"data-{self.name}", "gib": 1})["id"]
        target = f"/run/kubelet/pods/{self.uid}/volumes/kubernetes.io~csi/data/mount"
        Path(target).mkdir(parents=True)
        directory = DIRECT_VOLUMES / base64.urlsafe_b64encode(target.encode()).decode()
        directory.mkdir(parents=True)
        info = {"volume-type": "block", "device": disk, "fstype": "ext4"}
        (directory / "mountInfo.json").write_text(json.dumps(info))
        return {"destination": "/data", "type": "bind", "source": target, "options": ["rbind"]}

    def start_sandbox(self, **hypervisor: str) -> None:
        settings = {"cc_init_data": initdata(self.registry)} | hypervisor
        annotations = {f"io.katacontainers.config.hypervisor.{k}": v for k, v in settings.items()}
        self._run(self.id, "sandbox", ["/pause"], [], annotations)

    def start_application(self, mount: object) -> str:
        container = secrets.token_hex(32)
        image = {"io.kubernetes.cri.image-name": f"{self.registry.address}/busybox:latest"}
        self._run(container, "container", ["/bin/sleep", "86400"], [mount], image)
        return container

    def _run(
        self,
        container: str,
        kind: str,
        args: list[str],
        mounts: list[object],
        annotations: dict[str, str],
    ) -> None:
        rootfs = Path("/run/bundles", container, "rootfs")
        rootfs.mkdir(parents=True)
        namespaces = [{"type": it} for it in ("pid", "ipc", "uts", "mount")]
        system = [("/proc", "proc"), ("/dev", "tmpfs"), ("/dev/pts", "devpts")]
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": str(rootfs)},
            "process": {
                "args": args,
                "cwd": "/",
                "user": {"uid": 0, "gid": 0},
                "capabilities": {
                    it: ["CAP_NET_BIND_SERVICE"] for it in ("bounding", "effective", "permitted")
                },
            },
            "mounts": [{"destination": at, "type": it, "source": it} for at, it in system] + mounts,
            "linux": {
                "cgroupsPath": f"/{self.name}/{container}",
                "resources": {},
                "namespaces": [*namespaces, {"type": "network", "path": self.network["netns"]}],
            },
            "annotations": {
                "io.kubernetes.cri.container-type": kind,
                "io.kubernetes.cri.sandbox-id": self.id,
                # CRI-O's form, which tells the daemon the pod's UID where there is no Kubernetes.
                "io.kubernetes.cri.sandbox-name": f"k8s_{self.name}_default_{self.uid}_0",
                "io.kubernetes.cri.sandbox-namespace": "default",
                **annotations,
            },
        }
        config = rootfs.with_name("config.json")
        config.write_text(json.dumps(spec))
        runtime = ["--runtime=io.containerd.kata.v2", f"--runtime-config-path={kata.CONFIG}"]
        ctr("run", "--detach", "--null-io", *runtime, f"--config={config}", container)
        self.containers.append(container)

    def fetch(self, path: str) -> bytes:
        def attempt() -> bytes | None:
            try:
                with urllib.request.urlopen(
                    f"http://{self.network['ip']}{path}", timeout=60
                ) as page:
                    return bytes(page.read())
            except urllib.error.URLError:
                return None

        return until("the container serves", attempt)

    def delete(self) -> None:
        for container in reversed(self.containers):
            if status(container) == "RUNNING":
                ctr("task", "kill", "--signal=KILL", container)
            wait_until_stopped(container)
            until("the task is deleted", partial(delete_task, container))
            ctr("container", "delete", container)


def status(container: str) -> str | None:
    tasks = (line.split() for line in ctr("task", "list").splitlines())
    return next((task[2] for task in tasks if task[0] == container), None)


def wait_until_stopped(container: str) -> None:
    until("the container has stopped", lambda: status(container) in ("STOPPED", None))


def delete_task(container: str) -> bool:
    """The shim announces an exit before it has tidied up, and refuses a deletion until then."""
    try:
        if status(container):
            ctr("task", "delete", container)
    except ChildProcessError as refusal:
        if "not ready or stopped" not in str(refusal):
            raise
        return False
    return True


def execute(container: str, *command: str) -> str:
    return ctr("task", "exec", f"--exec-id={secrets.token_hex(8)}", container, BUSYBOX, *command)


def start() -> None:
    kata.prepare()
    CONTAINERD_CONFIG.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
    # The shim enters the namespaces of pods that are made after its enclosure.
    subprocess.run(["mount", "--make-rshared", "/run"], check=True)
    command = stage.enclosed("containerd", "--config", str(CONTAINERD_CONFIG))
    harness.Process("containerd", command).wait_for("successfully booted")
