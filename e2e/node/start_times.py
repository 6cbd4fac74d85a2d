"""The benchmark under kubelet: how long a pod takes from `kubectl apply` to Ready."""

import random
import statistics
import time
from collections import defaultdict

import storage
from case import Case, container, mounts, peer_pod
from common import images
from common.support import Json, simulator

import cluster

IMAGE = "registry.test/large:1"
ROUNDS = 20
COLD_ROUNDS = 5
# In seconds. Azure's recorded median, and one for where the boot is not what is compared.
RECORDED_BOOT, SHORT_BOOT = 27, 3


def boot_in(seconds: int) -> None:
    """From the PUT until the guest's programs start."""
    timing = {"create": [seconds + 5] * 2, "guest": -5, "nic": 1, "delete": 1}
    simulator("/scenario", "PATCH", {"timing": timing})


def phases(count: int) -> list[float]:
    """Spread over a second, and in no order: even steps would keep pace with kubelet's own drift."""
    return random.Random(0).sample([it / count for it in range(count)], count)


class StartTimes(Case):
    times: dict[str, list[float]]

    @classmethod
    def setUpClass(cls) -> None:
        cls.times, numbers = defaultdict(list), random.Random(0)
        with images.busybox_root() as root:
            (root / "data").mkdir()
            # Hexadecimal digits compress about as well as programs do.
            for number in range(2000):
                (root / f"data/{number}").write_text(numbers.randbytes(50_000).hex())
            image = images.Image(root)
        cluster.registry.push("large:1", image)
        print(f"The image is {len(image.layer) / 1e6:.0f} MB, compressed.")

    @classmethod
    def tearDownClass(cls) -> None:
        print("\n| From `kubectl apply` to Ready, s | Median | Mean | Fastest | Slowest | Pods |")
        print("|---|--:|--:|--:|--:|--:|")
        for row, times in cls.times.items():
            figures = (statistics.median(times), statistics.mean(times), min(times), max(times))
            print("|", " | ".join([row, *(f"{it:.2f}" for it in figures), str(len(times))]), "|")

    def time_start(self, row: str, spec: Json, phase: float) -> None:
        """Kubelet looks for started containers once a second. `phase`, from 0 to 1, is when in the
        second the pod comes, so that no row always just meets that look, or just misses it."""
        time.sleep((phase - time.monotonic()) % 1)
        began = time.monotonic()
        self.apply("Pod", "web", spec=spec)
        self.wait("condition=Ready", "pod/web")
        self.times[row].append(time.monotonic() - began)
        self.kubectl("delete", "pod", "web")
        self.await_one_vm_for_each_pod()

    def configure(self, *settings: str, pool: int = 0) -> None:
        """The suite's sweeps, one a second, would take from the cores that the pods start on."""
        self.pool = pool
        changes = ("SWEEP_INTERVAL=60s", f"WARM_VMS={pool}", *settings)
        cluster.roll_out(*(f"settings.{it}" for it in changes))
        self.await_pool()

    def test_1_runc_and_warm(self) -> None:
        boot_in(SHORT_BOOT)
        self.configure(f"WARM_IMAGES={IMAGE}", pool=1)
        under_runc = {"containers": [container(image=IMAGE)]}
        self.run_pod("puller", under_runc)
        self.kubectl("delete", "pod", "puller")
        for phase in phases(ROUNDS):
            self.time_start("runc, with the image on the node", under_runc, phase)
            self.time_start("Warm, with `WARM_IMAGES`", peer_pod(container(image=IMAGE)), phase)
            self.await_pool()
        starts = self.events("PeerPodVMReady")
        self.assertEqual(["a warm start" in it for it in starts], [True] * ROUNDS)

    def test_2_warm_without_its_image(self) -> None:
        boot_in(SHORT_BOOT)
        self.configure(pool=1)
        for phase in phases(COLD_ROUNDS):
            self.time_start("Warm, pulling the image", peer_pod(container(image=IMAGE)), phase)
            self.await_pool()

    def test_3_cold(self) -> None:
        boot_in(RECORDED_BOOT)
        self.configure()
        for phase in phases(COLD_ROUNDS):
            row = f"Cold, with a boot of {RECORDED_BOOT} s"
            self.time_start(row, peer_pod(container(image=IMAGE)), phase)

    def test_4_disks(self) -> None:
        boot_in(SHORT_BOOT)
        storage.enable()
        self.configure()
        for number, phase in enumerate(phases(COLD_ROUNDS)):
            claim = f"data-{number}"
            self.apply("PersistentVolumeClaim", claim, spec=storage.claim_spec())
            self.wait("jsonpath={.status.phase}=Bound", f"pvc/{claim}")
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
            spec = peer_pod(container(volumeMounts=mounts(data="/data")), volumes=volumes)
            self.time_start(f"Cold busybox, with a boot of {SHORT_BOOT} s", peer_pod(), phase)
            self.time_start("The same, with a blank disk", spec, phase)
            self.time_start("The same, with a used disk", spec, phase)
