"""What people do with pods."""

import base64
import re
import subprocess
from subprocess import PIPE

import node
from case import Case, container, peer_pod
from common import images
from common.support import TIMEOUT, Json, fetch, simulator, until, vms

import cluster


class Workloads(Case):
    def test_a_pod_runs_serves_logs_and_is_deleted(self) -> None:
        address = self.run_pod()["podIP"]
        until("the log has its line", lambda: self.kubectl("logs", "web") == "serving\n")
        self.assertEqual(fetch(f"http://{address}/"), "web\n")
        self.assertIn(self.vms_of("web")[0], self.await_event("PeerPodVMReady"))
        self.await_one_vm_for_each_pod()
        self.kubectl("delete", "pod", "web")

    def test_exec_carries_input_output_and_the_exit_status(self) -> None:
        self.run_pod()
        self.assertEqual(self.execute("web", "echo hello"), "hello\n")
        lines = "".join(f"{number}\n" for number in range(1, 100_001))
        self.assertEqual(self.execute("web", "seq 100000"), lines)
        self.assertEqual(
            self.kubectl("exec", "-i", "web", "--", "head", "-1", stdin="in\n"), "in\n"
        )
        self.assertRaisesRegex(AssertionError, "exit code 3", self.execute, "web", "exit 3")

    def test_port_forward_and_the_api_servers_proxy_reach_it(self) -> None:
        self.run_pod()
        until("it serves", lambda: self.kubectl("logs", "web"))
        command = ["kubectl", "port-forward", f"--namespace={self.namespace}", "web", ":80"]
        with subprocess.Popen(command, stdout=PIPE, text=True) as forward:
            try:
                (address,) = re.findall(r"127\S+", forward.stdout.readline())
                self.assertEqual(fetch(f"http://{address}/"), "web\n")
            finally:
                forward.terminate()
        self.assertEqual(self.kubectl("get", f"--raw={self.scope}/pods/web:80/proxy/"), "web\n")

    def test_a_dual_stack_pod_is_reached_by_an_ipv6_service(self) -> None:
        node.make_dual_stack(self.namespace, "web")
        spec = {"selector": {"app": "web"}, "ports": [{"port": 80}], "ipFamilies": ["IPv6"]}
        self.api.create(f"{self.scope}/services", "ipv6", spec=spec)
        self.run_pod()
        self.kubectl("label", "--overwrite", "pod/web", "app=web")
        page = "timeout 2 wget -qO- ipv6 || true"
        until("the Service leads to it", lambda: self.execute("web", page) == "web\n")

    def test_an_init_container_prepares_a_volume(self) -> None:
        mounts = [{"name": "work", "mountPath": "/work"}]
        spec = peer_pod(
            container(volumeMounts=mounts),
            initContainers=[container("echo prepared >/work/note", "init", volumeMounts=mounts)],
            volumes=[{"name": "work", "emptyDir": {}}],
        )
        self.run_pod(spec=spec)
        self.assertEqual(self.execute("web", "cat /work/note"), "prepared\n")

    def test_config_map_and_secret_volumes(self) -> None:
        self.kubectl("create", "configmap", "settings", "--from-literal=colour=blue")
        self.kubectl("create", "secret", "generic", "login", "--from-literal=password=hunter2")
        volumes = [
            {"name": "settings", "configMap": {"name": "settings"}},
            {"name": "login", "secret": {"secretName": "login"}},
        ]
        mounts = [{"name": it["name"], "mountPath": f"/{it['name']}"} for it in volumes]
        self.run_pod(spec=peer_pod(container(volumeMounts=mounts), volumes=volumes))
        self.assertEqual(self.execute("web", "cat /settings/colour /login/password"), "bluehunter2")

    def test_the_guest_pulls_with_the_pods_secret_which_user_data_never_holds(self) -> None:
        app = container(image=self.private_image())
        cluster.registry.clients.clear()
        # userData stays as the VM booted with it.
        simulator("/faults", "POST", {"operation": "vm.patch", "do": "hold"})
        try:
            self.run_pod(spec=peer_pod(app, imagePullSecrets=[{"name": "login"}]))
            vm = vms()[self.await_event("PeerPodVMReady").split()[1]]
        finally:
            simulator("/faults", "DELETE")
            simulator("/held/release", "POST")
        self.assertIn(vm["private_ip"], cluster.registry.clients)
        files = re.findall(r"path: (\S+)", base64.b64decode(vm["user_data"]).decode())
        self.assertEqual(files, ["/run/peerpod/apf.json"])

    def test_a_sub_path_that_is_a_link_out_of_its_volume_starts_no_container(self) -> None:
        def mounting(name: str) -> Json:
            mounts = [{"name": "work", "mountPath": "/part", "subPath": name}]
            return container("cat /part/note; exec sleep 1d", name, volumeMounts=mounts)

        links = "cd /w; mkdir d; echo here >d/note; ln -s d inside; ln -s /run outside"
        init = container(links, "init", volumeMounts=[{"name": "work", "mountPath": "/w"}])
        spec = peer_pod(initContainers=[init], volumes=[{"name": "work", "emptyDir": {}}])
        spec |= {"containers": [mounting("outside"), mounting("inside")]}
        self.apply("Pod", "web", spec=spec | {"terminationGracePeriodSeconds": 1})
        self.assertIn("the volume work is a link that leads out of it", self.await_event("Failed"))
        self.wait('jsonpath={.status.containerStatuses[?(@.name=="inside")].ready}=true', "pod/web")
        until("the other reads", lambda: self.kubectl("logs", "web", "-c", "inside") == "here\n")

    def test_a_new_sub_path_is_writable_after_a_failed_pull(self) -> None:
        mounts = [{"name": "work", "mountPath": "/part", "subPath": "a/b"}]
        app = container(
            "touch /part/mine && exec sleep 1d",
            image=f"registry.test/{self.namespace}:1",
            volumeMounts=mounts,
            securityContext={"runAsUser": 1000},
        )
        # The node finds the image, and the VM at first does not.
        cluster.registry.push(f"{self.namespace}:1", images.busybox(Labels={"for": self.namespace}))
        cluster.registry.serves_only = node.ADDRESS
        self.addCleanup(setattr, cluster.registry, "serves_only", None)
        spec = peer_pod(app, volumes=[{"name": "work", "emptyDir": {}}])
        self.apply("Pod", "web", spec=spec | {"terminationGracePeriodSeconds": 1})
        self.await_event("Failed")
        cluster.registry.serves_only = None
        until("it runs", lambda: self.can_execute("web"))
        self.assertEqual(self.execute("web", "ls /part"), "mine\n")

    def test_a_crash_looping_container_keeps_its_vm(self) -> None:
        self.apply("Pod", "crash", spec=peer_pod(container("echo crashing; sleep 1; exit 7")))
        self.wait("jsonpath={.status.containerStatuses[0].restartCount}=2", "pod/crash")
        (status,) = self.status("crash")["containerStatuses"]
        self.assertEqual(status["lastState"]["terminated"]["exitCode"], 7)
        self.assertEqual(self.vms_used(), 1)

    def test_a_finished_job_has_no_vm(self) -> None:
        spec = peer_pod(container("echo done"), restartPolicy="Never")
        self.apply("Job", "once", spec={"template": {"spec": spec}})
        self.wait("condition=Complete", "job/once")
        self.assertEqual(self.kubectl("logs", "job/once"), "done\n")
        self.assertEqual(self.vms_used(), 1)

    def test_a_deployment_scales_up_and_down(self) -> None:
        labels = {"app": "web"}
        template = {"metadata": {"labels": labels}, "spec": peer_pod()}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        self.apply("Deployment", "web", spec=spec)
        for replicas in (1, 4, 2):
            self.kubectl("scale", "deployment/web", f"--replicas={replicas}")
            self.kubectl("rollout", "status", "deployment/web", f"--timeout={TIMEOUT}s")
            until("the VMs follow", lambda count=replicas: len(self.pod_vms()) == count)
        self.assertEqual(self.vms_used(), 4)
