"""The part of kubelet's API that is behind `kubectl logs`."""

import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common.control_plane import CERTIFICATE, HOST


class LogServer(ThreadingHTTPServer):
    def __init__(self, log_of: Callable[[str], str]) -> None:
        """`log_of` takes a pod's name."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                # /containerLogs/NAMESPACE/POD/CONTAINER
                log = log_of(self.path.split("/")[3]).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(log)))
                self.end_headers()
                self.wfile.write(log)

            def log_message(self, *_: object) -> None:
                pass

        super().__init__((HOST, 0), Handler)
        # The API server does not check whose certificate a kubelet shows, so its own will do.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(CERTIFICATE, CERTIFICATE.with_suffix(".key"))
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
