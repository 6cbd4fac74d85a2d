"""What Kata's shim needs on a node."""

import socket
import threading
from pathlib import Path

SHIM = "containerd-shim-kata-v2"
CONFIG = Path("/run/kata-remote.toml")

# The settings of Kata's `remote` runtime. The guest pull is forced because there is no nydus here.
# Unlike deploy/kata-values.yaml they leave seccomp off, which an agent built from source may lack.
SETTINGS = """
[hypervisor.remote]
remote_hypervisor_socket = "/run/peerpod/hypervisor.sock"
remote_hypervisor_timeout = 600
enable_annotations = [
    "machine_type", "default_memory", "default_vcpus", "image", "default_gpus", "gpu_model",
    "cc_init_data",
]
disable_guest_selinux = true
[agent.kata]
{agent}
[runtime]
internetworking_model = "none"
disable_guest_seccomp = true
static_sandbox_resource_mgmt = true
{runtime}
"""
GO = {
    "agent": "dial_timeout = 30",
    "runtime": """
        disable_new_netns = true
        experimental_force_guest_pull = true
        create_container_timeout = 60
    """,
}
RUNTIME_RS = {
    "agent": """
        dial_timeout_ms = 100
        reconnect_timeout_ms = 30000
        create_container_timeout = 60
    """,
    "runtime": """
        name = "virt_container"
        hypervisor_name = "remote"
        agent_name = "kata"
        sandbox_cgroup_only = true
        experimental = ["force_guest_pull"]
    """,
}


def prepare(runtime_rs: bool = False) -> None:
    CONFIG.write_text(SETTINGS.format_map(RUNTIME_RS if runtime_rs else GO))

    # The shim will not start without a syslog. The same lines are in containerd's log.
    syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    syslog.bind("/run/syslog")

    def discard() -> None:
        while True:
            syslog.recv(1)

    threading.Thread(target=discard, daemon=True).start()
