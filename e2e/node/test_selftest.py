"""`selftest --pod`, which ends the install guide."""

import subprocess

from case import BUSYBOX, Case, quota
from common import stage
from common.support import simulator


class Selftest(Case):
    def selftest(self, image: str = BUSYBOX) -> subprocess.CompletedProcess[str]:
        command = [stage.program("peerpod-azure"), "selftest", "--pod", "--yes"]
        command += [f"--namespace={self.namespace}", f"--image={image}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(self.api.get(f"{self.scope}/pods")["items"], [], done)
        return done

    def assert_fails(self, layer: str, words: str, image: str = BUSYBOX) -> None:
        done = self.selftest(image)
        self.assertEqual(done.returncode, 1, done)
        self.assertRegex(done.stdout, f"{layer} +FAILED: .*{words}")

    def test_it_passes_every_layer_under_the_strictest_pod_security(self) -> None:
        self.kubectl(
            "label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted"
        )
        done = self.selftest()
        self.assertEqual(done.returncode, 0, done)
        layers = [line.split()[2] for line in done.stdout.splitlines()]
        self.assertEqual(
            " ".join(layers), "Kubernetes Scheduler Kata VM Agent Image Tunnel Service Delete"
        )

    def test_it_names_the_layer_that_fails(self) -> None:
        self.assert_fails("Image", "absent", image="registry.test/absent:1")

        self.addCleanup(simulator, "/faults", "DELETE")
        refusal = {"do": "status", "status": 400, "code": "SubnetIsFull", "times": 0}
        simulator("/faults", "POST", {"operation": "vm.put", **refusal})
        self.assert_fails("VM", "SubnetIsFull")

        quota(self.namespace, 0)
        self.assert_fails("Kubernetes", "exceeded quota")
