"""The cases of cold pods again, on warm VMs."""

import statistics
import time

import test_disruptions
import test_workloads
from case import Case, peer_pod
from common.support import azure_resources, until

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


class StartTimes(Case):
    def test_from_apply_to_running_cold_and_warm(self) -> None:
        """It prints the times. They are not judged: that is for the benchmark."""
        self.addCleanup(cluster.roll_out)
        for kind, pool in (("cold", 0), ("warm", 3)):
            cluster.roll_out(f"settings.WARM_VMS={pool}")
            until("the pool is full", lambda pool=pool: cluster.warm_vms() == pool)
            times = []
            for name in (f"{kind}-{number}" for number in range(3)):
                began = time.monotonic()
                self.apply("Pod", name, spec=peer_pod())
                self.wait("jsonpath={.status.phase}=Running", f"pod/{name}")
                times.append(time.monotonic() - began)
            print(f"\n{kind}: {statistics.median(times):.1f} s from apply to Running, of {times}")
            starts = [it for it in self.events("PeerPodVMReady") if f"a {kind} start" in it]
            self.assertEqual(len(starts), 3)
