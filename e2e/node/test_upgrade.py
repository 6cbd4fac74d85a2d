"""Relays that are replaced under running pods, and stay until their last has gone."""

import json
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import node
from case import Case, container, peer_pod
from common import chart, images, stage
from common.chart import SYSTEM, helm_uninstall, helm_upgrade, relay_pods
from common.support import DEPLOY, fetch, run, until

import cluster

# Counts until it is told to stop, and then exits with the code that it was given.
COUNT = """
hostname >/tmp/index.html; httpd -h /tmp; n=0
until [ -s /tmp/stop ]; do n=$((n + 1)); echo $n; sleep 0.1; done
echo "counted to $n"; exit "$(cat /tmp/stop)"
"""


class Relays(Case):
    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(cluster.install)

    def relays(self) -> set[str]:
        return set(relay_pods(self.api))

    def upgrade(self, tag: str, wait: str = "--wait") -> str:
        """Returns the new relay's pod."""
        before = self.relays()
        helm_upgrade(f"image.tag={tag}", flags=[wait])
        cluster.roll_out(f"image.tag={tag}")
        (new,) = self.relays() - before
        daemon_set = relay_pods(self.api)[new]["metadata"]["ownerReferences"][0]["name"]
        chart.await_rollout(daemon_set)
        return new

    def relay_of(self, name: str) -> str:
        """A relay logs its pods' storages."""
        log = ["kubectl", "logs", f"--namespace={SYSTEM}"]
        (relay,) = [it for it in self.relays() if f"{self.namespace}/{name}" in run(*log, it)]
        return relay

    def await_exit(self, name: str) -> int:
        state = lambda: self.status(name)["containerStatuses"][0]["state"]
        return until(f"{name} has ended", lambda: state().get("terminated"))["exitCode"]

    def await_relays(self, *names: str) -> None:
        until(f"the relays are {names}", lambda: self.relays() == set(names))

    def await_no_vms(self) -> None:
        self.await_one_vm_for_each_pod()
        until("no node reports a VM", lambda: chart.report(self.api, node.NAME)["vms"] == 0)

    def uninstall(self) -> None:
        self.await_no_vms()
        helm_uninstall()
        pods = f"/api/v1/namespaces/{SYSTEM}/pods"
        until("our pods are gone", lambda: not self.api.get(pods)["items"])

    def install_release(self) -> None:
        released = chart.released()
        for program, tags in (
            (released / "peerpod-azure", ["released"]),
            (Path(stage.program("peerpod-azure")), ["first", "second", "third"]),
        ):
            with tempfile.TemporaryDirectory() as root:
                run(DEPLOY / "image-root", program, root)
                image = images.Image(Path(root))
            for tag in tags:
                cluster.registry.push(f"peerpod-azure:{tag}", image)
        self.uninstall()
        helm_upgrade("image.tag=released", chart=released / "chart", flags=["--wait"])
        status = f"/api/v1/nodes/{node.NAME}"
        until(
            "the node takes peer pods",
            lambda: chart.CAPACITY in self.api.get(status)["status"]["allocatable"],
        )

    def test_pods_under_traffic_live_through_three_upgrades_from_the_release(self) -> None:
        self.install_release()
        stop, pool, traffic, relay_of = threading.Event(), ThreadPoolExecutor(), [], {}
        self.addCleanup(stop.set)

        def request_pages(name: str, address: str) -> int:
            pages = 0
            while not stop.wait(0.1):
                self.assertEqual(fetch(f"http://{address}/"), f"{name}\n")
                pages += 1
            return pages

        def start(name: str, relay: str) -> None:
            # The release has no RuntimeClass of its own.
            app = container(COUNT, resources={"limits": {chart.CAPACITY: 1}})
            spec = {"runtimeClassName": "kata-remote", "containers": [app]}
            address = self.run_pod(name, spec | {"restartPolicy": "Never"})["podIP"]
            until("it serves", lambda: fetch(f"http://{address}/"))
            traffic.append(pool.submit(request_pages, name, address))
            self.assertEqual(self.relay_of(name), relay)
            relay_of[name] = relay

        start("released", *self.relays())
        for tag in ("first", "second", "third"):
            # Helm 4's own way of waiting would wait for the released relay's pods.
            start(tag, self.upgrade(tag, "--wait=legacy"))
        self.assertEqual(self.relays(), set(relay_of.values()))

        def reported() -> list[tuple[int, list[str]]]:
            status = run("peerpod-azure", "status", "--output=json")
            return [
                (it["pods"], it["pod_names"]) for it in json.loads(status)["nodes"][0]["relays"]
            ]

        older = [(1, [f"{self.namespace}/{name}"]) for name in ("second", "first", "released")]
        until("status shows each relay's pods", lambda: reported() == [(1, []), *older])
        print(f"\n{run('peerpod-azure', 'status')}")
        stop.set()
        self.assertTrue(all(it.result() for it in traffic))

        newest = relay_of["third"]
        for code, name in enumerate(("first", "released", "second", "third"), start=41):
            self.assertEqual(self.relays(), set(relay_of.values()))
            self.execute(name, f"(sleep 1; echo {code} >/tmp/stop) >/dev/null 2>&1 &")
            self.assertEqual(self.await_exit(name), code)
            *lines, last = self.kubectl("logs", name).splitlines()
            self.assertEqual(lines, [str(number + 1) for number in range(len(lines))])
            self.assertEqual(last, f"counted to {len(lines)}")
            del relay_of[name]
            self.await_relays(newest, *relay_of.values())
        self.assertEqual((self.vms_used(), self.events("PeerPodVMLost")), (4, []))

        cluster.roll_out("image.tag=third")
        daemon_sets = run("kubectl", "get", "daemonsets", f"--namespace={SYSTEM}", "-oname")
        self.assertEqual(len(daemon_sets.split()), 2, daemon_sets)

    def test_a_relay_that_is_stopped_with_its_pod_lets_the_hook_and_the_grace_run_out(self) -> None:
        # Together they take longer than the 30 s that a pod gets by default.
        hook = {"preStop": {"exec": {"command": ["sh", "-c", "sleep 20; echo hook >/tmp/ran"]}}}
        script = "trap 'sleep 15; cat /tmp/ran; exit 7' TERM; echo up; sleep 1d & wait"
        spec = peer_pod(container(script, lifecycle=hook), terminationGracePeriodSeconds=90)
        self.run_pod("web", spec)
        # It keeps the Pod's last status.
        self.api.patch(f"{self.scope}/pods/web", metadata={"finalizers": ["e2e.test/keep"]})
        release = lambda: self.api.patch(f"{self.scope}/pods/web", metadata={"finalizers": None})
        follow = ["kubectl", "logs", "--follow", f"--namespace={self.namespace}", "web"]
        (relay,) = self.relays()
        with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as log:
            try:
                self.assertEqual(log.stdout.readline(), "up\n")
                run("kubectl", "delete", "pod", relay, f"--namespace={SYSTEM}", "--wait=false")
                self.kubectl("delete", "pod", "web", "--wait=false")
                self.assertEqual(self.await_exit("web"), 7)
                self.assertEqual(log.stdout.read(), "hook\n")
            finally:
                log.kill()
                release()
        until("another relay is alone", lambda: len(it := self.relays()) == 1 and relay not in it)

    def test_an_older_relay_outlasts_restarts_and_a_drain_and_an_uninstall_end(self) -> None:
        labels = {"app": "web"}
        template = {"metadata": {"labels": labels}, "spec": peer_pod()}
        self.apply(
            "Deployment", "web", spec={"selector": {"matchLabels": labels}, "template": template}
        )
        self.wait("condition=Available", "deployment/web")
        name = self.kubectl("get", "pods", "--output=jsonpath={.items[0].metadata.name}")
        before, (old,) = self.status(name)["containerStatuses"][0], self.relays()
        new = self.upgrade("next")

        log = ["kubectl", "logs", f"--namespace={SYSTEM}", old]
        until("the old relay has had SIGTERM", lambda: "told to stop" in run(*log))
        for service in ("kubelet", "containerd"):
            node.restart(service)
            # Kubelet has caught up with its pods once it has started a new one.
            self.run_pod(service)
            self.assertEqual(self.relay_of(service), new)
            self.kubectl("delete", "pod", service)
            self.assertEqual(self.execute(name, "echo here"), "here\n")
            after = self.status(name)["containerStatuses"][0]
            self.assertEqual(after["containerID"], before["containerID"])
            self.assertEqual(self.relays(), {old, new})

        self.addCleanup(run, "kubectl", "uncordon", node.NAME)
        run(
            "kubectl",
            "drain",
            node.NAME,
            "--ignore-daemonsets",
            "--delete-emptydir-data",
            "--timeout=2m",
        )
        self.await_relays(new)
        self.kubectl("delete", "deployment", "web", "--cascade=foreground")
        self.uninstall()
        cluster.install()

    def test_pods_start_while_an_image_that_does_not_exist_stalls_the_rollout(self) -> None:
        (old,) = self.relays()
        helm_upgrade("image.tag=mistyped")
        log = ["kubectl", "logs", f"--namespace={SYSTEM}", old]
        until("the old relay has had SIGTERM", lambda: "told to stop" in run(*log))
        self.run_pod()
        self.assertIn(f"{self.namespace}/web", run(*log))

        run("helm", "rollback", "peerpod-azure", f"--namespace={SYSTEM}", "--wait")
        self.assertEqual(self.execute("web", "echo here"), "here\n")
        self.kubectl("delete", "pod", "web")
        until("another relay is alone", lambda: len(it := self.relays()) == 1 and old not in it)
