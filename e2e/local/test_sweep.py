"""The cluster-wide sweep: what it deletes, who does it, and when it must hold back."""

from common.chart import SYSTEM, report, roll_out
from common.support import run, simulator, until, vms
from container import BIN
from rig import Case, serving

DAEMON_SET = f"/apis/apps/v1/namespaces/{SYSTEM}/daemonsets/peerpod-azure"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases"
LEASE = f"{LEASES}/peerpod-azure-sweep"
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/peerpod-azure"
AN_HOUR = 3600


class Sweep(Case):
    def setUp(self) -> None:
        super().setUp()
        self.uid = self.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]

    def seed(
        self, name: str, age: int = AN_HOUR, cluster_uid: str = "", node: str = "gone"
    ) -> None:
        """A VM with the tags that the daemon of a node that is now gone would have given it."""
        tags = {
            "cluster": self.uid,
            "cluster-uid": cluster_uid or self.uid,
            "node": node,
            "sandbox": "0" * 64,
        }
        tags |= {"namespace": self.namespace, "pod": name}
        tags = {f"peerpod-{key}": value for key, value in tags.items()}
        simulator("/vms", "POST", {"name": name, "tags": tags, "age": age, "foreign": False})

    def let_sweeps_pass(self) -> None:
        # Each round starts by listing Azure. A daemon's rarer sweep for its own node lists too.
        enough = len(self.requests("vm.list")) + 5
        until("several sweeps have run", lambda: len(self.requests("vm.list")) >= enough)

    def reporting_nodes(self) -> list[str]:
        leases = [it for it in self.api.get(LEASES)["items"] if ".node." in it["metadata"]["name"]]
        return [lease["spec"]["holderIdentity"] for lease in leases]

    def deleted(self) -> list[str]:
        return [request["path"].rsplit("/")[-1] for request in self.requests("vm.delete")]

    def test_a_deleted_nodes_vm_is_swept_by_exactly_one_of_two_daemons(self) -> None:
        self.addCleanup(roll_out)
        roll_out("settings.SWEEP_GRACE=1s")
        survivors = [self.node, self.add_node("node-2")]
        lost = self.add_node("node-3")
        sandbox = self.pod("web", lost)
        sandbox.start()
        until("the node reports its VM", lambda: report(self.api, lost.name)["vms"] == 1)

        lost.power_off()
        self.let_sweeps_pass()
        self.assertEqual(self.deleted(), [], "its node still exists")
        self.api.delete(lost.url)
        self.let_sweeps_pass()
        self.assertEqual(self.deleted(), [], "its pod still exists")
        self.assertIn(lost.name, self.reporting_nodes(), "withdraw must know of its VM")

        self.api.delete(f"{self.scope}/pods/web")
        self.finish()
        self.let_sweeps_pass()
        self.assertEqual(self.deleted(), [sandbox.vm])
        sweepers = [node for node in survivors if sandbox.vm in serving(node).log()]
        self.assertEqual(len(sweepers), 1)
        self.assertIn(self.api.get(LEASE)["spec"]["holderIdentity"], ["node-1", "node-2"])
        until("the sweep releases the PeerPod", lambda: not self.peer_pod(sandbox))
        until("its report goes", lambda: lost.name not in self.reporting_nodes())

    def test_a_ready_node_that_loses_its_daemon_loses_its_orphans_and_its_capacity(self) -> None:
        left = self.add_node("node-2")
        until("it offers capacity", lambda: self.capacity(left) == "10")
        until("it reports", lambda: left.name in self.reporting_nodes())
        selector = self.api.get(DAEMON_SET)["spec"]["template"]["spec"]["nodeSelector"]
        self.api.patch(left.url, metadata={"labels": dict.fromkeys(selector)})
        until("its daemon has gone", lambda: not left.running("daemon"))
        self.seed("orphan", node=left.name)
        self.let_sweeps_pass()
        self.assertEqual(self.deleted(), [], "its report is still current")

        long_ago = "2020-01-01T00:00:00.000000Z"
        self.api.patch(f"{LEASES}/peerpod-azure.node.{left.name}", spec={"renewTime": long_ago})
        self.finish()
        until("its capacity goes", lambda: self.capacity(left) is None)
        until("its report goes", lambda: left.name not in self.reporting_nodes())

    def test_young_vms_and_other_clusters_vms_are_left(self) -> None:
        self.seed("young", age=0)
        self.seed("theirs", cluster_uid="another")
        self.seed("old")
        until("the old VM is swept", lambda: "old" not in vms())
        self.let_sweeps_pass()
        self.assertEqual(self.deleted(), ["old"])
        for name in ["young", "theirs"]:
            simulator(f"/vms/{name}/evict", "POST")
        self.finish()

    def test_vm_sweep_applies_the_same_rule_by_hand(self) -> None:
        # Too young for the daemons, so that only the command can be the one to delete it.
        self.seed("orphan", age=60)
        sweep = ["env", "--unset=CLUSTER_NAME", str(BIN / "peerpod-azure"), "vm", "sweep"]
        self.assertIn("orphan", run(*sweep, "--sweep-grace=30s"))
        self.assertEqual(self.deleted(), [])
        run(*sweep, "--sweep-grace=30s", "--delete")
        self.finish()

    def test_a_holder_that_cannot_list_azure_lets_the_lease_go(self) -> None:
        self.add_node("node-2")
        holder = until("a node has the Lease", lambda: self.api.get(LEASE))["spec"][
            "holderIdentity"
        ]
        fault = {
            "operation": "vm.list",
            "do": "status",
            "status": 403,
            "code": "Denied",
            "times": 0,
        }
        simulator("/faults", "POST", fault)
        self.addCleanup(simulator, "/faults", "DELETE")
        until("the other takes it", lambda: self.api.get(LEASE)["spec"]["holderIdentity"] != holder)

    def test_nothing_is_deleted_while_a_list_fails(self) -> None:
        rules = self.api.get(ROLE)["rules"]
        self.addCleanup(self.api.patch, ROLE, rules=rules)
        self.api.patch(ROLE, rules=[rule for rule in rules if rule["resources"] != ["pods"]])
        self.let_sweeps_pass()
        self.seed("orphan")
        self.let_sweeps_pass()
        self.assertEqual(self.deleted(), [])

        self.api.patch(ROLE, rules=rules)
        self.finish()

    def test_nothing_is_deleted_while_the_api_server_is_down(self) -> None:
        sandbox = self.pod("web")
        sandbox.start()
        # It goes at the worst moment: when a sweep has the Lease and is listing Azure.
        simulator("/faults", "POST", {"operation": "vm.list", "do": "hold"})
        until("a sweep is under way", lambda: simulator("/held"))
        self.api.stop_api_server()
        try:
            self.seed("orphan")
            simulator("/held/release", "POST")
            enough = self.daemon.log().count("/leases/") + 3
            until("more sweeps have failed", lambda: self.daemon.log().count("/leases/") >= enough)
            self.assertEqual(self.deleted(), [])
            sandbox.check()
        finally:
            self.api.start_api_server()

        until("the orphan is swept after all", lambda: "orphan" not in vms())
        sandbox.check()
        self.finish(sandbox)
