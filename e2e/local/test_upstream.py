"""The binary as the image of upstream's chart: its entry point, settings, RBAC and probe."""

import os
from pathlib import Path

from common.chart import CREDENTIALS, await_rollout, settings
from common.support import run, until
from kubelet import Node
from lifecycle import live_one_life
from rig import Case, serving

NAMESPACE = "confidential-containers-system"
MANIFESTS = Path(__file__).with_name("fixtures") / "upstream.yaml"


class Upstream(Case):
    def test_a_pod_lives_and_a_rollout_completes(self) -> None:
        scope = f"/api/v1/namespaces/{NAMESPACE}"
        self.api.create("/api/v1/namespaces", NAMESPACE)
        # Nodes share a network here, so port 8000 is taken. Empty values do reach the daemon.
        config = settings() | {"CLOUD_PROVIDER": "azure", "PROBE_PORT": "8010", "TAGS": ""}
        self.api.create(f"{scope}/configmaps", "peer-pods-cm", data=config)
        login = {name: os.environ[name] for name in CREDENTIALS.values()}
        self.api.create(f"{scope}/secrets", "peer-pods-secret", stringData=login)
        run("kubectl", "apply", "--namespace", NAMESPACE, "-f", MANIFESTS)
        node = Node(self.api, "worker", {"node.kubernetes.io/worker": ""})
        self.addCleanup(node.remove)

        old = serving(node)
        live_one_life(self, node)
        self.assertEqual(self.events("PeerPodVMReady"), [])
        for feature in [
            "events are not recorded",
            "not tagged with the cluster's UID",
            "shows no versions",
        ]:
            self.assertEqual(old.log().count(feature), 1, f"warnings that {feature}")

        run("kubectl", "rollout", "restart", "daemonset", "--namespace", NAMESPACE)
        await_rollout("cloud-api-adaptor-daemonset", NAMESPACE)
        new = serving(node)
        self.assertIsNot(new, old)
        mine = {"kata.peerpods.io/caa-owner": new.pod["metadata"]["uid"]}
        until("it owns the node", lambda: self.api.get(node.url)["metadata"]["annotations"] == mine)
        sandbox = self.pod("later", node)
        sandbox.start()
        sandbox.check()
        self.finish(sandbox)
