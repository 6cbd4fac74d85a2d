"""The chart's pre-delete hook, in our image and as the unprivileged user of its manifest."""

import node
from case import Case
from common.chart import CAPACITY, CONDITION, SYSTEM, helm_uninstall, report
from common.support import until

import cluster


class Uninstall(Case):
    def tearDown(self) -> None:
        cluster.install()
        super().tearDown()

    def test_it_refuses_under_a_pod_and_then_withdraws_the_node(self) -> None:
        self.run_pod()
        self.assertRaisesRegex(AssertionError, node.NAME, helm_uninstall)
        self.assertEqual(self.execute("web", "echo here"), "here\n")

        self.kubectl("delete", "pod", "web")
        self.await_one_vm_for_each_pod()
        until("no node reports a VM", lambda: report(self.api, node.NAME)["vms"] == 0)
        helm_uninstall()
        pods = f"/api/v1/namespaces/{SYSTEM}/pods"
        until("our pods are gone", lambda: not self.api.get(pods)["items"])

        def withdrawn() -> bool:
            status = self.api.get(f"/api/v1/nodes/{node.NAME}")["status"]
            return CAPACITY not in str(status) and CONDITION not in str(status)

        until("kubelet reports neither capacity nor condition", withdrawn)
