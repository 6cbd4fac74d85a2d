"""A node that cannot start pods says so, and the real scheduler sends them to the other."""

import base64
import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.error import HTTPError

from common.chart import CAPACITY, CONDITION, SYSTEM, helm_upgrade
from common.support import Json, fetch, simulator, until
from common.wire import CallFailed
from rig import HOSTNAME, Case, serving
from shim import Sandbox

from cli import peerpod, status

CLIENT = "33333333-3333-4333-8333-333333333333"
METRICS = "127.0.0.1:8011"
PROBE_PORT = "8012"
SECRET = f"/api/v1/namespaces/{SYSTEM}/secrets/peer-pods-secret"
WRITE_VMS = "Microsoft.Compute/virtualMachines/write"
SCARCE = ["Standard_DC4as_v5", "Standard_DC8as_v5"]
# How long a fault must last, by the clock.
GRACE = 30 / int(os.environ["TIME_SCALE"])


def set_client(**fields: Json) -> None:
    simulator("/scenario", "PATCH", {"clients": {CLIENT: fields}})


class Health(Case):
    """The faults befall `self.second`, which has a login of its own."""

    def setUp(self) -> None:
        super().setUp()
        set_client(secret=os.environ["AZURE_CLIENT_SECRET"])
        self.addCleanup(simulator, "/scenario", "PATCH", {"clients": {CLIENT: None}})
        own = {"AZURE_CLIENT_ID": CLIENT, "METRICS_ADDR": METRICS, "PROBE_PORT": PROBE_PORT}
        own["AZURE_INSTANCE_SIZES"] = ",".join(["Standard_DC2as_v5", *SCARCE])
        # At the suite's pace, each recheck would keep the test waiting for 15 s.
        self.second = self.add_node("node-2", TIME_SCALE="50", **own)
        self.watch(self.node, self.second)
        for node in (self.node, self.second):
            until("it takes pods", lambda node=node: self.allocatable(node) == "10")
            until("it says so", lambda node=node: self.condition(node).get("status") == "True")
        self.since = self.api.get("/api/v1/nodes")["metadata"]["resourceVersion"]

    def nodes_that_were_unwell(self) -> set[str]:
        """At any moment of this test, by their condition or their capacity."""
        found = set()
        for node in self.api.history("/api/v1/nodes", self.since):
            conditions = {it["type"]: it["status"] for it in node["status"]["conditions"]}
            if (conditions[CONDITION], node["status"]["capacity"][CAPACITY]) != ("True", "10"):
                found.add(node["metadata"]["name"])
        return found

    def submit(self, name: str, **spec: Json) -> None:
        app = {"name": "app", "image": "registry.test/app", "resources": {"limits": {CAPACITY: 1}}}
        self.api.create(f"{self.scope}/pods", name, spec={"containers": [app], **spec})
        self.addCleanup(self.api.delete, f"{self.scope}/pods/{name}")

    def submit_for_second(self, name: str) -> None:
        self.submit(name, nodeSelector={HOSTNAME: self.second.name})

    def submit_preferring_second(self, name: str) -> None:
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["node-2"]}]}
        rule = "preferredDuringSchedulingIgnoredDuringExecution"
        self.submit(name, affinity={"nodeAffinity": {rule: [{"weight": 100, "preference": term}]}})

    def scheduled(self, name: str) -> Sandbox:
        path = f"{self.scope}/pods/{name}"
        chosen = until("it is scheduled", lambda: self.api.get(path)["spec"].get("nodeName"))
        (node,) = [it for it in (self.node, self.second) if it.name == chosen]
        sandbox = Sandbox(node, self.namespace, name)
        self.addCleanup(sandbox.hang_up)
        return sandbox

    def await_refusal(self, name: str) -> None:
        def refused() -> bool:
            pod = self.api.get(f"{self.scope}/pods/{name}")
            self.assertNotIn("nodeName", pod["spec"])
            return f"Insufficient {CAPACITY}" in json.dumps(pod["status"])

        until("the scheduler finds no room", refused)

    def assert_health(self, reason: str, cause: str, capacity: int) -> None:
        """Waits for the condition, and then looks in each other place where health shows."""
        healthy, daemon = reason == "Ready", serving(self.second)
        until(f"it is {reason}", lambda: self.condition(self.second).get("reason") == reason)
        condition = self.condition(self.second)
        self.assertEqual(condition["status"], str(healthy))
        self.assertIn(cause, condition["message"])

        code, text = readyz()
        self.assertEqual(code, 200 if healthy else 503)
        self.assertIn(cause, text)
        self.assertTrue(daemon.passes("livenessProbe"))
        self.assertIn(f"\npeerpod_ready {int(healthy)}\n", fetch(f"http://{METRICS}/metrics"))
        until("its pod follows", lambda: daemon.ready == healthy)
        until("its capacity follows", lambda: self.allocatable(self.second) == str(capacity))

        rows = status()["nodes"]
        self.assertEqual((rows["node-1"]["healthy"], rows["node-2"]["healthy"]), (True, healthy))
        self.assertEqual(rows["node-2"]["reason"], reason)
        table = peerpod("status")
        self.assertEqual(table.returncode, 0 if healthy else 1)
        self.assertIn(cause, table.stdout)

    @contextmanager
    def without_role(self) -> Iterator[None]:
        set_client(denied_actions=[WRITE_VMS])
        yield
        set_client(denied_actions=[])

    @contextmanager
    def without_secret(self) -> Iterator[None]:
        set_client(secret="rotated-secret")
        simulator("/tokens", "DELETE")
        yield
        # Helm would refuse to change a field that someone else has written since.
        self.addCleanup(helm_upgrade)
        self.addCleanup(self.api.delete, SECRET)
        rotated = base64.b64encode(b"rotated-secret").decode()
        self.api.patch(SECRET, data={"AZURE_CLIENT_SECRET": rotated})

    @contextmanager
    def without_relay(self) -> Iterator[None]:
        (relay,) = self.second.running("relay")
        relay.process.send_signal(signal.SIGSTOP)
        yield
        relay.process.send_signal(signal.SIGCONT)

    def test_a_node_that_loses_its_role_secret_or_relay_takes_no_pods_until_it_is_back(
        self,
    ) -> None:
        daemon = serving(self.second)
        self.submit_preferring_second("first")
        running = [self.scheduled("first")]
        self.assertIs(running[0].node, self.second)
        running[0].start()

        for fault, reason, cause in [
            (self.without_role, "RoleMissing", WRITE_VMS),
            (self.without_secret, "LoginFailed", "AADSTS"),
            (self.without_relay, "RelayDown", "relay"),
        ]:
            waiting, moved = f"waiting-{reason.lower()}", f"moved-{reason.lower()}"
            with fault():
                self.assert_health(reason, cause, sum(it.node is self.second for it in running))
                self.submit_for_second(waiting)
                self.await_refusal(waiting)
                self.submit_preferring_second(moved)
                running.append(self.scheduled(moved))
                self.assertIs(running[-1].node, self.node)
                running[-1].start()
                if reason != "RelayDown":
                    running[0].check()

            self.assert_health("Ready", "", 10)
            running.append(self.scheduled(waiting))
            running[-1].start()
            for sandbox in running:
                sandbox.check()

        self.assertIs(serving(self.second), daemon)
        self.assertEqual(self.requests("vm.delete"), [])
        self.finish(*running)
        self.assertEqual(self.nodes_that_were_unwell(), {self.second.name})

    def test_a_500_a_storm_of_429s_and_a_shortage_change_nothing(self) -> None:
        self.addCleanup(simulator, "/faults", "DELETE")
        self.addCleanup(simulator, "/scenario", "PATCH", {"shortages": []})

        simulator("/faults", "POST", {"operation": "vm.put", "do": "status", "status": 500})
        web = self.pod("web", self.second)
        web.start()
        self.assertEqual(self.requests("vm.put")[0]["status"], 500)

        simulator("/scenario", "PATCH", {"shortages": [{"size": size} for size in SCARCE]})
        for number, size in enumerate(SCARCE):
            refused = self.pod(f"short-{number}", self.second)
            self.assertRaisesRegex(CallFailed, "AllocationFailed", refused.start, machine_type=size)
            refused.stop()

        def has_outlasted_a_recheck() -> bool:
            times = [it["at"] for it in self.requests("permissions.list") if it["status"] == 429]
            return bool(times) and times[-1] - times[0] > 2 * GRACE

        for method in ("GET", "PUT"):
            storm = {"method": method, "do": "throttle", "shape": "arm", "retry_after": 1}
            simulator("/faults", "POST", storm | {"times": 0})
        throttled = self.pod("throttled", self.second)
        self.assertRaisesRegex(CallFailed, "429", throttled.start)
        until("the storm has outlasted a recheck", has_outlasted_a_recheck)
        self.assert_health("Ready", "", 10)
        simulator("/faults", "DELETE")
        web.check()
        self.finish(web, throttled)
        self.assertEqual(self.nodes_that_were_unwell(), set())


def readyz() -> tuple[int, str]:
    try:
        return 200, fetch(f"http://127.0.0.1:{PROBE_PORT}/readyz")
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
