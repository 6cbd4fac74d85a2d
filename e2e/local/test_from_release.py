"""An upgrade from the last release's chart and binary, under running pods."""

import os
import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common.chart import CAPACITY, SYSTEM, await_rollout, helm_upgrade, roll_out
from common.support import run, until
from container import OTHER_IMAGES
from rig import Case, serving

from cli import status, succeed

BINARY, CHART = (os.environ.get(name) for name in ("RELEASED_BINARY", "RELEASED_CHART"))


@unittest.skipUnless(BINARY and CHART, "RELEASED_BINARY and RELEASED_CHART name no release")
class FromRelease(Case):
    def install_release(self) -> str:
        """Returns its version, which is its image's tag."""
        (version,) = re.findall(r"appVersion: (.*)", Path(CHART, "Chart.yaml").read_text())
        OTHER_IMAGES[version] = directory = Path("/run/released")
        directory.mkdir()
        (directory / "peerpod-azure").symlink_to(Path(BINARY).resolve(strict=True))
        self.assertIn(version, run(directory / "peerpod-azure", "--version"))

        self.uninstall()
        self.addCleanup(roll_out)
        helm_upgrade(chart=Path(CHART))
        await_rollout()
        return version

    def test_no_pod_is_disturbed(self) -> None:
        self.watch(self.node)
        released = self.install_release()
        old, (relay,) = serving(self.node), self.node.running("relay")
        for container in (old, relay):
            self.assertTrue(os.path.samefile(f"/proc/{container.process.pid}/exe", BINARY))
        sandboxes = [self.pod(f"web-{number}") for number in range(3)]
        for sandbox in sandboxes:
            sandbox.start()
        until("capacity is advertised", lambda: self.capacity(self.node) == "10")
        since = self.api.get("/api/v1/nodes")["metadata"]["resourceVersion"]

        def upgrade() -> None:
            roll_out()
            serving(self.node)
            succeed("status", "--wait")

        with ThreadPoolExecutor() as pool:
            upgraded = pool.submit(upgrade)
            while not upgraded.done():
                for sandbox in sandboxes:
                    sandbox.check()
        upgraded.result()
        self.assertEqual(old.process.wait(), 0)
        self.assertEqual(self.node.running("relay"), [relay])
        self.assertEqual((len(self.requests("vm.put")), self.requests("vm.delete")), (3, []))
        for node in self.api.history("/api/v1/nodes", since):
            self.assertEqual(node["status"]["capacity"][CAPACITY], "10")
        row = status()["nodes"][self.node.name]
        self.assertEqual((row["daemon_version"], row["pods"]), (succeed("--version").split()[1], 3))
        self.assertNotEqual(row["daemon_version"], released)

        # The released relay serves the new daemon's pods too, until someone replaces it.
        sandboxes.append(self.pod("later"))
        sandboxes[-1].start()
        for sandbox in sandboxes:
            sandbox.check()
        self.finish(*sandboxes)
        for sandbox in sandboxes:
            self.await_release(sandbox)
        run("kubectl", "delete", "pod", relay.name, "--namespace", SYSTEM)
        (new,) = until("a new relay runs", lambda: self.node.running("relay"))
        until("it is ready", lambda: new.ready)
