"""`helm uninstall`, with the chart's hook run by the real scheduler and under its own RBAC."""

import json

from common.chart import SYSTEM, helm_uninstall, report, roll_out
from common.support import azure_resources, run, until, vms
from rig import Case
from shim import Sandbox

from cli import LOGIN, peerpod, succeed

KINDS = "daemonsets,pods,services,configmaps,secrets,serviceaccounts,leases,roles,rolebindings"


class Uninstall(Case):
    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(roll_out)
        self.watch(self.node)
        until("the node is ready", lambda: self.condition(self.node).get("status") == "True")

    def start_pod(self) -> Sandbox:
        sandbox = self.pod("web")
        sandbox.start()
        self.assertTrue(self.peer_pod(sandbox)["metadata"]["finalizers"])
        return sandbox

    def assert_nothing_is_left(self) -> None:
        self.assertEqual(azure_resources(), [])
        until("kubelet has seen it", lambda: self.allocatable(self.node) is None)
        node = self.api.get(self.node.url)
        del node["metadata"]["managedFields"]
        self.assertNotIn("peerpod", json.dumps(node).lower())

        names = run("kubectl", "get", KINDS, "--namespace", SYSTEM, "--output=name")
        self.assertEqual(names.split(), ["serviceaccount/default"])
        names = run("kubectl", "get", "clusterroles,clusterrolebindings", "--output=name")
        self.assertNotIn("peerpod", names)
        held = "--output=jsonpath={.items[*].metadata.finalizers}"
        self.assertEqual(run("kubectl", "get", "peerpods", "--all-namespaces", held), "")
        self.assertEqual(peerpod("status").returncode, 1)

    def test_it_refuses_while_a_vm_exists_and_then_leaves_nothing(self) -> None:
        sandbox = self.start_pod()
        self.assertRaisesRegex(AssertionError, self.node.name, helm_uninstall)
        sandbox.check()
        self.assertEqual(self.node.running("daemon"), [self.daemon])
        self.assertEqual(self.capacity(self.node), "10")

        self.finish(sandbox)
        self.await_release(sandbox)
        until("the node reports no VM", lambda: report(self.api, self.node.name)["vms"] == 0)
        self.uninstall()
        self.assert_nothing_is_left()

    def test_forced_under_a_running_pod_and_a_pool_it_leaves_nothing(self) -> None:
        self.start_pod()
        roll_out("settings.WARM_VMS=1")
        until(
            "the pool is full",
            lambda: report(self.api, self.node.name)["warm_vms"] == 1 and len(vms()) == 2,
        )

        succeed("withdraw", "--force")
        succeed("vm", "delete", "--all", "--yes", "--from-cluster", **LOGIN)
        self.uninstall()
        self.assert_nothing_is_left()
