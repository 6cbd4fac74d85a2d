"""A container registry that holds one image: a static busybox."""

import gzip
import hashlib
import io
import json
import platform
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _digest(blob: bytes) -> str:
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


def _describe(kind: str, blob: bytes) -> dict[str, object]:
    return {
        "mediaType": f"application/vnd.oci.image.{kind}",
        "digest": _digest(blob),
        "size": len(blob),
    }


def _image(busybox: str) -> dict[str, bytes]:
    """The image's parts, by the last segment of the path at which each is asked for."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(busybox, "busybox")
    layer = gzip.compress(archive.getvalue(), 1)
    config = json.dumps(
        {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {},
            "history": [],
            "rootfs": {"type": "layers", "diff_ids": [_digest(archive.getvalue())]},
        }
    ).encode()
    manifest = json.dumps(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": _describe("config.v1+json", config),
            "layers": [_describe("layer.v1.tar+gzip", layer)],
        }
    ).encode()
    return {"": b"{}", "latest": manifest} | {_digest(it): it for it in (manifest, config, layer)}


class Registry:
    def __init__(self, host: str, busybox: str) -> None:
        parts = _image(busybox)
        clients: set[str] = set()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                clients.add(self.client_address[0])
                part = parts.get(self.path.rpartition("/")[2])
                if part is None:
                    self.send_error(404)
                    return
                self.send_response(200)
                self.send_header("content-type", MANIFEST)
                self.send_header("content-length", str(len(part)))
                self.end_headers()
                self.wfile.write(part)

            def log_message(self, format: str, *args: object) -> None:
                """Keeps requests out of the report."""

        server = ThreadingHTTPServer((host, 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.address = f"{host}:{server.server_port}"
        self.clients = clients
