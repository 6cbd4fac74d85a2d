"""`helm upgrade`, carried out by the real DaemonSet controller and scheduler."""

import signal
from concurrent.futures import ThreadPoolExecutor

from common.chart import await_rollout, helm_upgrade, roll_out
from common.support import simulator, until
from container import Container
from rig import Case, serving


class Rollout(Case):
    def newcomer(self, known: set[str]) -> Container:
        def daemons() -> list[Container]:
            new = [it for uid, it in list(self.node.containers.items()) if uid not in known]
            return [it for it in new if it.spec["name"] == "daemon"]

        (daemon,) = until("a new daemon starts", daemons)
        return daemon

    def test_pods_run_through_an_upgrade_in_which_two_daemons_overlap(self) -> None:
        self.addCleanup(roll_out)
        sandboxes = [self.pod(f"web-{number}") for number in range(3)]
        for sandbox in sandboxes:
            sandbox.start()
        (relay,), old, known = self.node.running("relay"), self.daemon, set(self.node.containers)
        changes = ["image.tag=next", "settings.PEERPODS_LIMIT_PER_NODE=7"]

        def upgrade() -> Container:
            # Frozen, the old daemon keeps the lock for as long as the test needs the overlap.
            old.process.send_signal(signal.SIGSTOP)
            try:
                helm_upgrade(*changes)
                new = self.newcomer(known)
                until("the new daemon is ready", lambda: new.ready and old.stopping)
                until("it waits", lambda: "waiting for the journal's lock" in new.log())
                self.assertEqual(self.node.running("daemon"), [old, new])
                self.assertEqual(self.capacity(self.node), "10")
            finally:
                old.process.send_signal(signal.SIGCONT)
            await_rollout()
            # Once more, to see that Helm does not wait for the old relay.
            helm_upgrade(*changes, flags=["--wait"])
            return serving(self.node)

        with ThreadPoolExecutor() as pool:
            upgraded = pool.submit(upgrade)
            while not upgraded.done():
                for sandbox in sandboxes:
                    sandbox.check()
        self.assertIsNot(upgraded.result(), old)
        self.assertEqual(old.process.wait(), 0)
        until("the new limit is advertised", lambda: self.capacity(self.node) == "7")

        self.assertTrue(relay.stopping)
        self.assertEqual(len(self.node.running("relay")), 2)
        self.assertEqual((len(self.requests("vm.put")), self.requests("vm.delete")), (3, []))
        sandboxes.append(self.pod("later"))
        sandboxes[-1].start()
        for sandbox in sandboxes:
            sandbox.check()
            self.assertTrue(self.peer_pod(sandbox)["metadata"]["finalizers"])
        self.finish(*sandboxes)
        for sandbox in sandboxes:
            self.await_release(sandbox)
        until("the old relay has left with its last pod", lambda: relay.process.poll() == 0)

    def test_a_bad_secret_stalls_the_rollout_with_the_old_daemon_serving(self) -> None:
        self.addCleanup(roll_out)
        self.watch(self.node)
        known = set(self.node.containers)
        helm_upgrade("credentials.clientSecret=mistyped")
        new = self.newcomer(known)
        self.assertEqual(until("the new daemon gives up", new.process.poll), 1)
        self.assertIn("AADSTS", new.log())

        # The old daemon's file now has the bad secret too, and it must log in afresh.
        mounted = self.daemon.env["AZURE_CLIENT_SECRET_FILE"]
        until("kubelet has passed it on", lambda: self.daemon.read(mounted) == "mistyped")
        checks = len(self.requests("permissions.list"))

        def has_rechecked() -> bool:
            self.assertTrue(self.daemon.ready, "the old daemon took up the bad secret")
            return len(self.requests("permissions.list")) > checks

        until("it has rechecked its login", has_rechecked)
        simulator("/tokens", "DELETE")
        sandbox = self.pod("web")
        sandbox.start()
        sandbox.check()
        self.assertIs(serving(self.node), self.daemon)
        self.assertTrue(self.daemon.passes("readinessProbe"))
        self.assertEqual(self.capacity(self.node), "10")
        self.finish(sandbox)

    def test_capacity_outlasts_the_daemon(self) -> None:
        until("capacity is advertised", lambda: self.capacity(self.node) == "10")
        self.daemon.process.terminate()
        self.daemon.process.wait()
        self.assertEqual(self.capacity(self.node), "10")
        self.api.delete(f"{self.daemon.scope}/pods/{self.daemon.name}")
