"""One of the chart's containers, run as its manifest says.

It is a process with a mount namespace of its own. It gets the pod's environment, volumes, service
account and capabilities, and its probes decide when the pod is ready.
"""

import base64
import functools
import operator
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from common.control_plane import CERTIFICATE, HOST, PORT, ControlPlane
from common.support import Json, fetch, logs, run, spawn

# Stands for the image's /usr/local/bin.
BIN = Path("/run/bin")
# By image tag, the directories that stand in for it in other releases.
OTHER_IMAGES: dict[str, Path] = {}
NETNS = "/run/netns"
# All nodes share the pods' namespaces and the simulator's certificate.
SHARED = [NETNS, "/run/sim"]


def prepare_host() -> None:
    BIN.mkdir()
    (BIN / "peerpod-azure").touch()
    run("mount", "--bind", os.environ["E2E_BINARY"], BIN / "peerpod-azure")
    (BIN / "entrypoint.sh").symlink_to("peerpod-azure")
    # As on a node, so that namespaces made later show in containers that are already running.
    run("mount", "--bind", "--make-shared", NETNS, NETNS)


def on_host(node: str, path: str) -> Path:
    """Nodes share a network, but not their files."""
    return Path(path if path in SHARED else f"/run/{node}{path}")


class Container:
    def __init__(self, api: ControlPlane, pod: Json, env: Mapping[str, str]) -> None:
        """`env` overrides the pod's own environment."""
        self.api, self.pod = api, pod
        self.name: str = pod["metadata"]["name"]
        # A hook's pod has the same name each time.
        self.id = f"{self.name}.{pod['metadata']['uid'][:8]}"
        self.scope = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        (self.spec,) = pod["spec"]["containers"]
        self.started = self.ready = self.stopping = False

        self.env = self._environment() | dict(env)
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        script = [
            ["mount", "--rbind", "--mkdir", self._source(volumes[m["name"]]), m["mountPath"]]
            for m in self.spec["volumeMounts"]
        ]
        script.append(["exec", *self._confinement(), *self._resolve(self.spec["command"])])
        text = "\n".join(shlex.join(map(str, line)) for line in script)
        unshare = ["unshare", "--mount", "--propagation=slave"]
        self.process = spawn(self.id, *unshare, "sh", "-ec", text, env=self.env)

    def log(self) -> str:
        return (logs() / f"{self.id}.log").read_text()

    def read(self, path: str) -> str:
        return Path(f"/proc/{self.process.pid}/root{path}").read_text()

    def _environment(self) -> dict[str, str]:
        env = {
            "PATH": os.environ["PATH"],
            "KUBERNETES_SERVICE_HOST": HOST,
            "KUBERNETES_SERVICE_PORT": PORT,
        }
        for source in self.spec.get("envFrom", []):
            if reference := source.get("configMapRef"):
                env |= self.api.get(f"{self.scope}/configmaps/{reference['name']}")["data"]
            else:
                data = self.api.get(f"{self.scope}/secrets/{source['secretRef']['name']}")["data"]
                env |= {name: base64.b64decode(value).decode() for name, value in data.items()}
        for variable in self.spec["env"]:
            if "value" in variable:
                env[variable["name"]] = variable["value"]
            else:
                path = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
                env[variable["name"]] = functools.reduce(operator.getitem, path, self.pod)
        return env

    def _source(self, volume: Json) -> Path:
        """Makes the volume, or brings it up to date."""
        path = volume.get("hostPath", {}).get("path", f"/pods/{self.id}/{volume['name']}")
        source = on_host(self.pod["spec"]["nodeName"], path)
        source.mkdir(parents=True, exist_ok=True)
        if reference := volume.get("secret"):
            secret = self.api.get(f"{self.scope}/secrets/{reference['secretName']}")
            data = secret["data"] if secret else {}
            for item in reference["items"]:
                if item["key"] in data:
                    # As under kubelet, a reader never sees half a file.
                    (source / "..new").write_bytes(base64.b64decode(data[item["key"]]))
                    (source / "..new").rename(source / item["path"])
        if reference := volume.get("configMap"):
            files = self.api.get(f"{self.scope}/configmaps/{reference['name']}")["data"]
            for name, text in files.items():
                (source / name).write_text(text)
        # The only projected volume is the one that admission adds for the service account.
        if "projected" in volume:
            account = self.pod["spec"]["serviceAccountName"]
            pod = {key: self.pod["metadata"][key] for key in ("name", "uid")}
            spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", **pod}}
            tokens = f"{self.scope}/serviceaccounts/{account}/token"
            request = self.api.create(tokens, account, spec=spec)
            (source / "token").write_text(request["status"]["token"])
            (source / "namespace").write_text(self.pod["metadata"]["namespace"])
            shutil.copy(CERTIFICATE, source / "ca.crt")
        return source

    def _confinement(self) -> list[str]:
        capabilities = self.spec["securityContext"]["capabilities"]
        if capabilities.get("drop") != ["ALL"]:
            return []
        kept = "".join(f",+{name.lower()}" for name in capabilities.get("add", []))
        return ["setpriv", "--inh-caps=-all", f"--bounding-set=-all{kept}"]

    def _resolve(self, command: list[str]) -> list[str]:
        directory = OTHER_IMAGES.get(self.spec["image"].rpartition(":")[2], BIN)
        return [str(directory / Path(command[0]).name), *command[1:]]

    def passes(self, kind: str) -> bool:
        if not (probe := self.spec.get(kind)):
            return True
        if http := probe.get("httpGet"):
            try:
                fetch(f"http://{http['host']}:{http['port']}{http['path']}")
            except OSError:
                return False
            return True
        inside = ["nsenter", "--mount", f"--target={self.process.pid}"]
        command = [*inside, *self._resolve(probe["exec"]["command"])]
        done = subprocess.run(command, env=self.env, capture_output=True, check=False)
        return done.returncode == 0

    def refresh_secrets(self) -> None:
        for volume in self.pod["spec"]["volumes"]:
            if "secret" in volume:
                self._source(volume)

    def sync(self, pod: Json, probe_again: bool) -> None:
        """Does what the pod's state asks. A container that exits is not restarted."""
        path = f"{self.scope}/pods/{self.name}"
        code = self.process.poll()
        if "deletionTimestamp" in pod["metadata"]:
            if code is not None:
                self.api.delete(path)
            elif not self.stopping:
                self.stopping = True
                self.process.terminate()
            return

        self.started = code is None and (self.started or self.passes("startupProbe"))
        ready = self.started and (self.ready and not probe_again or self.passes("readinessProbe"))
        phase = "Running"
        if code is not None and pod["spec"]["restartPolicy"] == "Never":
            phase = "Failed" if code else "Succeeded"
        if (phase, ready) != (pod["status"]["phase"], self.ready):
            conditions = [{"type": "Ready", "status": str(ready)}]
            status = {"phase": phase, "conditions": conditions, "hostIP": HOST, "podIP": HOST}
            self.api.patch(f"{path}/status", status=status)
            self.ready = ready
