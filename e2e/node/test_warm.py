"""The cases of cold pods again, on warm VMs."""

import test_disruptions
import test_workloads
from case import Case, container, peer_pod
from common import images
from common.chart import SYSTEM
from common.support import azure_resources, run, until, vms

import cluster


class OnWarmVms(Case):
    pool = 4

    @classmethod
    def setUpClass(cls) -> None:
        cluster.usual_changes = [f"settings.WARM_VMS={cls.pool}"]
        cluster.roll_out()

    @classmethod
    def tearDownClass(cls) -> None:
        cluster.usual_changes = []
        cluster.roll_out()
        until("the pool is gone", lambda: not azure_resources())

    def setUp(self) -> None:
        self.await_pool()
        super().setUp()

    def tearDown(self) -> None:
        self.assertIn("a warm start", self.await_event("PeerPodVMReady"))
        super().tearDown()


class WarmWorkloads(OnWarmVms, test_workloads.Workloads):
    pass


class WarmDisruptions(OnWarmVms, test_disruptions.Running):
    pass


class WarmImages(Case):
    pool = 1
    IMAGE = "registry.test/ahead:latest"

    def setUp(self) -> None:
        self.push("1")
        listed = rf"registry.test/missing:1\,{self.IMAGE}"
        cluster.roll_out("settings.WARM_VMS=1", f"settings.WARM_IMAGES={listed}")
        self.addCleanup(cluster.roll_out)
        super().setUp()

    def push(self, build: str) -> None:
        with images.busybox_root() as root:
            (root / "build").write_text(build)
            # With a delay, the registry notes who downloads the layer.
            cluster.registry.push("ahead:latest", images.Image(root), delay=0.01)

    def build_in_new_pod(self, name: str) -> str:
        self.run_pod(name, peer_pod(container(image=self.IMAGE)))
        return self.kubectl("exec", name, "--", "cat", "/build")

    def test_a_pod_downloads_no_layer_and_still_gets_its_tags_image_and_its_logins(self) -> None:
        self.await_pool()
        (warm,) = [vm["private_ip"] for vm in vms().values()]
        self.assertIn(warm, [client for client, _ in cluster.registry.delayed])
        daemon = [f"--namespace={SYSTEM}", "--selector=app.kubernetes.io/component=daemon"]
        log = run("kubectl", "logs", "--tail=-1", *daemon)
        self.assertIn(f"has pulled {self.IMAGE}", log)
        self.assertIn("goes without registry.test/missing:1", log)
        cluster.registry.delayed.clear()
        self.assertEqual(self.build_in_new_pod("first"), "1")
        self.assertNotIn(warm, [client for client, _ in cluster.registry.delayed])

        self.await_pool()
        self.push("2")
        self.assertEqual(self.build_in_new_pod("second"), "2")

        self.await_pool()
        app = container(image=self.private_image())
        self.run_pod("private", peer_pod(app, imagePullSecrets=[{"name": "login"}]))
        starts = ["a warm start" in it for it in self.events("PeerPodVMReady")]
        self.assertEqual(sorted(starts), [False, True, True])
