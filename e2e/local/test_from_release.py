"""An upgrade from the last release's chart and binary, under running pods."""

import os
from concurrent.futures import ThreadPoolExecutor

from common.chart import CAPACITY, SYSTEM, helm_upgrade, relay_pods, released, roll_out
from common.support import run, until
from container import OTHER_IMAGES, Container
from rig import Case, serving
from shim import Sandbox

from cli import status, succeed


class FromRelease(Case):
    def setUp(self) -> None:
        super().setUp()
        self.watch(self.node)
        OTHER_IMAGES["released"] = released()
        self.uninstall()
        self.addCleanup(roll_out)
        helm_upgrade("image.tag=released", chart=released() / "chart", flags=["--wait"])

    def released_relay(self) -> Container:
        """Waits until it and the released daemon are alone."""
        until("one relay is left", lambda: len(relay_pods(self.api)) == 1)
        (relay,) = until("it runs", lambda: self.node.running("relay"))
        for container in (serving(self.node), relay):
            program = f"/proc/{container.process.pid}/exe"
            self.assertTrue(os.path.samefile(program, released() / "peerpod-azure"))
        return relay

    def start(self, name: str) -> Sandbox:
        sandbox = self.pod(name)
        sandbox.start()
        return sandbox

    def upgrade(self, *changes: str) -> None:
        roll_out(*changes, flags=["--wait=legacy"])
        serving(self.node)
        succeed("status", "--wait")

    def await_pods_by_relay(self, *counts: int) -> None:
        relays = lambda: status()["nodes"][self.node.name]["relays"]
        until(f"the relays hold {counts}", lambda: tuple(it["pods"] for it in relays()) == counts)

    def test_no_pod_is_disturbed_and_the_released_relay_leaves_with_its_last(self) -> None:
        relay, old = self.released_relay(), serving(self.node)
        sandboxes = [self.start(f"web-{number}") for number in range(3)]
        until("capacity is advertised", lambda: self.capacity(self.node) == "10")
        since = self.api.get("/api/v1/nodes")["metadata"]["resourceVersion"]

        with ThreadPoolExecutor() as pool:
            upgraded = pool.submit(self.upgrade)
            while not upgraded.done():
                for sandbox in sandboxes:
                    sandbox.check()
        upgraded.result()
        self.assertEqual(old.process.wait(), 0)
        self.assertEqual((len(self.requests("vm.put")), self.requests("vm.delete")), (3, []))
        for node in self.api.history("/api/v1/nodes", since):
            self.assertEqual(node["status"]["capacity"][CAPACITY], "10")

        later = self.start("later")
        self.await_pods_by_relay(1, 3)
        self.assertRegex(succeed("status"), rf"relay.sock +legacy +{self.namespace}/web-0, ")
        self.upgrade("image.tag=next")
        for sandbox in sandboxes:
            self.assertFalse(relay.stopping)
            sandbox.check()
            sandbox.stop()
        until("the released relay has left", lambda: relay.process.poll() == 0)
        self.await_pods_by_relay(0, 1)
        later.check()
        self.finish(later)
        self.await_pods_by_relay(0)
        for sandbox in [*sandboxes, later]:
            self.await_release(sandbox)

    def test_the_label_from_before_a_rollback_does_not_end_the_released_relay(self) -> None:
        first = self.released_relay()
        self.upgrade()
        until("the empty relay has left", lambda: first.process.poll() == 0)
        run("helm", "rollback", "peerpod-azure", "--namespace", SYSTEM, "--wait")

        second = self.released_relay()
        sandbox = self.start("web")
        self.upgrade()
        self.await_pods_by_relay(0, 1)
        self.assertFalse(second.stopping)
        sandbox.check()
        self.finish(sandbox)
        until("it has left too", lambda: second.process.poll() == 0)
