"""Persistent volumes, from the claim to the disk. A simulated VM's end is a cut in its power."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import node
import storage
from case import BUSYBOX, Case, container, mounts, peer_pod
from common import stage
from common.support import TIMEOUT, Json, run, simulator, until

import cluster

NOT_ROOT = {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}
IDLE = "trap exit TERM; sleep 1d & wait"
URL = f"http://0.0.0.0:{storage.ETCD_PORT}"
ETCD = (
    f"etcd --data-dir /data/etcd --listen-client-urls {URL} --advertise-client-urls {URL} & "
    "trap 'kill $!' TERM; wait $!"
)


def setUpModule() -> None:
    storage.enable()


def tearDownModule() -> None:
    storage.disable()


def with_claim(claim: str = "data", app: Json = None, **fields: Json) -> Json:
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    app = app or container(IDLE, volumeMounts=mounts(data="/data"))
    return peer_pod(app, volumes=volumes, securityContext=NOT_ROOT, **fields)


def mount(path: str, **fields: Json) -> Json:
    return {"name": "data", "mountPath": path, **fields}


def kill_the_daemon() -> None:
    """This PID namespace holds only what the suite has started."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            program, command, *_ = (process / "cmdline").read_text().split("\0")
        except (OSError, ValueError):
            continue
        if program.endswith("peerpod-azure") and command == "serve":
            return os.kill(int(process.name), signal.SIGKILL)
    raise AssertionError("no daemon is running")


class VolumeCase(Case):
    def setUp(self) -> None:
        self.addCleanup(self.delete_claims, set(storage.disks()))
        super().setUp()

    def claim(self, name: str = "data", *storage_class: str, **fields: Json) -> str:
        """Returns the name of its volume."""
        self.apply("PersistentVolumeClaim", name, spec=storage.claim_spec(*storage_class, **fields))
        self.wait("jsonpath={.status.phase}=Bound", f"pvc/{name}")
        return self.api.get(f"{self.scope}/persistentvolumeclaims/{name}")["spec"]["volumeName"]

    def storage_class(self, **fields: Json) -> str:
        classes = "/apis/storage.k8s.io/v1/storageclasses"
        self.api.create(classes, self.namespace, provisioner=storage.DRIVER, **fields)
        return self.namespace

    def delete_claims(self, earlier_disks: set[str]) -> None:
        self.kubectl("delete", "pvc", "--all", f"--timeout={TIMEOUT}s")
        until("the claims' disks are gone", lambda: set(storage.disks()) == earlier_disks)

    def await_words(self, reason: str, words: str) -> None:
        until(f"{reason} says {words!r}", lambda: words in " ".join(self.events(reason)))


class Database(VolumeCase):
    PODS = ("db-0", "db-1")

    def test_every_acknowledged_write_is_kept(self) -> None:
        app = container(ETCD, image=storage.image_of("etcd"), volumeMounts=mounts(data="/data"))
        labels = {"app": "db"}
        template = {"metadata": {"labels": labels}, "spec": peer_pod(app, securityContext=NOT_ROOT)}
        spec = {
            "replicas": len(self.PODS),
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": template,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage.claim_spec()}],
        }
        self.apply("StatefulSet", "db", spec=spec)
        writers = [storage.Writer(f"{self.scope}/pods/{pod}") for pod in self.PODS]
        for writer in writers:
            self.addCleanup(writer.stop)

        for step in (
            self.start,
            self.crash_a_container,
            self.delete_a_pod,
            self.drain,
            self.upgrade_the_daemon,
            self.kill_the_daemon_during_a_start,
            self.evict_a_vm,
            self.grow_a_claim,
        ):
            began = time.monotonic()
            step()
            self.assertEqual([it.lost() for it in writers], [set(), set()], step.__name__)
            writes, took = sum(len(it.acknowledged) for it in writers), time.monotonic() - began
            print(f"\n{step.__name__}: {writes} writes so far, none lost ({took:.0f} s)", end="")
        self.assertEqual(len(self.requests("disk.put")), len(self.PODS))

    def restarts(self, pod: str) -> int:
        return self.status(pod)["containerStatuses"][0]["restartCount"]

    def start(self) -> None:
        for pod in self.PODS:
            self.wait("create", f"pod/{pod}")
            self.await_ready(pod)
            owner = until(
                "etcd has begun", lambda pod=pod: self.execute(pod, "stat -c %u:%g /data/e* || :")
            )
            self.assertEqual(owner, "1000:2000\n")

    def crash_a_container(self) -> None:
        self.execute("db-0", "(sleep 1; killall -9 etcd) >/dev/null 2>&1 &")
        until("the container is new", lambda: self.restarts("db-0"))

    def delete_a_pod(self) -> None:
        self.kubectl("delete", "pod", "db-1")

    def drain(self) -> None:
        self.addCleanup(run, "kubectl", "uncordon", node.NAME)
        run("kubectl", "drain", node.NAME, "--pod-selector=app=db", "--timeout=2m")
        run("kubectl", "uncordon", node.NAME)

    def upgrade_the_daemon(self) -> None:
        """The old relay gives the restarted container its disk, and the new daemon unpublishes."""
        cluster.roll_out("image.tag=next")
        self.assertEqual([self.restarts(pod) for pod in self.PODS], [0, 0])
        self.crash_a_container()
        self.delete_a_pod()

    def kill_the_daemon_during_a_start(self) -> None:
        (old,) = self.vms_of("db-0")
        self.kubectl("delete", "pod", "db-0")
        simulator("/guests/condition", "PUT", {"vm": "db-0", "condition": "unreachable"})
        until("the next VM has the disk", lambda: set(self.vms_of("db-0")) - {old})
        kill_the_daemon()
        simulator("/guests/condition", "PUT", {"condition": "healthy"})

    def evict_a_vm(self) -> None:
        (vm,) = self.vms_of("db-1")
        simulator(f"/vms/{vm}/evict", "POST")

    def grow_a_claim(self) -> None:
        claim = f"{self.scope}/persistentvolumeclaims/data-db-0"
        self.api.patch(claim, spec={"resources": {"requests": {"storage": "2Gi"}}})
        self.wait("condition=FileSystemResizePending", "pvc/data-db-0")
        self.kubectl("delete", "pod", "db-0")
        self.wait("jsonpath={.status.capacity.storage}=2Gi", "pvc/data-db-0")
        self.await_ready("db-0")
        blocks, size = map(int, self.execute("db-0", "stat -f -c '%b %S' /data").split())
        self.assertGreater(blocks * size, 1.9 * 2**30)


