"""Which pods get a VM, what counts them, and what the others are told."""

import json
import subprocess

from case import (
    Case,
    claim,
    claim_spec,
    codes,
    container,
    local_volume,
    mounts,
    node_directory,
    peer_pod,
    quota,
)
from common.chart import CAPACITY
from common.support import TIMEOUT, until, vms

import cluster

LABELS = {"app": "web"}


def workload(pod_spec, **fields):
    template = {"metadata": {"labels": LABELS}, "spec": pod_spec}
    return {"selector": {"matchLabels": LABELS}, "template": template, **fields}


class Admission(Case):
    def refusals(self):
        return self.api.get(f"{self.scope}/events?fieldSelector=reason=PeerPodVMFailed")["items"]

    def vms_counted(self):
        used = self.api.get(f"{self.scope}/resourcequotas/vms")["status"]["used"]
        return used[f"requests.{CAPACITY}"]

    def test_a_stateful_set_on_an_ordinary_claim_is_refused_with_its_fix_in_one_event(self):
        local_volume(self.namespace)
        claims = [{"metadata": {"name": "orders"}, "spec": claim_spec(self.namespace)}]
        spec = peer_pod(container(volumeMounts=mounts(orders="/data")))
        self.apply("StatefulSet", "db", spec=workload(spec, volumeClaimTemplates=claims))

        refusal = self.await_event("PeerPodVMFailed")
        self.assertRegex(refusal, "^CopiedVolume: .*orders.*; .*peerpod-disk")
        self.assertIn(refusal, self.await_event("FailedCreatePodSandBox"))

        def tries(event):
            return event.get("series", event).get("count", 1)

        until("kubelet's third try is counted", lambda: max(map(tries, self.refusals())) >= 3)
        (event,) = self.refusals()
        self.assertEqual(
            (event["involvedObject"]["name"], codes([event])), ("db-0", {"CopiedVolume"})
        )
        self.assertEqual(self.status("db-0")["phase"], "Pending")
        self.assertEqual(self.requests("vm.put"), [])
        self.kubectl("delete", "statefulset", "db", "--cascade=foreground")

    def test_a_deployment_needs_only_the_runtime_class_and_a_quota_counts_it(self):
        quota(self.namespace, 1)
        spec = {"runtimeClassName": "peerpod", "containers": [container()]}
        self.apply("Deployment", "web", spec=workload(spec))
        self.kubectl("rollout", "status", "deployment/web", f"--timeout={TIMEOUT}s")
        self.assertEqual(self.vms_counted(), "1")

        self.kubectl("scale", "deployment/web", "--replicas=2")
        self.assertIn("exceeded quota: vms", self.await_event("FailedCreate"))
        self.assertEqual(self.vms_used(), 1)

    def test_kata_remote_with_a_limit_as_upstreams_webhook_leaves_it(self):
        quota(self.namespace, 1)
        app = container(resources={"limits": {CAPACITY: 1}})
        self.run_pod(spec=peer_pod(app, runtimeClassName="kata-remote"))
        self.assertEqual(self.vms_counted(), "1")

    def test_a_pod_that_nothing_counts_runs_until_the_node_is_full(self):
        self.addCleanup(cluster.roll_out)
        cluster.roll_out("settings.PEERPODS_LIMIT_PER_NODE=1")
        uncounted = peer_pod(runtimeClassName="kata-remote")
        self.run_pod("first", uncounted)
        self.apply("Pod", "second", spec=uncounted)
        self.assertRegex(self.await_event("PeerPodVMFailed"), "^Uncounted: ")
        self.assertEqual(self.vms_used(), 1)

        self.kubectl("delete", "pod", "first")
        self.await_ready("second")

    def test_an_allowed_difference_is_a_warning_and_check_lists_its_pod_once_it_is_not(self):
        self.addCleanup(cluster.roll_out)
        cluster.roll_out("settings.ALLOW_DIFFERENCES=CopiedVolume")
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim(self.namespace)}}
        self.run_pod(spec=peer_pod(container(volumeMounts=mounts(data="/data")), volumes=[volume]))
        self.assertRegex(self.await_event("PeerPodWarning"), "^CopiedVolume: ")
        self.assertEqual(self.refusals(), [])
        # This is what the refusal is for.
        self.assertEqual(self.execute("web", "printf new >/data/note; cat /data/note"), "new")
        self.assertEqual((node_directory(self.namespace) / "note").read_text(), "old")

        def would_be_refused(*options):
            command = ["peerpod-azure", "check", "--from-cluster", "--output=json", *options]
            done = subprocess.run(command, capture_output=True, check=False)
            pods = json.loads(done.stdout)["refused_pods"]
            return done.returncode, [(it["name"], it["findings"][0]["code"]) for it in pods]

        self.assertEqual(would_be_refused(), (0, []))
        narrowed = would_be_refused("--allow-differences=NetworkRules")
        self.assertEqual(narrowed, (1, [("web", "CopiedVolume")]))

    def test_free_node_resources_moves_requests_from_the_node_to_the_vm(self):
        self.addCleanup(cluster.roll_out)
        cluster.roll_out("admission.freeNodeResources=true")
        app = container(resources={"requests": {"cpu": "3", "memory": "10Gi"}})
        spec = peer_pod(app)
        dry_run = f"{self.scope}/pods?dryRun=All"
        until(
            "the API server applies the policy",
            lambda: "annotations" in self.api.create(dry_run, "web", spec=spec)["metadata"],
        )
        self.run_pod(spec=spec)

        pod = self.api.get(f"{self.scope}/pods/web")
        moved = {
            it: pod["metadata"]["annotations"][f"peerpod-azure/{it}"] for it in ("cpu", "memory")
        }
        self.assertEqual(moved, {"cpu": "3000m", "memory": str(10 << 30)})
        (app,) = pod["spec"]["containers"]
        self.assertEqual(app["resources"]["requests"], {"cpu": "0", "memory": "0"})
        self.assertEqual(vms()[self.vms_of("web")[0]]["size"], "Standard_DC4as_v5")
