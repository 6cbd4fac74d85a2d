"""Pods that would lose data, run past a protection, or get less than they asked for."""

import base64
import gzip
import json
import os
from functools import partial
from pathlib import Path

import node
from case import claim, claim_spec, container, local_volume, node_directory, quota
from common.support import Json, run, simulator

from .model import Refused
from .pod import Pod

DIRECT_VOLUMES = Path("/run/kata-containers/shared/direct-volumes")
INITDATA = 'algorithm = "sha384"\nversion = "0.1.0"\n[data]\n"aa.toml" = ""\n'


def plain(_: Pod, app: Json = None, **fields: Json) -> Json:
    return {"containers": [container("exec sleep 1d", **(app or {}))], **fields}


def mounting(pod: Pod, source: Json, app: Json = None, **mount: Json) -> Json:
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data", **mount}]}
    return plain(pod, mounts | (app or {}), volumes=[{"name": "data", **source}])


def ordinary_claim(pod: Pod, **mount: Json) -> Json:
    return mounting(pod, {"persistentVolumeClaim": {"claimName": claim(pod.namespace)}}, **mount)


def ephemeral_volume(pod: Pod) -> Json:
    local_volume(pod.namespace)
    return mounting(
        pod, {"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(pod.namespace)}}}
    )


def host_path(pod: Pod, **mount: Json) -> Json:
    return mounting(pod, {"hostPath": {"path": str(node_directory(pod.namespace))}}, **mount)


def direct_volume(pod: Pod, metadata: Json) -> Json:
    """Publishes the claim's volume as a CSI driver for peer pods does. Kubelet mounts a local one."""

    def publish(uid: str) -> None:
        target = f"/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/{pod.namespace}/mount"
        directory = DIRECT_VOLUMES / base64.urlsafe_b64encode(target.encode()).decode()
        directory.mkdir(parents=True)
        disk = simulator("/disks", "POST", {"name": pod.namespace})["id"]
        info = {"volume-type": "block", "device": disk, "metadata": metadata}
        (directory / "mountInfo.json").write_text(json.dumps(info))
        pod.undo.callback(run, "rm", "-r", directory)

    pod.preparations.append(publish)
    return ordinary_claim(pod)


def block_volume(pod: Pod) -> Json:
    disk = node_directory(pod.namespace) / "disk"
    disk.write_bytes(bytes(1 << 20))
    device = run("losetup", "--find", "--show", disk).strip()
    # Loop devices are the whole machine's. Detached while open, it goes once nothing holds it.
    pod.undo.callback(os.close, os.open(device, os.O_RDONLY))
    run("losetup", "--detach", device)
    source = {"claimName": claim(pod.namespace, device)}
    devices = {"volumeDevices": [{"name": "data", "devicePath": "/dev/data"}]}
    return plain(pod, devices, volumes=[{"name": "data", "persistentVolumeClaim": source}])


def on_network(commands: str, pod: Pod) -> Json:
    pod.on_network(commands)
    return plain(pod)


def annotated(name: str, value: str, pod: Pod) -> Json:
    pod.annotations[f"io.katacontainers.config.{name}"] = value
    return plain(pod)


def encoded(initdata: str) -> str:
    return base64.b64encode(gzip.compress(initdata.encode())).decode()


def own_seccomp_profile(pod: Pod) -> Json:
    profile = {"type": "Localhost", "localhostProfile": node.SECCOMP_PROFILE}
    return plain(pod, securityContext={"seccompProfile": profile})


def uncounted(pod: Pod) -> Json:
    quota(pod.namespace, 0)
    return plain(pod, runtimeClassName="kata-remote")


def node_device(pod: Pod) -> Json:
    capacity = json.dumps({"status": {"capacity": {"example.test/dongle": "2"}}})
    run("kubectl", "patch", "node", node.NAME, "--subresource=status", "--patch", capacity)
    return plain(pod, {"resources": {"limits": {"example.test/dongle": 1}}})


SECOND_NETWORK = (
    "ip link add net1 up type veth peer name net2; ip address add 192.0.2.2/24 dev net1"
)
STRANGERS_IMAGE = "/CommunityGalleries/stranger/Images/podvm/Versions/1.0.0"

REFUSALS = [
    Refused("claim", ordinary_claim, {"CopiedVolume"}),
    Refused("ephemeral-volume", ephemeral_volume, {"CopiedVolume"}),
    Refused("host-path", host_path, {"CopiedVolume"}),
    Refused(
        "encrypted-volume",
        partial(direct_volume, metadata={"encrypt-type": "luks2", "kbs-key-id": "a/b/c"}),
        {"EncryptedVolume"},
    ),
    Refused("block-volume", block_volume, {"BlockVolume"}),
    Refused(
        "mount-propagation",
        partial(host_path, readOnly=True, mountPropagation="HostToContainer"),
        {"MountPropagation"},
    ),
    Refused(
        "drop-rule",
        partial(on_network, "iptables -A OUTPUT -d 192.0.2.1 -j DROP"),
        {"NetworkRules"},
    ),
    Refused(
        "blackhole", partial(on_network, "ip route add blackhole 192.0.2.0/24"), {"NetworkRules"}
    ),
    Refused("ip-rule", partial(on_network, "ip rule add to 192.0.2.1 prohibit"), {"NetworkRules"}),
    Refused("second-network", partial(on_network, SECOND_NETWORK), {"SecondNetwork"}),
    Refused("host-network", partial(plain, hostNetwork=True), {"HostNamespace", "PodNetwork"}),
    Refused("host-pid", partial(plain, hostPID=True), {"HostNamespace"}),
    Refused("host-ipc", partial(plain, hostIPC=True), {"HostNamespace"}),
    Refused("node-device", node_device, {"NodeDevice"}),
    Refused("seccomp-profile", own_seccomp_profile, {"SecurityProfile"}),
    Refused(
        "huge-request",
        partial(plain, app={"resources": {"requests": {"memory": "20Gi"}}}),
        {"NoSize"},
    ),
    Refused("uncounted", uncounted, {"Uncounted"}),
    Refused(
        "initdata-under-its-old-name",
        partial(annotated, "runtime.cc_init_data", encoded(INITDATA)),
        {"InitdataDropped"},
    ),
    Refused(
        "initdata-with-too-many-files",
        partial(
            annotated,
            "hypervisor.cc_init_data",
            encoded(INITDATA + "".join(f'{it} = ""\n' for it in range(10_000))),
        ),
        {"InitdataInvalid"},
    ),
    Refused(
        "initdata-with-no-aa-toml",
        partial(annotated, "hypervisor.cc_init_data", encoded(INITDATA.replace("aa.", "cdh."))),
        {"InitdataIncomplete"},
    ),
    Refused(
        "strangers-image",
        partial(annotated, "hypervisor.image", STRANGERS_IMAGE),
        {"ImageNotAllowed"},
    ),
]
