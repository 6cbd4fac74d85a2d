#!/usr/bin/env python3
"""Runs Kubernetes' csi-sanity against the volumes' controller and the daemon's node service."""

import argparse
import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from common.stage import STAGE, find, simulate
from common.support import logs, run, simulator
from harness import Process, check

CONTROLLER = "/run/csi/csi.sock"
KUBELET = Path("/run/kubelet")
# The node service publishes a volume only where kubelet would.
VOLUMES = KUBELET / "pods/uid/volumes/kubernetes.io~csi"
# csi-sanity skips what a driver does not offer, so a capability that is lost would pass unnoticed.
MUST_RUN = [
    "CreateVolume",
    "DeleteVolume",
    "ExpandVolume [Controller Server]",
    "NodePublishVolume",
    "NodeUnpublishVolume",
    "NodeExpandVolume",
]


def inside(paths: dict[str, str]) -> None:
    for directory in (VOLUMES, KUBELET / "plugins_registry"):
        directory.mkdir(parents=True)
    binary = paths["peerpod-azure"]
    controller = Process("controller", [binary, "csi-controller", "--endpoint", CONTROLLER])
    daemon = Process("serve", [binary, "serve"], KUBELET_DIR=str(KUBELET))
    controller.wait_for("serving")
    daemon.wait_for("serving")

    report = logs() / "sanity.json"
    run(
        paths["csi-sanity"],
        f"--csi.controllerendpoint={CONTROLLER}",
        f"--csi.endpoint={KUBELET}/plugins_registry/disk.csi.peerpod-azure.sock",
        f"--csi.mountdir={VOLUMES}/volume",
        f"--csi.stagingdir={KUBELET}/staging",
        f"--ginkgo.json-report={report}",
        "--ginkgo.no-color",
    )
    (suite,) = json.loads(report.read_text())
    specs = [it for it in suite["SpecReports"] if it["LeafNodeType"] == "It"]
    passed = [it for it in specs if it["State"] == "passed"]
    print(f"ok  csi-sanity passes {len(passed)} of its {len(specs)} specs, and skips the others")
    ran = {name for it in passed for name in it["ContainerHierarchyTexts"]}
    check("it has tried all that the driver offers", [it for it in MUST_RUN if it not in ran], [])
    check("no disk is left", simulator("/inventory")["data_disks"], [])
    check("nothing forbidden was done", simulator("/violations"), [])


def main() -> int:
    paths = find(argparse.ArgumentParser(description=__doc__), ["csi-sanity"], [], [])
    env = {"PATH": os.environ["PATH"], STAGE: json.dumps(paths)}
    return simulate(paths["peerpod-azure"], ["--time-scale", "100"], env)


if __name__ == "__main__":
    if STAGE in os.environ:
        inside(json.loads(os.environ[STAGE]))
    else:
        sys.exit(main())
