"""One of a manifest's two pods. Both have the same name, each in a namespace of its own."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack

import node
from case import RUNTIME_CLASS, codes
from common.support import Json, fetch, run, simulator, until, vms

import cluster

NAME = "web"
GATE = {"name": "e2e/prepared"}


class Pod:
    def __init__(self, is_peer: bool) -> None:
        self.is_peer = is_peer
        self.namespace = f"{'peer' if is_peer else 'runc'}-{os.urandom(4).hex()}"
        self.scope = f"/api/v1/namespaces/{self.namespace}"
        self.path = f"{self.scope}/pods/{NAME}"
        self.annotations: dict[str, str] = {}
        # Each is given the pod's UID before the pod is scheduled.
        self.preparations: list[Callable[[str], None]] = []
        # What a step has seen, for a probe to report.
        self.notes: dict[str, object] = {}
        self.undo = ExitStack()
        cluster.api.create("/api/v1/namespaces", self.namespace)

    def start(self, spec: Json) -> None:
        account = f"{self.scope}/serviceaccounts/default"
        until("the namespace has its service account", lambda: cluster.api.get(account))
        usual: Json = {"terminationGracePeriodSeconds": 1, "schedulingGates": [GATE]}
        spec = usual | {"runtimeClassName": RUNTIME_CLASS} | spec
        if not self.is_peer:
            del spec["runtimeClassName"]
        metadata = {"labels": {"app": NAME}, "annotations": self.annotations}
        created = self.create("pods", NAME, metadata=metadata, spec=spec)
        for prepare in self.preparations:
            prepare(created["metadata"]["uid"])
        cluster.api.patch(self.path, spec={"schedulingGates": None})

    def on_network(self, commands: str) -> None:
        """Has the CNI run these in the pod's network."""
        (node.CNI_SCRIPTS / f"{self.namespace}.{NAME}").write_text(commands)

    def expect(self, probe: Callable[["Pod"], object], expected: object) -> None:
        found = None

        def matches() -> bool:
            nonlocal found
            try:
                found = probe(self)
            except (AssertionError, LookupError, OSError) as not_yet:
                found = not_yet
            return bool(found == expected)

        try:
            until("it matches", matches)
        except AssertionError:
            kind = "the peer pod" if self.is_peer else "its twin under runc"
            raise AssertionError(f"{kind} gives {found!r}, not {expected!r}") from None

    def create(self, collection: str, name: str, **fields: Json) -> Json:
        return cluster.api.create(f"{self.scope}/{collection}", name, **fields)

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def sh(self, script: str, container: str = "app") -> str:
        """The script's output, less what must differ between any two pods."""
        output = self.kubectl("exec", NAME, "-c", container, "--", "sh", "-c", script)
        for address in self.status()["podIPs"]:
            output = output.replace(address["ip"], "IP")
        return output.replace(self.namespace, "NAMESPACE").strip()

    def logs(self, container: str = "app", *options: str) -> str:
        return self.kubectl("logs", NAME, "-c", container, *options).strip()

    def status(self) -> Json:
        return cluster.api.get(self.path)["status"]

    def address(self) -> str:
        return str(self.status()["podIP"])

    def is_ready(self) -> bool:
        conditions = self.status().get("conditions", [])
        return ("Ready", "True") in ((it["type"], it["status"]) for it in conditions)

    def container(self, name: str) -> Json:
        """Its status."""
        status = self.status()
        kinds = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
        return {it["name"]: it for kind in kinds for it in status.get(kind, [])}[name]

    def events(self, reason: str) -> list[Json]:
        return list(cluster.api.get(f"{self.scope}/events?fieldSelector=reason={reason}")["items"])

    def codes(self, reason: str) -> set[str]:
        return codes(self.events(reason))

    def vm(self) -> Json:
        """None under runc."""
        tag = ("peerpod-namespace", self.namespace)
        return next((vm for vm in vms().values() if tag in vm["tags"].items()), None)

    def statistics(self) -> Json:
        """Its part of kubelet's summary."""
        pods = json.loads(fetch(f"{node.READ_ONLY_API}/stats/summary"))["pods"]
        return {it["podRef"]["namespace"]: it for it in pods}[self.namespace]

    def describe(self) -> str:
        vm = self.vm()
        console = simulator(f"/guests/{vm['name']}")["console"] if vm else ""
        return self.kubectl("describe", "pods") + str(console)

    def delete(self) -> None:
        self.kubectl("delete", "pods", "--all", "--wait=false")

    def await_deletion(self) -> None:
        until("the pod is gone", lambda: not cluster.api.get(self.path))
        self.undo.close()
