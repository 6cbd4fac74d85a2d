"""Volumes that start: emptyDirs, ConfigMaps, Secrets, tokens and read-only mounts."""

from collections.abc import Sequence

import node
from case import claim, container, mounts, node_directory
from common.support import Json

import cluster

from .model import Cases, Differs, Pair, Same, sh
from .pod import Pod

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
SECRET, NEW_SECRET = "b2xk", "bmV3"  # "old" and "new"


def propagating(mode: str) -> Json:
    return {"name": "disk", "mountPath": "/propagating", "mountPropagation": mode}


def every_kind_of_volume(pod: Pod) -> Json:
    for name in ("flat", "nested", "twice"):
        pod.create("configmaps", name, data={"colour": "old", "removed": "here"})
    pod.create("secrets", "login", data={"password": SECRET})
    host = node_directory(pod.namespace)
    labels = {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}
    nested = [{"key": "colour", "path": "in/colour"}, {"key": "added", "path": "late/r/added"}]
    volumes: Json = {
        "disk": {"emptyDir": {}},
        "memory": {"emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
        "flat": {"configMap": {"name": "flat"}},
        "nested": {"configMap": {"name": "nested", "items": nested, "optional": True}},
        "parts": {"emptyDir": {"medium": "Memory"}},
        # A volume of its own for a subPath leaves the ConfigMap's other volume its updates.
        "flat-again": {"configMap": {"name": "flat"}},
        "twice": {"configMap": {"name": "twice"}},
        "login": {"secret": {"secretName": "login", "defaultMode": 0o440}},
        "token": {"projected": {"sources": [{"serviceAccountToken": {"path": "in/token"}}]}},
        "downward": {"downwardAPI": {"items": [labels]}},
        "host": {"hostPath": {"path": str(host)}},
        "claim": {"persistentVolumeClaim": {"claimName": claim(pod.namespace)}},
    }
    whole = [
        {"name": name, "mountPath": f"/{name}", "readOnly": name in ("host", "claim")}
        for name in volumes
        if name not in ("flat-again", "parts")
    ]
    parts = [
        {"name": "disk", "mountPath": "/part/note", "subPath": "part"},
        {"name": "disk", "mountPath": "/part/made", "subPath": "made"},
        {"name": "disk", "mountPath": "/part/new", "subPathExpr": "new/$(PART)"},
        {"name": "parts", "mountPath": "/part/memory", "subPath": "part"},
        {"name": "parts", "mountPath": "/part/fresh", "subPath": "fresh"},
        {"name": "twice", "mountPath": "/part/colour", "subPath": "colour"},
        {"name": "flat-again", "mountPath": "/part/flat", "subPath": "colour"},
    ]
    mounter = container(
        "exec sleep 1d",
        "mounter",
        volumeMounts=[propagating("Bidirectional")],
        securityContext={"privileged": True},
    )
    prepare = """echo prepared | tee /disk/note >/memory/note
        mkdir /disk/made; echo a >/disk/part; echo b >/disk/made/note; echo c >/parts/part"""
    shared = mounts(disk="/disk", memory="/memory", parts="/parts")
    env = [{"name": "PART", "value": "app"}]
    return {
        "initContainers": [container(prepare, "init", volumeMounts=shared)],
        "containers": [
            container(volumeMounts=[*whole, *parts, propagating("HostToContainer")], env=env),
            mounter,
        ],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
        "securityContext": {"fsGroup": 2000},
    }


def update(pods: Sequence[Pod]) -> None:
    """Changes every source."""
    changed = {"colour": "new", "removed": None, "added": "here"}
    for pod in pods:
        (node_directory(pod.namespace) / "note").write_text("new")
        for name in ("flat", "nested", "twice"):
            cluster.api.patch(f"{pod.scope}/configmaps/{name}", data=changed)
        cluster.api.patch(f"{pod.scope}/secrets/login", data={"password": NEW_SECRET})
    settle(pods, "updated")


def rotate_tokens(pods: Sequence[Pod]) -> None:
    """A token lasts ten minutes at the least, but a new kubelet asks for new ones at once."""
    for pod in pods:
        pod.sh(f"cp {TOKEN} /tmp/token; cp /token/in/token /tmp/nested")
    node.restart("kubelet")
    settle(pods, "rotated")


def settle(pods: Sequence[Pod], state: str) -> None:
    """A changed label makes kubelet write the volumes again. The second comes after them all."""
    for label in (f"{state}-1", f"{state}-2"):
        for pod in pods:
            cluster.api.patch(pod.path, metadata={"labels": {"state": label}})
        for pod in pods:
            pod.expect(sh(f"grep -c {label} /downward/labels"), "1")


def neighbours_mount(pod: Pod) -> str:
    """What one container sees of a file system that another has mounted."""
    inner = "/propagating/inner"
    pod.sh(f"mkdir -p {inner} && mount -t tmpfs x {inner} && echo seen >{inner}/note", "mounter")
    try:
        return pod.sh(read(f"{inner}/note"))
    finally:
        pod.sh(f"umount {inner}", "mounter")


def read(path: str) -> str:
    return f"cat {path} 2>/dev/null || echo missing"


FILES: Cases = [
    Same("emptydir", sh("cat /disk/note"), "prepared"),
    Same("emptydir-in-memory", sh("cat /memory/note"), "prepared"),
    Same(
        "memory-size-limit",
        sh("dd if=/dev/zero of=/memory/x bs=1M count=20; du -m /memory/x | cut -f1; rm /memory/x"),
        "16",
    ),
    Same("emptydir-subpath", sh("cat /part/note /part/made/note /part/memory"), "a\nb\nc"),
    Same("emptydir-subpath-is-shared", sh("echo d >/part/new/x; cat /disk/new/app/x"), "d"),
    Same("emptydir-subpath-modes", sh("stat -c '%n %a %u %g' /part/new /part/fresh /part/made")),
    Same("mount-propagation", neighbours_mount, "seen"),
    Differs(
        "privileged", sh("ls /dev | grep -c loop-control || true", "mounter"), runc="1", peer="0"
    ),
    Same("configmap", sh("cat /flat/colour /nested/in/colour /part/colour"), "oldoldold"),
    Same("secret", sh("cat /login/password"), "old"),
    Same(
        "modes-and-fsgroup", sh("stat -Lc '%n %a %u %g' /disk /memory /flat/colour /login/password")
    ),
    Same("downward-api", sh("grep app /downward/labels"), 'app="web"'),
    Same("read-only-mounts", sh("cat /host/note /claim/note"), "oldold"),
    Same(
        "read-only-mounts-take-no-writes",
        sh("touch /host/x /claim/x /flat/x /login/x 2>&1 | grep -c Read-only"),
        "4",
    ),
    Same("configmap-update", sh("cat /flat/colour /flat/added"), "newhere", after=update),
    Same("secret-update", sh("cat /login/password"), "new", after=update),
    Same("subpath-keeps-its-content", sh("cat /part/colour"), "old", after=update),
    Differs("read-only-copy", sh("cat /host/note"), "new", "old", after=update),
    Differs("whole-and-subpath", sh("cat /twice/colour"), "new", "old", after=update),
    Differs(
        "removed-key", sh("ls /flat | xargs"), "added colour", "added colour removed", after=update
    ),
    Same("removed-key-has-no-content", sh(read("/flat/removed")), "missing", after=update),
    Same("earlier-versions", sh("cat /login/..2*/password"), "new", after=update),
    Same("nested-item", sh("cat /nested/in/colour /nested/late/r/added"), "newhere", after=update),
    Same("nested-modes", sh("stat -Lc '%n %A %g' /nested/in/colour /login/"), after=update),
    Same(
        "token-rotation",
        sh(f"test -s {TOKEN} && ! cmp -s {TOKEN} /tmp/token && echo new"),
        "new",
        after=rotate_tokens,
    ),
    Same(
        "nested-token",
        sh("test -s /token/in/token && ! cmp -s /token/in/token /tmp/nested && echo new"),
        "new",
        after=rotate_tokens,
    ),
]

PAIRS = [Pair("Files", every_kind_of_volume, FILES)]
