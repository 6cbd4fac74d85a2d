"""A warm guest beside a cold one, with the real forwarder and agent. `guest.py` runs it."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import harness
from common import stage
from common.support import Json, simulator, until
from common.wire import CallFailed, Connection, field
from harness import check

from pod import SHAPE_SETTINGS, SHAPES, Pod, make_network

METADATA = "169.254.169.254"
AGENT = "grpc.AgentService"


def create_pause(agent: Connection) -> None:
    """The least of a shim's calls that has the agent start the image's pause container."""
    name = secrets.token_hex(32)
    agent.call(f"{AGENT}/CreateSandbox", field(5, name))
    root = f"/run/kata-containers/{name}/rootfs"
    kind = field(1, "io.kubernetes.cri.container-type") + field(2, "sandbox")
    pull = "image_guest_pull=" + json.dumps(
        {"metadata": {"io.kubernetes.cri.container-type": "sandbox"}}
    )
    storage = field(1, "image_guest_pull") + field(2, pull) + field(3, "pause") + field(6, root)
    process = field(3, b"") + field(4, "/pause") + field(6, "/") + field(7, b"")
    linux = b"".join(field(6, field(1, it)) for it in ("mount", "ipc", "uts"))
    mounts = b"".join(
        field(5, field(1, path) + field(2, kind) + field(3, kind))
        for path, kind in (("/proc", "proc"), ("/dev", "tmpfs"))
    )
    spec = field(1, "1.0.2") + field(2, process) + field(3, field(1, root)) + mounts
    spec += field(7, kind) + field(8, linux)
    request = field(1, name) + field(2, name) + field(5, storage) + field(6, spec)
    agent.call(f"{AGENT}/CreateContainer", request)


def settled(view: Json) -> Json:
    """All that a guest sets up for its pod, less what differs between any two VMs."""
    (veth,) = [it["address"] for it in view["link"] if it["ifname"] == "veth2"] or ["no veth"]
    kept = {
        "address": view["address"],
        "link": view["link"],
        "route": view["route"],
        "neighbour": [it for it in view["neighbour"] if it["state"] == ["PERMANENT"]],
        "vm route": [it for it in view["vm route"] if it["dev"] == "veth1"],
        "vm neighbour": [it for it in view["vm neighbour"] if it["dev"] == "veth1"],
        "nat": view["nat"],
    }
    return json.loads(json.dumps(kept).replace(veth, "VETH"))


def view(pod: Pod, has_route: bool) -> Json:
    def complete() -> Json:
        found = settled(pod.network())
        return found if not has_route or METADATA in found["nat"] else None

    return until("the guest has set up the pod's network", complete)


@contextmanager
def on_a_warm_vm(network: Json) -> Iterator[Pod]:
    # At Azure's pace, so that the guest's own waits are in proportion to the daemon's.
    daemon = harness.serve(WARM_VMS="1", TIME_SCALE="1", **SHAPE_SETTINGS)
    daemon.wait_for("is ready")
    pod = Pod(network)
    daemon.wait_for("a warm start")
    yield pod
    daemon.terminate()
    daemon = harness.serve()
    pod.stop()
    daemon.terminate()


def compare(network: Json, has_route: bool = True) -> None:
    """Gives one pod network to a cold VM and then to a warm one."""
    daemon = harness.serve(**SHAPE_SETTINGS)
    pod = Pod(network)
    cold = view(pod, has_route)
    pod.stop()
    daemon.terminate()

    with on_a_warm_vm(network) as pod:
        create_pause(pod.agent)
        warm = view(pod, has_route)
    for part in cold:
        check(f"a warm guest's {part} equals a cold one's", warm[part], cold[part])
    check("it has a route to the metadata service", METADATA in warm["nat"], has_route)


def checks() -> None:
    for shape, prepare in SHAPES:
        print(f"# warm VM: {shape}{', with awkward routes' if prepare else ''}")
        compare(make_network(shape, *prepare))
    print("# warm VM: another name and a route's MTU")
    rename = ["ip link set eth0 down", "ip link set eth0 name net0", "ip link set net0 up"]
    compare(make_network("bridge", *rename, "ip route add default via 10.244.0.1 mtu 1370"))

    print("# warm VM: an image with no route to the metadata service")
    simulator("/guests/image", "PUT", {"command": f"touch /run/no-metadata-route; {stage.guest()}"})
    compare(make_network(), has_route=False)

    print("# warm VM: a hook that fails half way")
    simulator("/guests/image", "PUT", {"command": f"touch /run/no-nat-rule; {stage.guest()}"})
    with on_a_warm_vm(make_network()) as pod:
        refusal = ""
        try:
            create_pause(pod.agent)
        except CallFailed as error:
            refusal = str(error)
        check(
            "the failure names its step and cause", 'the step "network" failed: iptables' in refusal
        )
    simulator("/guests/image", "PUT", {"command": stage.guest()})
