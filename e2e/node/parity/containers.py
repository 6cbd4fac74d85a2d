"""Containers' lives, what they run as, and what kubectl does with them."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from case import container, mounts
from common.support import Json

from .model import Cases, Differs, Pair, Same, sh
from .pod import NAME, Pod

IDLE = "trap exit TERM; sleep 1d & wait"


def action(script: str) -> Json:
    return {"exec": {"command": ["sh", "-c", script]}}


def every_kind_of_container(_: Pod) -> Json:
    work = mounts(work="/work")
    often = {"periodSeconds": 2, "timeoutSeconds": 10}
    app = container(
        f"echo app >>/work/order; touch /tmp/ready; httpd -h /tmp; echo out; echo err >&2; {IDLE}",
        env=[
            {"name": "PLAIN", "value": "two words"},
            {"name": "ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        workingDir="/tmp",
        volumeMounts=work,
        lifecycle={"postStart": action("echo started >/work/post-start")},
        readinessProbe={"httpGet": {"port": 80, "path": "/ready"}, "failureThreshold": 1} | often,
    )
    ailing = container(
        f"echo alive; {IDLE}",
        "ailing",
        volumeMounts=work,
        lifecycle={"preStop": action("echo stopping >/work/pre-stop")},
        livenessProbe=action("test ! -e /tmp/ill") | {"failureThreshold": 1} | often,
    )
    strict = container(
        "exec sh",
        "strict",
        stdin=True,
        securityContext={
            "runAsUser": 1000,
            "runAsGroup": 3000,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    )
    sidecar = container(
        f"sleep 1; echo sidecar >>/work/order; httpd -p 81 -h /work; {IDLE}",
        "sidecar",
        restartPolicy="Always",
        volumeMounts=work,
        startupProbe={"tcpSocket": {"port": 81}, "failureThreshold": 60} | often,
    )
    sysctls = {"kernel.shm_rmid_forced": "1", "net.ipv4.ip_unprivileged_port_start": "70"}
    return {
        "initContainers": [container("echo init >/work/order", "init", volumeMounts=work), sidecar],
        "containers": [app, ailing, strict],
        "volumes": [{"name": "work", "emptyDir": {}}],
        "securityContext": {
            "supplementalGroups": [4000],
            "sysctls": [{"name": name, "value": value} for name, value in sysctls.items()],
        },
        "terminationGracePeriodSeconds": 5,
    }


def status_of(process: str, fields: str) -> str:
    return f"grep -E '^({fields}):' /proc/{process}/status | xargs"


def exec_with_input_and_status(pod: Pod) -> tuple[str, int]:
    command = ["kubectl", "exec", "-n", pod.namespace, "-i", NAME, "-c", "app", "--"]
    script = ["sh", "-c", "head -1; exit 3"]
    done = subprocess.run([*command, *script], input=b"in\n", capture_output=True, check=False)
    return done.stdout.decode(), done.returncode


def on_a_terminal(script: str, pod: Pod) -> str:
    # kubectl asks for a terminal only if it has one itself.
    command = ["kubectl", "exec", "-n", pod.namespace, "-it", NAME, "-c", "app", "--"]
    ours, its = os.openpty()
    with open(ours), open(its) as terminal:
        return subprocess.check_output([*command, "sh", "-c", script], stdin=terminal, text=True)


def attach(pod: Pod) -> bytes:
    command = ["kubectl", "attach", "-n", pod.namespace, "-qi", NAME, "-c", "strict"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as attached:
        assert attached.stdin and attached.stdout
        attached.stdin.write(b"echo $((6 * 7))\n")
        attached.stdin.flush()
        answer = attached.stdout.readline()
        attached.terminate()
    return bytes(answer)


def copy_there_and_back(pod: Pod) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        sent, returned = Path(directory, "sent"), Path(directory, "returned")
        sent.write_bytes(bytes(range(256)) * 1024)
        pod.kubectl("cp", "-c", "app", str(sent), f"{NAME}:/tmp/copy")
        pod.kubectl("cp", "-c", "app", f"{NAME}:/tmp/copy", str(returned))
        return returned.read_bytes() == sent.read_bytes()


def debug(pods: Sequence[Pod]) -> None:
    # A log has no order between its two streams, so the script writes to one.
    script = "wget -qO- localhost:81/post-start 2>&1; ps | grep -c '[h]ttpd -h /tmp$'"
    for pod in pods:
        image = f"--image={container()['image']}"
        options = ["-c", "debugger", "--target=app", "--profile=baseline", image]
        pod.kubectl("debug", NAME, *options, "--", "sh", "-c", script)


def fall_ill(pods: Sequence[Pod]) -> None:
    for pod in pods:
        pod.sh("touch /tmp/ill", "ailing")


def stop_serving(pods: Sequence[Pod]) -> None:
    for pod in pods:
        pod.sh("rm /tmp/ready")


CONTAINERS: Cases = [
    Same("init-sidecar-and-startup-probe", sh("xargs </work/order"), "init sidecar app"),
    Same("shared-network", sh("wget -qO- localhost:81/post-start"), "started"),
    Same("post-start-hook", sh("cat /work/post-start"), "started"),
    Same("logs", lambda pod: sorted(pod.logs().split()), ["err", "out"]),
    Same("environment", sh("tr '\\0' '\\n' </proc/1/environ | sort")),
    Same("exec-environment", sh("pwd; umask; hostname; env | sort")),
    Same("exec", exec_with_input_and_status, ("in\n", 3)),
    Same("terminal", partial(on_a_terminal, "test -t 0 && echo yes >/dev/tty"), "yes\n"),
    Differs(
        "terminal-name",
        partial(on_a_terminal, "tty | tr -d 0-9"),
        runc="/dev/pts/\n",
        peer="not a tty\n",
    ),
    Same("devices", sh("ls /dev | xargs")),
    Same("oom-score", sh("cat /proc/1/oom_score_adj")),
    Same("attach", attach, b"42\n"),
    Same("cp", copy_there_and_back, True),
    Same("debug", lambda pod: pod.logs("debugger").split()[0], "started", after=debug),
    Differs("debug-target", lambda pod: pod.logs("debugger").split()[1], "1", "0", after=debug),
    Same("user", sh(status_of("1", "Uid|Gid"), "strict"), f"Uid:{' 1000' * 4} Gid:{' 3000' * 4}"),
    Same("groups", sh("id -G", "strict"), "3000 4000"),
    Same("default-capabilities", sh(status_of("1", "Cap..."))),
    Same("dropped-capabilities", sh(status_of("1", "CapBnd"), "strict"), f"CapBnd: {1 << 10:016x}"),
    Same(
        "read-only-root", sh("touch /tmp/x 2>&1 | cut -d: -f3", "strict"), "Read-only file system"
    ),
    Same("masked-files", sh("cat /proc/keys /proc/timer_list | wc -c"), "0"),
    Differs(
        "masked-directories",
        sh("ls /sys/firmware | grep -q . && echo open || echo masked"),
        runc="masked",
        peer="open",
    ),
    Same(
        "read-only-mounts",
        sh(
            "awk '$4 ~ /^ro/ && $3 != \"tmpfs\" && $3 !~ /cgroup/ { print $2 }' /proc/mounts | sort"
        ),
    ),
    Same(
        "read-only-proc",
        sh("(echo 1 >/proc/sys/kernel/shm_rmid_forced) 2>&1 | grep -c Read-only"),
        "1",
    ),
    Same("no-new-privs", sh(status_of("1", "NoNewPrivs"), "strict"), "NoNewPrivs: 1"),
    Same("exec-no-new-privs", sh(status_of("self", "NoNewPrivs"), "strict"), "NoNewPrivs: 1"),
    Differs("seccomp", sh(status_of("1", "Seccomp"), "strict"), "Seccomp: 2", "Seccomp: 0"),
    Same(
        "sysctls",
        sh("sysctl -n kernel.shm_rmid_forced net.ipv4.ip_unprivileged_port_start | xargs"),
        "1 70",
    ),
    Differs(
        "shm-size",
        sh("df -m /dev/shm | awk 'NR == 2 { print ($2 > 64 ? \"more\" : $2) }'"),
        runc="64",
        peer="more",
    ),
    Same("liveness-probe", lambda pod: pod.container("ailing")["restartCount"], 1, after=fall_ill),
    Same("pre-stop-hook", sh("cat /work/pre-stop"), "stopping", after=fall_ill),
    Same("previous-logs", lambda pod: pod.logs("ailing", "--previous"), "alive", after=fall_ill),
    Same("readiness-probe", lambda pod: pod.container("app")["ready"], False, after=stop_serving),
]

PAIRS = [Pair("Containers", every_kind_of_container, CONTAINERS)]
