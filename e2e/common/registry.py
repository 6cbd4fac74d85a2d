"""A container registry on the simulated node."""

import base64
import os
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .images import MANIFEST, Image, digest


class Registry:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.parts: dict[str, bytes] = {"/v2/": b"{}"}
        # The Authorization header that a host name asks for.
        self.logins: dict[str, str] = {}
        # The addresses that have been given a part of an image.
        self.clients: set[str] = set()
        # The seconds that a part takes the first time that a client asks for it.
        self.delays: dict[str, float] = {}
        # Each such client, and the part.
        self.delayed: set[tuple[str, str]] = set()
        # While it is set, any other address is told that there is no such image.
        self.serves_only: str | None = None
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self) -> bytes:
                login = registry.logins.get(self.headers["host"])
                part = registry.parts.get(self.path)
                if login and self.headers["authorization"] != login:
                    status, part = 401, b'{"errors": [{"code": "UNAUTHORIZED"}]}'
                elif part is None or registry.serves_only not in (None, self.client_address[0]):
                    status, part = 404, b'{"errors": [{"code": "NAME_UNKNOWN"}]}'
                else:
                    status = 200
                    registry.clients.add(self.client_address[0])
                self.send_response(status)
                if status == 401:
                    self.send_header("www-authenticate", 'Basic realm="registry"')
                self.send_header("content-type", MANIFEST)
                self.send_header("content-length", str(len(part)))
                self.send_header("docker-content-digest", digest(part))
                self.end_headers()
                return part

            def do_GET(self) -> None:
                download = (self.client_address[0], self.path)
                if self.path in registry.delays and download not in registry.delayed:
                    registry.delayed.add(download)
                    time.sleep(registry.delays[self.path])
                self.wfile.write(self.do_HEAD())

            def log_message(self, format: str, *args: object) -> None:
                """Keeps requests out of the report."""

        host = os.environ["SIM_NODE_IP"]
        server = ThreadingHTTPServer((host, 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.address = f"{host}:{server.server_port}"

    def push(self, reference: str, image: Image, delay: float = 0) -> None:
        """`reference` is `REPOSITORY:TAG`, with no host. Its layer takes `delay` seconds."""
        repository, tag = reference.split(":")
        self.parts[f"/v2/{repository}/manifests/{tag}"] = image.manifest
        for name, blob in image.blobs.items():
            kind = "manifests" if blob is image.manifest else "blobs"
            self.parts[f"/v2/{repository}/{kind}/{name}"] = blob
        if delay:
            self.delays[f"/v2/{repository}/blobs/{digest(image.layer)}"] = delay

    def require_login(self, host: str, username: str, password: str) -> None:
        self.logins[host] = "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
