"""A real Kubernetes control plane, on the simulated node."""

import json
import os
import secrets
import ssl
import urllib.error
from collections.abc import Sequence
from pathlib import Path

from .support import COMMON, Json, fetch, run, spawn, until

HOST, PORT = os.environ["SIM_NODE_IP"], "6443"
SERVER = f"https://{HOST}:{PORT}"
STATE = Path("/run/control-plane")
CERTIFICATE = STATE / "apiserver.crt"
KUBECONFIG = STATE / "kubeconfig"


class ControlPlane:
    def __init__(self, *controllers: str, api_flags: Sequence[str] = ()) -> None:
        """Runs these controllers besides those that the chart needs."""
        self.api_flags = api_flags
        STATE.mkdir()
        self.token = secrets.token_hex()
        (STATE / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        run("openssl", "genrsa", "-out", STATE / "accounts.key", "2048")
        self.etcd = spawn("etcd", "etcd", f"--data-dir={STATE}/etcd")
        self.start_api_server()

        # With these, kubectl and helm neither read nor write the user's own files.
        os.environ.update(KUBECONFIG=str(KUBECONFIG), HOME=str(STATE))
        cluster = {"server": SERVER, "certificate-authority": str(CERTIFICATE)}
        contents = {
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": "e2e", "user": {"token": self.token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
            "current-context": "e2e",
        }
        KUBECONFIG.touch(0o600)
        KUBECONFIG.write_text(json.dumps(contents))

        # The garbage collector would take half a minute to notice a later CRD.
        run("kubectl", "apply", "--filename", COMMON / "crds.yaml")
        run("kubectl", "wait", "--for=condition=established", "crd", "--all")
        common = [f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"]
        names = ",".join(["daemonset", "garbagecollector", "serviceaccount", *controllers])
        manager = [f"--controllers={names}", f"--root-ca-file={CERTIFICATE}"]
        self.scheduler = spawn("scheduler", "kube-scheduler", *common)
        self.controllers = spawn("controllers", "kube-controller-manager", *manager, *common)

    def start_api_server(self) -> None:
        self.api_server = spawn(
            "api-server",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={PORT}",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            f"--cert-dir={STATE}",
            f"--token-auth-file={STATE}/tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # No node controller runs here to lift the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
            f"--service-account-key-file={STATE}/accounts.key",
            f"--service-account-signing-key-file={STATE}/accounts.key",
            f"--service-account-issuer={SERVER}",
            "--service-cluster-ip-range=10.96.0.0/24,fd00:96::/112",
            *self.api_flags,
        )
        until("the API server is ready", self._is_ready)

    def stop_api_server(self) -> None:
        self.api_server.kill()
        self.api_server.wait()

    def _is_ready(self) -> bool:
        try:
            self.tls = ssl.create_default_context(cafile=CERTIFICATE)
            return self._send("GET", "/readyz") == "ok"
        except OSError:
            return False

    def _send(self, method: str, path: str, body: Json = None) -> str:
        headers = {"Authorization": f"Bearer {self.token}"}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        return fetch(SERVER + path, method, body, headers, self.tls)

    def get(self, path: str) -> Json:
        """The object, or None if there is none."""
        try:
            return json.loads(self._send("GET", path))
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None

    def history(self, collection: str, since: str) -> list[Json]:
        """Every version that its objects have had after the resource version `since`."""
        watch = f"{collection}?watch=true&resourceVersion={since}&timeoutSeconds=1"
        return [json.loads(line)["object"] for line in self._send("GET", watch).splitlines()]

    def metrics(self) -> str:
        return self._send("GET", "/metrics")

    def create(self, collection: str, name: str, **fields: Json) -> Json:
        metadata = {"name": name, **fields.pop("metadata", {})}
        return json.loads(self._send("POST", collection, {"metadata": metadata, **fields}))

    def patch(self, path: str, **fields: Json) -> None:
        self._send("PATCH", path, fields)

    def delete(self, path: str) -> None:
        self._send("DELETE", f"{path}?gracePeriodSeconds=0")
