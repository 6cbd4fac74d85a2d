"""Container images, made from programs that are on this machine."""

import gzip
import hashlib
import io
import json
import platform
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .stage import program
from .support import Json, run

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def digest(blob: bytes) -> str:
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


def _describe(kind: str, blob: bytes) -> Json:
    media_type = f"application/vnd.oci.image.{kind}"
    return {"mediaType": media_type, "digest": digest(blob), "size": len(blob)}


class Image:
    """One layer with the files under `root`. `settings` are members of an OCI image's `config`."""

    def __init__(self, root: Path, **settings: Json) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for entry in sorted(root.iterdir()):
                tar.add(entry, entry.name)
        self.layer = layer = gzip.compress(archive.getvalue(), 1)
        config = json.dumps(
            {
                "os": "linux",
                "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
                "config": {"Env": ["PATH=/usr/local/bin:/bin"], **settings},
                "history": [],
                "rootfs": {"type": "layers", "diff_ids": [digest(archive.getvalue())]},
            }
        ).encode()
        self.manifest = json.dumps(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": _describe("config.v1+json", config),
                "layers": [_describe("layer.v1.tar+gzip", layer)],
            }
        ).encode()
        self.blobs = {digest(blob): blob for blob in (self.manifest, config, layer)}


@contextmanager
def busybox_root() -> Iterator[Path]:
    """A directory with busybox and its commands, to which a caller can add."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name in ("bin", "etc", "tmp"):
            (root / name).mkdir()
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
        shutil.copy(program("busybox"), root / "bin")
        for command in set(run(program("busybox"), "--list").split()) - {"busybox"}:
            (root / "bin" / command).symlink_to("busybox")
        yield root


def add_program(root: Path, path: str | Path, name: str) -> None:
    """Copies a program of this machine to `root`/bin, with the libraries that it is linked to."""
    shutil.copy(path, root / "bin" / name)
    libraries = re.findall(r"/\S+", run("ldd", path))
    run("cp", "--parents", "--dereference", *libraries, root)


def busybox(**settings: Json) -> Image:
    with busybox_root() as root:
        return Image(root, **settings)