class Mounts(VolumeCase):
    def test_each_way_to_mount_a_disk(self) -> None:
        self.claim("data", self.storage_class(mountOptions=["noatime"]))
        prepare = container("echo made >/all/file; ln -s /run /all/out", "prepare")
        prepare["volumeMounts"] = [mount("/all")]
        app = container(IDLE, env=[{"name": "PART", "value": "by-name"}])
        app["volumeMounts"] = [
            mount("/data"),
            mount("/again", readOnly=True),
            mount("/part", subPath="a/b"),
            mount("/named", subPathExpr="$(PART)"),
            mount("/file", subPath="file"),
            mount("/data/file", subPath="file", readOnly=True),
            mount("/part/inner", subPath="inner"),
        ]
        reader = container(IDLE, "reader", volumeMounts=[mount("/seen", subPath="a")])
        stray = container(IDLE, "stray", volumeMounts=[mount("/out", subPath="out")])
        spec = with_claim(app=app, initContainers=[prepare])
        spec["containers"] += [reader, stray]
        self.claim("second")
        spec["volumes"].append({"name": "more", "persistentVolumeClaim": {"claimName": "second"}})
        app["volumeMounts"].append(mount("/more", name="more", subPath="a"))
        self.apply("Pod", "web", spec=spec)
        until("the pod runs", lambda: self.can_execute("web"))

        self.execute("web", "echo one >/part/note; echo two >/named/note")
        notes = self.execute("web", "cat /data/a/b/note /again/by-name/note /file")
        self.assertEqual(notes.split(), ["one", "two", "made"])
        self.assertEqual(
            self.execute("web", "touch /more/own; ls /more /data/a").split(),
            ["/data/a:", "b", "/more:", "own"],
        )
        for path in ("/again/x", "/data/file"):
            self.assertIn("Read-only", self.execute("web", f"touch {path} 2>&1 || :"))
        self.assertEqual(self.execute("web", "stat -c %g:%a /data /part"), "2000:2775\n" * 2)
        self.assertIn("noatime", self.execute("web", "grep ' /data ext4' /proc/mounts"))
        self.wait("jsonpath={.status.containerStatuses[1].ready}=true", "pod/web")
        seen = self.kubectl("exec", "web", "--container=reader", "--", "cat", "/seen/b/note")
        self.assertEqual(seen, "one\n")
        self.await_words("Failed", "leads out of it")

        custom = Path("/run/debug.json")
        custom.write_text(json.dumps({"volumeMounts": [mount("/elsewhere")]}))
        options = [f"--image={app['image']}", "--profile=general", f"--custom={custom}"]
        self.kubectl("debug", "web", *options, "--", "cp", "/elsewhere/file", "/elsewhere/copy")
        until("the debugger has the disk", lambda: self.execute("web", "cat /data/copy || :"))

    def test_a_retained_disk_goes_from_pod_to_pod_with_what_was_never_synced(self) -> None:
        volume = self.claim("data", self.storage_class(reclaimPolicy="Retain"))
        farewell = "trap 'echo last words >/data/note; exit' TERM; sleep 1d & wait"
        self.run_pod("first", with_claim(app=container(farewell, volumeMounts=[mount("/data")])))
        self.apply("Pod", "second", spec=with_claim())
        self.await_words("PeerPodVMWaiting", f"in use by the pod {self.namespace}/first")
        node.restart("kubelet")
        self.kubectl("delete", "pod", "first")
        self.await_ready("second")
        self.assertEqual(self.execute("second", "cat /data/note"), "last words\n")

        self.kubectl("delete", "pod/second", "pvc/data")
        self.wait("jsonpath={.status.phase}=Released", f"pv/{volume}")
        self.kubectl("delete", "pv", volume)
        disk = storage.disks()[volume]["id"]
        spec = storage.claim_spec("")
        spec["capacity"] = spec.pop("resources")["requests"]
        spec["csi"] = {"driver": storage.DRIVER, "volumeHandle": disk}
        spec["persistentVolumeReclaimPolicy"] = "Delete"
        metadata = {
            "name": "adopted",
            "annotations": {"pv.kubernetes.io/provisioned-by": storage.DRIVER},
        }
        self.apply("PersistentVolume", "adopted", metadata=metadata, spec=spec)
        self.claim("data", "", volumeName="adopted")
        reader = with_claim()
        reader["volumes"][0]["persistentVolumeClaim"]["readOnly"] = True
        self.run_pod("reader", reader)
        self.assertEqual(self.execute("reader", "cat /data/note"), "last words\n")
        self.assertIn("Read-only", self.execute("reader", "touch /data/x 2>&1 || :"))

        self.kubectl("delete", "pod", "reader")
        over = {"name": "settings", "mountPath": "/data/note", "subPath": "note"}
        coverer = with_claim(app=container(IDLE, volumeMounts=[mount("/data"), over]))
        coverer["volumes"].append({"name": "settings", "configMap": {"name": "settings"}})
        self.kubectl("create", "configmap", "settings", "--from-literal=note=other")
        self.apply("Pod", "coverer", spec=coverer)
        self.await_words("PeerPodVMFailed", "has data in note, which a mount over")
        self.kubectl("delete", "pod", "coverer")

    def test_what_cannot_work_says_why(self) -> None:
        self.claim("data", self.storage_class(mountOptions=["no-such-option"]))
        self.apply("Pod", "web", spec=with_claim())
        self.apply("Pod", "ordinary", spec=with_claim(runtimeClassName=None))
        self.apply("PersistentVolumeClaim", "block", spec=storage.claim_spec(volumeMode="Block"))
        self.await_words("PeerPodVMFailed", "check its PersistentVolume's mountOptions")
        self.await_words("FailedMount", "is not a peer pod")
        self.await_words("ProvisioningFailed", "volumeMode: Filesystem")
        self.assertEqual(self.events("Started"), [])
        self.kubectl("delete", "pods", "--all")


