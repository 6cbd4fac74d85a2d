"""The chart's `profiles`, with pods of several namespaces."""

import os

from common.chart import roll_out
from common.support import simulator
from rig import Case, serving
from shim import Sandbox

SUBNETS = os.environ["AZURE_SUBNET_ID"].rpartition("/")[0]
SIZES = {"a": "Standard_DC4as_v5", "b": "Standard_DC2ads_v5", "c": "Standard_EC4as_v5"}


class Profiles(Case):
    def profile(self, team: str, **settings: object) -> dict[str, object]:
        name = f"{self.namespace}-{team}"
        self.api.create("/api/v1/namespaces", name)
        self.api.create(f"/api/v1/namespaces/{name}/serviceaccounts", "app")
        return {"name": team, "namespaces": [name], "settings": settings}

    def pod_of(self, team: str, name: str, profile: str = "") -> Sandbox:
        namespace = f"{self.namespace}-{team}"
        containers = [{"name": "app", "image": "registry.test/app"}]
        spec = {"nodeName": self.node.name, "serviceAccountName": "app", "containers": containers}
        pods = f"/api/v1/namespaces/{namespace}/pods"
        self.api.create(pods, name, spec=spec)
        annotations = {"peerpod-azure/profile": profile}
        self.api.patch(f"{pods}/{name}", metadata={"annotations": annotations})
        sandbox = Sandbox(self.node, namespace, name)
        self.addCleanup(sandbox.hang_up)
        return sandbox

    def test_each_namespace_gets_its_own_vms_and_no_others(self) -> None:
        self.addCleanup(roll_out)
        gateway = simulator(f"/resources?id={SUBNETS}/peerpods")["properties"]["natGateway"]
        profiles = [self.profile("broken", SUBNET_ID=f"{SUBNETS}/missing")]
        for number, (team, size) in enumerate(SIZES.items()):
            subnet = {"addressPrefix": f"10.226.{number}.0/24", "natGateway": gateway}
            simulator("/resources", "POST", {"id": f"{SUBNETS}/{team}", "properties": subnet})
            tags = {"cost-centre": 4711000 + number}
            settings = {"SUBNET_ID": f"{SUBNETS}/{team}", "AZURE_INSTANCE_SIZE": size, "TAGS": tags}
            profiles.append(self.profile(team, **settings))
        profiles.append({"name": "also-a", "namespaces": [f"{self.namespace}-a"]})
        roll_out(profiles=profiles)
        serving(self.node)

        sandboxes = [self.pod_of(team, f"web-{team}") for team in SIZES]
        for sandbox in sandboxes:
            sandbox.start()
        vms = {vm["tags"]["peerpod-profile"]: vm for vm in simulator("/inventory")["vms"]}
        for number, (team, size) in enumerate(SIZES.items()):
            found = (vms[team]["size"], vms[team]["tags"]["cost-centre"], vms[team]["private_ip"])
            self.assertEqual(found, (size, str(4711000 + number), f"10.226.{number}.4"))

        with self.assertRaisesRegex(Exception, "the profile broken takes no pods.*missing"):
            self.pod_of("broken", "web").start()
        with self.assertRaisesRegex(Exception, "not a profile of the namespace"):
            self.pod_of("b", "intruder", profile="a").start()
        unread = self.pod_of("a", "unread", profile="also-a")
        self.api.stop_api_server()
        try:
            with self.assertRaisesRegex(Exception, "cannot read what the pod needs.*pods/unread"):
                unread.start()
        finally:
            self.api.start_api_server()

        roll_out(profiles=[profiles[1] | {"settings": {"AZURE_SPOT": True}}])
        serving(self.node)
        for sandbox in sandboxes:
            sandbox.check()
        self.finish(*sandboxes)
