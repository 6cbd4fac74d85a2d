"""Capacity, pull secrets, PeerPods and events, under the chart's service account."""

import json
import re
import shutil
from base64 import urlsafe_b64encode

from common.chart import CAPACITY
from common.support import Json, fetch, run, simulator, until
from common.wire import CallFailed
from lifecycle import add_secret, encoded, live_one_life, logins
from rig import Case
from shim import Sandbox

from cli import status

DIRECT_VOLUMES = "/run/kata-containers/shared/direct-volumes"


class Pods(Case):
    def test_a_pod_lives_with_its_pull_secrets_and_peer_pod(self) -> None:
        live_one_life(self, self.node)
        self.assertNotIn("RBAC", self.daemon.log())

    def test_capacity_is_restored(self) -> None:
        # Upstream's daemon removes it on exit; a kubelet that registers again zeroes it.
        for damage in [None, "0"]:
            self.api.patch(f"{self.node.url}/status", status={"capacity": {CAPACITY: damage}})
            until("capacity is back", lambda: self.capacity(self.node) == "10")

    def test_each_bad_pull_secret_is_named_and_spoils_no_other(self) -> None:
        good = {"registry.test": {"auth": encoded("ann:hunter2")}}
        add_secret(self, "good", ".dockercfg", good)
        add_secret(self, "garbled", ".dockerconfigjson", "hunter2")
        add_secret(self, "huge", ".dockercfg", {"big.test": {"auth": encoded("a:" + "b" * 20000)}})
        # The first of these is the one too many, and repeats do not count.
        names = [f"extra-{number}" for number in range(29)]
        names += ["garbled", "huge", *["good"] * 100, "absent"]
        containers = [{"name": it, "image": f"{it}.test/app"} for it in ("registry", "big")]
        secrets = [{"name": name} for name in names]
        sandbox = self.pod("web", containers=containers, imagePullSecrets=secrets)
        sandbox.start()
        self.assertEqual(logins(sandbox), good)

        self.await_event("PeerPodVMReady")
        warnings = "\n".join(self.events("PeerPodWarning"))
        for culprit in ["garbled", "big.test", "absent"]:
            self.assertIn(culprit, warnings)
        self.assertRegex(warnings, r"name fewer. Left out: extra-0\. ")
        self.assertNotIn("hunter2", warnings + self.daemon.log())
        self.finish(sandbox)

    def test_the_daemon_reads_claims_to_tell_whose_sub_path_it_is(self) -> None:
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        names = ["disk", "share"]
        for name in names:
            claims = f"{self.scope}/persistentvolumeclaims"
            self.api.create(claims, name, spec={"volumeName": name, **spec})
        volumes = [{"name": it, "persistentVolumeClaim": {"claimName": it}} for it in names]

        def writing_to(name: str) -> Sandbox:
            mounts = [{"name": name, "mountPath": "/part", "subPath": "part"}]
            containers = [{"name": "app", "image": "registry.test/app", "volumeMounts": mounts}]
            sandbox = self.pod(name, containers=containers, volumes=volumes)
            uid = self.api.get(f"{self.scope}/pods/{name}")["metadata"]["uid"]
            target = f"/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/disk/mount"
            directory = self.node.path(DIRECT_VOLUMES) / urlsafe_b64encode(target.encode()).decode()
            directory.mkdir()
            self.addCleanup(shutil.rmtree, directory)
            disk = simulator("/disks", "POST", {"name": name})["id"]
            (directory / "mountInfo.json").write_text(json.dumps({"device": disk}))
            return sandbox

        self.assertRaisesRegex(CallFailed, "copy of the volume share", writing_to("share").start)
        allowed = writing_to("disk")
        allowed.start()
        self.finish(allowed)

    def test_describe_shows_the_vm_requested_ready_and_lost(self) -> None:
        sandbox = self.pod("web")
        sandbox.start()
        self.assertIn("Standard_DC2as_v5", self.await_event("PeerPodVMRequested"))
        self.await_event("PeerPodVMReady")
        simulator(f"/vms/{sandbox.vm}/evict", "POST")
        self.await_event("PeerPodVMLost")

        description = run("kubectl", "describe", "pod", "web", "--namespace", self.namespace)
        self.assertRegex(description, r"(?s)PeerPodVMRequested.*PeerPodVMReady.*PeerPodVMLost")
        self.finish(sandbox)
        self.await_release(sandbox)

    def test_a_refused_pod_gets_an_event_and_is_counted(self) -> None:
        def refusals() -> int:
            scrape = fetch("http://127.0.0.1:8001/metrics")
            counts = re.findall(r"peerpod_refused_creates_total{[^}]+} (\d+)", scrape)
            return sum(map(int, counts))

        def shown() -> list[Json]:
            return [it for it in status()["failures"] if it["cause"] == "NoSize"]

        # `status` counts the whole cluster's, so those of earlier tests too.
        before, shown_before = refusals(), sum(it["count"] for it in shown())
        with self.assertRaisesRegex(CallFailed, "CreateVM.*Standard_M416ms_v2"):
            self.pod("web").start(machine_type="Standard_M416ms_v2")
        self.assertIn("Standard_M416ms_v2", self.await_event("PeerPodVMFailed"))
        self.assertEqual(refusals(), before + 1)
        self.assertEqual(self.requests("vm.put"), [])

        (failure,) = shown()
        self.assertIn("Standard_M416ms_v2", failure["example"])
        self.assertEqual(failure["count"], shown_before + 1)

    def test_a_failed_start_names_azures_code_and_releases_the_peer_pod(self) -> None:
        code = "RequestDisallowedByPolicy"
        fault = {"operation": "vm.put", "do": "status", "status": 403, "code": code, "times": 0}
        simulator("/faults", "POST", fault)
        self.addCleanup(simulator, "/faults", "DELETE")
        sandbox = self.pod("web")
        self.assertRaisesRegex(CallFailed, code, sandbox.start)

        self.assertIn(code, self.await_event("PeerPodVMFailed"))
        self.assertIn(code, [it["cause"] for it in status()["failures"]])
        self.assertTrue(self.peer_pod(sandbox))
        self.await_release(sandbox)
        self.finish(sandbox)
