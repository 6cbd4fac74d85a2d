"""Capacity, pull secrets, PeerPods and events, under the chart's service account."""

from lifecycle import add_secret, encoded, live_one_life, logins
from rig import CAPACITY, Case
from shim import Refused
from support import run, simulator, until


class Pods(Case):
    def test_a_pod_lives_with_its_pull_secrets_and_peer_pod(self) -> None:
        live_one_life(self, self.node)
        self.assertNotIn("RBAC", self.daemon.log())

    def test_capacity_is_restored(self) -> None:
        # Upstream's daemon removes it on exit; a kubelet that registers again zeroes it.
        for damage in [None, "0"]:
            self.api.patch(f"{self.node.url}/status", status={"capacity": {CAPACITY: damage}})
            until("capacity is back", lambda: self.capacity(self.node) == "10")

    def test_each_bad_pull_secret_gets_an_event_and_spoils_no_other(self) -> None:
        good = {"registry.test": {"auth": encoded("ann:hunter2")}}
        add_secret(self, "good", ".dockercfg", good)
        add_secret(self, "garbled", ".dockerconfigjson", "hunter2")
        add_secret(self, "huge", ".dockercfg", {"big.test": {"auth": encoded("a:" + "b" * 20000)}})
        names = ["garbled", "huge", "good", "absent"]
        sandbox = self.pod("web", imagePullSecrets=[{"name": name} for name in names])
        sandbox.start()
        self.assertEqual(logins(sandbox), good)

        self.await_event("PeerPodVMReady")
        warnings = "\n".join(self.events("PeerPodWarning"))
        for culprit in ["garbled", "big.test", "absent"]:
            self.assertIn(culprit, warnings)
        self.assertNotIn("hunter2", warnings + self.daemon.log())
        self.finish(sandbox)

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

    def test_a_failed_start_names_azures_code_and_releases_the_peer_pod(self) -> None:
        code = "RequestDisallowedByPolicy"
        fault = {"operation": "vm.put", "do": "status", "status": 403, "code": code, "times": 0}
        simulator("/faults", "POST", fault)
        self.addCleanup(simulator, "/faults", "DELETE")
        sandbox = self.pod("web")
        self.assertRaisesRegex(Refused, code, sandbox.start)

        self.assertIn(code, self.await_event("PeerPodVMFailed"))
        self.assertTrue(self.peer_pod(sandbox))
        self.await_release(sandbox)
        self.finish(sandbox)
