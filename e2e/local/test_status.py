"""What an operator sees from a laptop: `status`, `bundle` and `--from-cluster`."""

import base64
import gzip
import json
import os
import re
import tarfile
from pathlib import Path

from common.chart import SYSTEM
from common.support import Json, simulator, until
from lifecycle import add_secret, encoded
from rig import Case

from cli import LOGIN, peerpod, status, succeed

SETTINGS = f"/api/v1/namespaces/{SYSTEM}/configmaps/peer-pods-cm"
ROLE = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{SYSTEM}/roles/peerpod-azure"
LEASES = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
RULES_OF_0_1 = [
    LEASES | {"verbs": ["create"]},
    LEASES | {"verbs": ["get", "patch"], "resourceNames": ["peerpod-azure-sweep"]},
]
TOKEN = "/run/secrets/kubernetes.io/serviceaccount/token"


class Status(Case):
    def await_row(self, pods: int) -> Json:
        def row() -> Json:
            found = status()["nodes"].get(self.node.name)
            return found if found and found["pods"] == pods else None

        return until(f"status shows {pods} pods", row)

    def add_settings(self, **settings: str) -> None:
        """Only to the ConfigMap. The running daemon does not see them."""
        self.addCleanup(self.api.patch, SETTINGS, data=dict.fromkeys(settings))
        self.api.patch(SETTINGS, data=settings)

    def test_status_shows_a_nodes_versions_and_pods(self) -> None:
        sandbox = self.pod("web")
        sandbox.start()
        version = succeed("--version").split()[1]
        expected = {"healthy": True, "reason": "Ready", "limit": 10}
        expected |= {"daemon_version": version, "relay_version": version}
        expected |= {"warm_vms": 0, "stuck_deletions": 0}
        row = self.await_row(pods=1)
        self.assertEqual({key: row[key] for key in expected}, expected)
        self.assertRegex(succeed("status", "--context=e2e", "--wait"), rf"node-1 .*{version}")

        unknown = peerpod("status", "--context=elsewhere")
        self.assertNotEqual(unknown.returncode, 0)
        self.assertIn("elsewhere", unknown.stderr)
        self.finish(sandbox)
        self.await_row(pods=0)

    def test_status_gives_the_reason_when_pod_security_refuses_our_pods(self) -> None:
        label = {"pod-security.kubernetes.io/enforce": "baseline"}
        self.api.patch(f"/api/v1/namespaces/{self.namespace}", metadata={"labels": label})
        daemon_sets = f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets"
        spec = self.api.get(f"/apis/apps/v1/namespaces/{SYSTEM}/daemonsets/peerpod-azure")["spec"]
        spec["template"]["spec"] |= {"serviceAccountName": "default", "serviceAccount": "default"}
        ours = {"name": "second", "labels": spec["template"]["metadata"]["labels"]}
        self.api.create(daemon_sets, "second", metadata=ours, spec=spec)
        self.addCleanup(self.api.delete, f"{daemon_sets}/second")

        def complaint() -> str:
            return peerpod("status", POD_NAMESPACE=self.namespace).stderr

        until("status has the reason", lambda: "violates PodSecurity" in complaint())
        self.assertIn("enforce=privileged", complaint())
        self.assertNotIn("context", complaint())
        self.assertEqual(peerpod("status").returncode, 1)

    def test_a_bundle_has_what_a_report_needs_and_neither_it_nor_status_has_a_secret(self) -> None:
        login = {"registry.test": {"auth": encoded("ann:hunter2")}}
        add_secret(self, "pull", ".dockercfg", login)
        sandbox = self.pod("web", imagePullSecrets=[{"name": "pull"}, {"name": "absent"}])
        sandbox.start()
        warning = self.await_event("PeerPodWarning")
        toml = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = 'hunter2'\n"
        initdata = base64.b64encode(gzip.compress(toml.encode())).decode()
        self.add_settings(INITDATA=initdata, HTTPS_PROXY="http://ann:hunter2@127.0.0.1:1")

        archive = Path(f"/run/{self.namespace}.tar.gz")
        done = peerpod("bundle", f"--file={archive}", **LOGIN)
        self.assertEqual(done.returncode, 0, done)
        with tarfile.open(archive) as tar:
            files = {it.name: tar.extractfile(it).read().decode() for it in tar if it.isfile()}
        (relay,) = self.node.running("relay")
        for name, words in [
            ("version", succeed("--version").split()[1]),
            ("settings", os.environ["AZURE_IMAGE_ID"]),
            ("settings", "INITDATA"),
            ("status", self.node.name),
            ("events", warning[:20]),
            (self.daemon.name, sandbox.vm),
            (relay.name, relay.log().splitlines()[0]),
            ("metrics", 'peerpod_sandboxes{state="running"} 1'),
        ]:
            found = [path for path, text in files.items() if name in path and words in text]
            self.assertTrue(found, f"no {name} with {words} among {list(files)}")

        forwarder = json.loads(simulator(f"/guests/{sandbox.vm}")["files"]["/run/peerpod/apf.json"])
        secrets = {
            "the client secret": LOGIN["AZURE_CLIENT_SECRET"],
            "the client secret, as a Secret holds it": encoded(LOGIN["AZURE_CLIENT_SECRET"]),
            "a password": "hunter2",
            "the pull secret": encoded("ann:hunter2"),
            "initdata": initdata,
            "the caller's token": self.api.token,
            "the daemon's token": self.daemon.read(TOKEN),
            "one of Azure's tokens": simulator("/tokens", "POST")["access_token"].split(".")[0],
            "the guest's key": forwarder["tls-server-key"].splitlines()[1],
            "any key": "PRIVATE KEY",
        }
        for command in (done, peerpod("status"), peerpod("status", "--output=json")):
            files[" ".join(command.args[1:])] = command.stdout + command.stderr
        for what, secret in secrets.items():
            self.assertEqual([path for path, text in files.items() if secret in text], [], what)
        self.finish(sandbox)

    def test_from_cluster_reads_the_installed_settings_below_flags_and_the_environment(
        self,
    ) -> None:
        sandbox = self.pod("web")
        sandbox.start()
        self.assertIn(sandbox.vm, succeed("vm", "list", "--from-cluster", **LOGIN))
        self.assertEqual(peerpod("vm", "list", **LOGIN).returncode, 2)
        self.finish(sandbox)

        self.add_settings(AZURE_INSTANCE_SIZE="Standard_DC4as_v5")
        check = ["check", "--from-cluster", "--context=e2e"]
        own = LOGIN | {"AZURE_INSTANCE_SIZE": "Standard_DC8as_v5"}
        for size, output in [
            ("Standard_DC4as_v5", succeed(*check, **LOGIN)),
            ("Standard_DC8as_v5", succeed(*check, **own)),
            ("Standard_DC16as_v5", succeed(*check, "--instance-size=Standard_DC16as_v5", **own)),
        ]:
            self.assertRegex(output, f"pass +size {size}")

        # The login is the caller's, never the daemon's.
        refused = peerpod(*check, **LOGIN | {"AZURE_CLIENT_SECRET": "mistyped"})
        self.assertEqual(refused.returncode, 1)
        self.assertIn("AADSTS", refused.stdout)

    def test_without_the_right_to_its_lease_the_daemon_says_so_once_and_goes_on(self) -> None:
        def denials() -> int:
            pattern = r'authorization_attempts_total{result="no-opinion"} (\d+)'
            return sum(map(int, re.findall(pattern, self.api.metrics())))

        self.await_row(pods=0)
        rules, before = self.api.get(ROLE)["rules"], len(self.daemon.log())
        self.addCleanup(self.api.patch, ROLE, rules=rules)
        enough = denials() + 3
        self.api.patch(ROLE, rules=RULES_OF_0_1)
        sandbox = self.pod("web")
        sandbox.start()
        until("it has been denied several times", lambda: denials() >= enough)
        sandbox.check()
        self.assertTrue(self.daemon.passes("readinessProbe"))
        warnings = re.findall("(?:WARN|ERROR).*", self.daemon.log()[before:])
        self.assertTrue(all("until RBAC allows it" in it for it in warnings), warnings)
        self.assertEqual(len(set(warnings)), len(warnings), warnings)
        self.assertEqual(sum("shows no versions" in it for it in warnings), 1, warnings)

        self.api.patch(ROLE, rules=rules)
        self.await_row(pods=1)
        self.finish(sandbox)