class Controller(VolumeCase):
    def selftest(self, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [stage.program("peerpod-azure"), "selftest", "--volume", "--yes", *flags]
        command += [f"--namespace={self.namespace}", f"--image={BUSYBOX}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(self.kubectl("get", "pods,pvc", "--output=name"), "", done)
        self.assertEqual(storage.disks(), {}, done)
        return done

    def test_selftest_passes_and_names_what_fails(self) -> None:
        self.kubectl(
            "label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted"
        )
        done = self.selftest()
        self.assertEqual(done.returncode, 0, done)
        steps = " ".join(line.split()[2] for line in done.stdout.splitlines())
        self.assertEqual(steps, "Kubernetes Claim VM Write Grow Delete VM Read Delete Nothing")

        bad_class = self.storage_class(parameters={"sku": "Premium_LRS"})
        done = self.selftest(f"--storage-class={bad_class}")
        self.assertEqual(done.returncode, 1, done)
        self.assertRegex(done.stdout, "Claim +FAILED: .*there are skuName")

    def test_a_claim_that_is_deleted_while_its_disk_is_in_doubt_leaves_none(self) -> None:
        self.addCleanup(simulator, "/faults", "DELETE")
        refusal = {"do": "status", "status": 403, "skip": 1, "times": 0}
        simulator("/faults", "POST", {"operation": "disk.get", **refusal})
        self.apply("PersistentVolumeClaim", "data", spec=storage.claim_spec())
        self.await_words("ProvisioningFailed", "grant the controller's identity")
        self.kubectl("delete", "pvc", "data")
        self.assertEqual(len(storage.disks()), 1)
        simulator("/faults", "DELETE")
        until("the disk is deleted", lambda: not storage.disks())
