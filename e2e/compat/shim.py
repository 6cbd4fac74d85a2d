#!/usr/bin/env -S python3 -B
"""The daemon between containerd with Kata's Go shim, and the real pod VM programs."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import containerd
import harness
from common import images, kata, stage
from common.registry import Registry
from common.support import simulator, until
from containerd import Pod, execute, status, wait_until_stopped
from harness import check

HUB = stage.HUB
PROGRAMS = ["containerd", "ctr", kata.SHIM, "busybox"]


def reset_forwarder_connection() -> None:
    """Has the node's own firewall answer the shim's next health check with a TCP reset."""
    rule = ["OUTPUT", "-p", "tcp", "--dport", "15150", "-j", "REJECT", "--reject-with", "tcp-reset"]
    subprocess.run(["iptables", "-A", *rule], check=True)
    established = ":3B2E 01 "
    until("the connection breaks", lambda: established not in Path("/proc/net/tcp").read_text())
    subprocess.run(["iptables", "-D", *rule], check=True)


def whole_life(registry: Registry) -> None:
    print("# a pod's whole life, with a separate relay")
    relay = harness.relay()
    daemon = harness.serve(RELAY_SOCKET=harness.RELAY_SOCKET)
    pod = Pod(registry)
    volume = pod.publish_volume()
    can_pull = Path(stage.program(HUB)).exists()
    pod.start_sandbox()
    check("CreateVM, StartVM, CreateSandbox: the pause container runs", status(pod.id), "RUNNING")
    vm = harness.only_vm()
    check("the pod's disk is attached", vm["data_disks"], [{"lun": 0, "name": f"data-{pod.name}"}])

    for what, pattern in {
        "sandbox": rf"\d{{4}}/\d\d/\d\d \d\d:\d\d:\d\d \[adaptor/cloud] create a sandbox {pod.id} for pod {pod.name} ",
        "guest pull": rf"mount_point:/run/kata-containers.*{pod.id}.*driver:image_guest_pull",
    }.items():
        logs = daemon.log.read_text() + relay.log.read_text()
        check(f"upstream's tests would find the {what} line", bool(re.search(pattern, logs)))

    if can_pull:
        application = pod.start_application(volume)
        check("the VM pulled the image", registry.clients, {vm["private_ip"]})
        table = execute(application, "cat", "/proc/mounts")
        check("the container has the disk, which its VM has formatted", " /data ext4 rw" in table)
    else:
        print(
            f"NOT RUN  the guest pull and the disk's mount, for want of {HUB}; the pause container stands in"
        )
        application = pod.id
    execute(application, "sh", "-c", "mkdir -p /data; echo this is LUN 0 >/data/label")
    execute(application, "httpd", "-h", "/data")
    check("the container serves on the pod's address", pod.fetch("/label"), b"this is LUN 0\n")
    lines = "".join(f"{number}\n" for number in range(1, 500_001))
    check("3 MB of output arrive whole", execute(application, "seq", "500000") == lines)
    words = [f"word-{number}" for number in range(100)]
    with ThreadPoolExecutor(4) as pool:
        echoes = pool.map(partial(execute, application, "echo", "-n"), words)
        check("100 commands, four at a time, each give their own output", list(echoes), words)

    for how, stop in (("killed", harness.Process.kill), ("terminated", harness.Process.terminate)):
        stop(daemon)
        check(f"exec works while serve is {how}", execute(application, "echo", how), f"{how}\n")
        daemon = harness.serve(RELAY_SOCKET=harness.RELAY_SOCKET)
        check("the container serves after the restart", pod.fetch("/label"), b"this is LUN 0\n")
    reset_forwarder_connection()
    check("exec works after a TCP reset", execute(application, "echo", "back"), "back\n")
    check("every container still runs", {status(it) for it in pod.containers}, {"RUNNING"})
    check("on the same VM", harness.only_vm()["created_at"], vm["created_at"])

    pod.delete()
    harness.check_nothing_left(pod.name)
    check(
        "the disk is free again",
        [it["holder"] for it in simulator("/inventory")["data_disks"]],
        [None],
    )
    daemon.terminate()
    relay.terminate()


def statistics(registry: Registry) -> None:
    print("# statistics of a guest that is cut off, at Azure's own pace")
    daemon = harness.serve(TIME_SCALE="1")
    pod = Pod(registry)
    pod.start_sandbox()
    read = partial(containerd.ctr, "task", "metrics", pod.id)
    check("a healthy guest has them", "pids.current" in read())
    simulator("/guests/condition", "PUT", {"condition": "unreachable"})
    began, error = time.monotonic(), ""
    try:
        read()
    except ChildProcessError as refusal:
        error = str(refusal)
    waited = time.monotonic() - began
    check(f"the call fails, after {waited:.1f} s", bool(error) and waited < 15)
    simulator("/guests/condition", "PUT", {"condition": "healthy"})
    check("the pod lives", execute(pod.id, "echo", "here"), "here\n")
    check("and has statistics again", "pids.current" in read())
    pod.delete()
    harness.check_nothing_left(pod.name)
    daemon.terminate()


def failures(registry: Registry) -> None:
    daemon = harness.serve()
    print("# a size that is not allowed")
    pod, error = Pod(registry), ""
    try:
        pod.start_sandbox(machine_type="Standard_D8as_v5")
    except ChildProcessError as refusal:
        error = str(refusal)
    check(
        "the reason reaches containerd's caller",
        "is not part of supported instance types list" in error,
    )
    harness.check_nothing_left(pod.name)

    print("# the VM is evicted")
    pod = Pod(registry)
    pod.start_sandbox()
    simulator(f"/vms/{harness.only_vm()['name']}/evict", "POST")
    wait_until_stopped(pod.id)
    print("ok  the shim reports the pod's end")
    pod.delete()
    harness.check_nothing_left(pod.name)

    print("# the shim is killed, and so sends no StopVM")
    pod = Pod(registry)
    pod.start_sandbox()
    bundle = Path("/run/containerd/io.containerd.runtime.v2.task/default", pod.id)
    os.kill(int((bundle / "shim.pid").read_text()), signal.SIGKILL)
    harness.check_nothing_left(pod.name)
    daemon.terminate()


def checks() -> None:
    containerd.start()
    registry = Registry()
    registry.push("busybox:latest", images.busybox())
    whole_life(registry)
    statistics(registry)
    failures(registry)


if __name__ == "__main__":
    stage.run(
        argparse.ArgumentParser(description=__doc__),
        [*stage.GUEST_PROGRAMS, *PROGRAMS],
        checks,
        optional=[HUB],
    )
