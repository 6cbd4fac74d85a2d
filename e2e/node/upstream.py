"""Runs cloud-api-adaptor's own suite, with its webhook and peerpod-ctrl, against this cluster."""

import base64
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import node
from common import chart, images, stage
from common.support import Json, azure_resources, simulator, spawn, until

import cluster

HOME = Path("/run/upstream")
SIZES = ["Standard_DC2as_v5", "Standard_DC2es_v6"]
NOT_RUNNABLE = {
    "TestPodToDownloadExternalFileAzure": "needs the internet",
    "TestCreatePeerPodContainerWithExternalIPAccessAzure": "needs the internet",
    "TestInitDataMeasurement": "needs a vTPM",
    "TestPodVMwithAnnotationsInvalidInstanceTypeAzure": (
        "waits for the phase Failed, but kubelet keeps a pod without a sandbox Pending"
    ),
}
NGINX = """
events {}
http { server { listen 80; listen 8080; root /usr/share/nginx/html; } }
"""


def run_suite(only: list[str] | None) -> int:
    HOME.mkdir()
    _push_images()
    cluster.roll_out(
        # The suite finds the daemon by this label, and reads the relay's lines in its log.
        "daemon.podLabels.app=cloud-api-adaptor",
        "relay.enabled=false",
        "settings.AZURE_INSTANCE_SIZES=" + r"\,".join(SIZES),
    )
    # Both programs log in with the client secret, and never ask for a managed identity.
    env = os.environ | {"AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential"}
    _start_webhook()
    quiet = ["--metrics-bind-address=0", "--health-probe-bind-address=0"]
    spawn("peerpod-ctrl", "peerpod-ctrl", *quiet, env=env | {"PEERPODS_NAMESPACE": chart.SYSTEM})

    properties = {
        name: env[name] for name in ["AZURE_SUBSCRIPTION_ID", "AZURE_CLIENT_ID", "AZURE_IMAGE_ID"]
    }
    properties |= {
        "LOCATION": env["AZURE_REGION"],
        "RESOURCE_GROUP_NAME": env["AZURE_RESOURCE_GROUP"],
    }
    (HOME / "properties").write_text("".join(f'{key} = "{it}"\n' for key, it in properties.items()))
    env |= {
        "CLOUD_PROVIDER": "azure",
        "TEST_CAA_NAMESPACE": chart.SYSTEM,
        "TEST_INSTALL_CAA": "no",
        "TEST_PROVISION_FILE": str(HOME / "properties"),
    }
    for test, reason in NOT_RUNNABLE.items():
        print(f"NOT RUN  {test}: {reason}")
    choice = [f"-test.run={'|'.join(only or ['.'])}", f"-test.skip={'|'.join(NOT_RUNNABLE)}"]
    status = subprocess.call(
        ["e2e.test", "-test.v", "-test.parallel=3", *choice], env=env, cwd=HOME
    )

    until("Azure is empty", lambda: not azure_resources())
    if violations := simulator("/violations"):
        raise AssertionError(violations)
    return status


def _push_images() -> None:
    """Stand-ins for the suite's images, which it looks up in versions.yaml."""
    with images.busybox_root() as root:
        for name in ("curl", "nginx"):
            images.add_program(root, stage.program(name), name)
        for directory in ("etc/nginx", "usr/share/nginx/html", "var/lib/nginx", "var/log/nginx"):
            (root / directory).mkdir(parents=True)
        (root / "etc/nginx/nginx.conf").write_text(NGINX)
        (root / "usr/share/nginx/html/index.html").write_text("Thank you for using nginx\n")
        image = images.Image(root, Cmd=["nginx", "-g", "daemon off; pid /tmp/nginx.pid;"])
    cluster.registry.push("tools:latest", image)

    names = {"busybox": "busybox", "curl": "tools", "nginx": "tools", "unprivileged-nginx": "tools"}
    versions = {
        key: {"registry": f"registry.test/{it}", "tag": "latest"} for key, it in names.items()
    }
    (HOME / "versions.yaml").write_text(json.dumps({"test_images": versions}))


def _start_webhook() -> None:
    certificates = HOME / "k8s-webhook-server/serving-certs"
    certificates.mkdir(parents=True)
    shutil.copy(cluster.CERTIFICATE, certificates / "tls.crt")
    shutil.copy(cluster.KEY, certificates / "tls.key")
    flags = ["--metrics-bind-address=0", "--health-probe-bind-address=0"]
    spawn("webhook", "peer-pods-webhook", *flags, env=os.environ | {"TMPDIR": str(HOME)})

    webhook: Json = {
        "name": "mwebhook.peerpods.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://{node.ADDRESS}:9443/mutate-v1-pod",
            "caBundle": base64.b64encode(cluster.authority().read_bytes()).decode(),
        },
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods"],
            }
        ],
    }
    until("the webhook listens", lambda: socket.create_connection((node.ADDRESS, 9443))).close()
    collection = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    cluster.api.create(collection, "peer-pods", webhooks=[webhook])
