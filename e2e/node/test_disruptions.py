"""Deletions, upgrades and restarts, at good moments and bad ones."""

import json

import node
from case import Case, peer_pod
from common.chart import SYSTEM
from common.support import Json, fetch, run, simulator, until

from cluster import roll_out


def let_guests_answer() -> None:
    simulator("/guests/condition", "PUT", {"condition": "healthy"})


class Running(Case):
    def assert_undisturbed(self, before: Json) -> None:
        """The pod `web` has the container and the VM that it started with, and both work."""
        until("kubelet has seen the pod again", lambda: self.can_execute("web"))
        (old,), (new,) = before["containerStatuses"], self.await_ready("web")["containerStatuses"]
        self.assertEqual((new["containerID"], new["restartCount"]), (old["containerID"], 0))
        self.assertEqual(fetch(f"http://{before['podIP']}/"), "web\n")
        deleted = [it["path"].split("/")[-1] for it in self.requests("vm.delete")]
        self.assertEqual(self.vms_used(), 1)
        self.assertNotIn(self.vms_of("web")[0], deleted)

    def test_drain(self) -> None:
        self.run_pod()
        self.addCleanup(run, "kubectl", "uncordon", node.NAME)
        run("kubectl", "drain", node.NAME, "--ignore-daemonsets", "--force", "--timeout=2m")
        self.assertEqual(self.kubectl("get", "pods", "--output=name"), "")

    def test_helm_upgrade_under_a_running_pod(self) -> None:
        def daemons() -> str:
            selector = "--selector=app.kubernetes.io/component=daemon"
            images = "--output=jsonpath={.items[*].spec.containers[0].image}"
            return run("kubectl", "get", "pods", f"--namespace={SYSTEM}", selector, images)

        before = self.run_pod()
        self.addCleanup(roll_out)
        roll_out("image.tag=next")
        self.assertEqual(daemons(), "registry.test/peerpod-azure:next")
        self.assert_undisturbed(before)
        # A rollout empties a pool.
        self.await_pool()
        self.run_pod("later")

    def test_kubelet_restarts_under_a_running_pod(self) -> None:
        before = self.run_pod()
        node.restart("kubelet")
        self.assert_undisturbed(before)

    def test_containerd_restarts_under_a_running_pod(self) -> None:
        before = self.run_pod()
        node.restart("containerd")
        self.assert_undisturbed(before)


class Static(Case):
    def test_a_static_pod_outlives_its_mirror(self) -> None:
        self.addCleanup(roll_out)
        roll_out("settings.SWEEP_GRACE=1s")
        metadata = {"name": "static", "namespace": self.namespace}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": peer_pod()}
        manifest, mirror = node.STATIC_PODS / "static.json", f"static-{node.NAME}"
        manifest.write_text(json.dumps(pod))
        self.addCleanup(manifest.unlink)
        self.wait("create", f"pod/{mirror}")
        self.await_ready(mirror)
        first = self.vms_of(mirror)

        self.kubectl("delete", "pod", mirror, "--wait=false")
        enough = len(self.requests("vm.list")) + 5
        until("several sweeps have run", lambda: len(self.requests("vm.list")) >= enough)
        until("the new mirror works", lambda: self.can_execute(mirror))
        self.assertEqual(self.vms_of(mirror), first)


class Starting(Case):
    def test_delete_during_the_start(self) -> None:
        self.begin_stalled_start("web")
        self.kubectl("delete", "pod", "web", "--wait=false")
        let_guests_answer()
        self.wait("delete", "pod/web")
        self.assertEqual(self.events("PeerPodVMFailed"), [])

    def test_kubelet_gives_up_on_a_silent_guest_and_the_pod_says_why(self) -> None:
        vm = self.begin_stalled_start("web")
        self.assertIn("waiting for the guest to answer", self.await_event("PeerPodVMWaiting"))
        failure = self.await_event("PeerPodVMFailed")
        self.assertRegex(failure, f"{vm} never answered.*network security group")
        let_guests_answer()
        self.await_ready("web")

    def test_forced_deletion_of_a_running_pod_and_of_a_starting_one(self) -> None:
        self.run_pod()
        self.begin_stalled_start("late")
        self.kubectl("delete", "pods", "web", "late", "--force")
        let_guests_answer()

    def restart_during_the_start(self, service: str) -> None:
        self.begin_stalled_start("web")
        node.restart(service)
        let_guests_answer()
        self.await_ready("web")
        self.assertEqual(self.execute("web", "echo here"), "here\n")

    def test_kubelet_restarts_during_the_start(self) -> None:
        self.restart_during_the_start("kubelet")

    def test_containerd_restarts_during_the_start(self) -> None:
        self.restart_during_the_start("containerd")

    def test_containerd_restarts_during_the_start_of_a_pod_that_is_being_deleted(self) -> None:
        self.addCleanup(roll_out)
        roll_out("settings.SWEEP_GRACE=5s")
        self.begin_stalled_start("web")
        self.kubectl("delete", "pod", "web", "--force")
        node.restart("containerd")
        let_guests_answer()
