"""The guest's set-up under an agent policy. The other cases run under the image's default."""

import base64
import gzip
import json
import subprocess
import tempfile
from pathlib import Path

import node
from case import Case, codes, container, peer_pod
from common import stage
from common.support import Json, fetch, until, vms

KATA = "io.katacontainers.config"
INITDATA = 'algorithm = "sha384"\nversion = "0.1.0"\n[data]\n"aa.toml" = ""\n'
SERVE_NOTE = "trap exit TERM; httpd -h /part; sleep 1d & wait"


def with_sub_path(**fields: Json) -> Json:
    """It serves what its init container has written."""
    whole = [{"name": "work", "mountPath": "/work"}]
    part = [{"name": "work", "mountPath": "/part", "subPath": "part"}]
    write = "mkdir /work/part; echo prepared >/work/part/index.html"
    return peer_pod(
        container(SERVE_NOTE, volumeMounts=part, **fields),
        initContainers=[container(write, "init", volumeMounts=whole)],
        volumes=[{"name": "work", "emptyDir": {}}],
    )


class Policies(Case):
    def setUp(self) -> None:
        super().setUp()
        self.image = self.private_image()

    def apply_pod(self, name: str, spec: Json, annotations: Json) -> None:
        self.apply("Pod", name, metadata={"name": name, "annotations": annotations}, spec=spec)

    def assert_serves_and_refuses_exec(self, name: str, page: str) -> str:
        """Returns its event."""
        address = self.await_ready(name)["podIP"]
        until("it serves", lambda: fetch(f"http://{address}/") == page)
        self.assertRaisesRegex(AssertionError, "blocked by policy", self.execute, name, "true")
        (ready,) = [it for it in self.events("PeerPodVMReady") if self.vms_of(name)[0] in it]
        return ready

    def assert_serves_with_its_logins_erased(self, name: str, page: str) -> None:
        ready = self.assert_serves_and_refuses_exec(name, page)
        self.assertRegex(ready, 'leaves out "pull secrets".*"tunnel guard"')
        user_data = vms()[self.vms_of(name)[0]]["user_data"]
        self.assertEqual(base64.b64decode(user_data), b"#cloud-config\n")

    def test_a_policy_that_only_forbids_exec(self) -> None:
        default = Path(stage.program(stage.POLICY)).read_text()
        policy = default.replace("ExecProcessRequest := true", "ExecProcessRequest := false")
        initdata = gzip.compress(f'{INITDATA}"policy.rego" = {json.dumps(policy)}'.encode())
        login = {"imagePullSecrets": [{"name": "login"}]}

        attested = {f"{KATA}.hypervisor.cc_init_data": base64.b64encode(initdata).decode()}
        self.apply_pod("plain", peer_pod(container(image=self.image)) | login, attested)
        self.assert_serves_with_its_logins_erased("plain", "plain\n")

        # The sub-path needs the hook, and so the pod gets every step.
        annotated = {f"{KATA}.agent.policy": base64.b64encode(policy.encode()).decode()}
        self.apply_pod("part", with_sub_path(image=self.image) | login, annotated)
        self.assertNotIn("leaves out", self.assert_serves_and_refuses_exec("part", "prepared\n"))

    def test_a_generated_policy_runs_a_plain_pod(self) -> None:
        spec = peer_pod(container(image=self.image), imagePullSecrets=[{"name": "login"}])
        self.apply_pod("web", spec, self.generated_policy("web", spec))
        self.assert_serves_with_its_logins_erased("web", "web\n")

    def test_a_generated_policy_costs_a_pod_with_a_sub_path_one_vm(self) -> None:
        def failures(words: str) -> list[Json]:
            events = self.api.get(f"{self.scope}/events?fieldSelector=reason=PeerPodVMFailed")
            return [it for it in events["items"] if words in it["message"]]

        # genpolicy takes no subPath. The pause container, which has the hook, is any pod's.
        self.apply_pod("web", with_sub_path(), self.generated_policy("web", peer_pod()))
        until("its next sandbox is refused", lambda: failures("refused an earlier sandbox's"))
        self.assertRegex(
            self.events("FailedCreatePodSandBox")[0], 'refused the steps .*"sub-paths"'
        )
        self.assertEqual(codes(failures("")), {"PolicyRefusesSetup"})
        self.assertEqual(self.vms_used(), 1)
        self.kubectl("delete", "pod", "web")

    def generated_policy(self, name: str, spec: Json) -> Json:
        """The annotations that genpolicy gives a pod, with its settings fitted to this node."""
        program = Path(stage.program("genpolicy")).resolve()
        if not program.exists():
            self.skipTest("there is no genpolicy, with rules.rego and its settings beside it")
        settings = json.loads(program.with_name("genpolicy-settings.json").read_text())
        settings["kata_config"]["oci_version"] = "1.0.2-dev"
        settings["pause_container"]["Process"]["Args"] = []
        settings["pause_container"]["Mounts"][1]["options"] = ["rbind", "ro"]
        settings["cluster_config"] |= {
            "pause_container_image": node.PAUSE_IMAGE,
            "guest_pull": False,
            "emptydir_type": "shared-fs",
        }
        # containerd 1.6 gives the pause container the same /dev/shm twice.
        rules = program.with_name("rules.rego").read_text()
        rules = rules.replace("== count(i_oci.Mounts)", "== count({it | some it in i_oci.Mounts})")
        login = {"auth": base64.b64encode(b"ann:hunter2").decode()}
        metadata = {"name": name, "namespace": self.namespace}
        files = {
            "settings.json": json.dumps(settings),
            "config.json": json.dumps({"auths": {"private.test": login}}),
            "rules.rego": rules,
            "initdata.toml": INITDATA,
            "pod.yaml": json.dumps(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            ),
        }
        with tempfile.TemporaryDirectory(dir="/run") as directory:
            for file, text in files.items():
                Path(directory, file).write_text(text)
            options = "--initdata-path=initdata.toml -j settings.json -p rules.rego -y pod.yaml"
            command = ["env", "-C", directory, f"DOCKER_CONFIG={directory}", "genpolicy"]
            subprocess.run(stage.enclosed(*command, *options.split()), check=True)
            pod = self.kubectl("create", "--dry-run=client", "-ojson", f"-f={directory}/pod.yaml")
        return json.loads(pod)["metadata"]["annotations"]
