"""A pod's life as Kubernetes sees it, which must be the same under our RBAC and upstream's."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

from common.support import Json, simulator, until, vms
from kubelet import Node
from rig import Case
from shim import Sandbox


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def add_secret(case: Case, name: str, key: str, document: Json) -> None:
    case.api.create(f"{case.scope}/secrets", name, stringData={key: json.dumps(document)})


def logins(sandbox: Sandbox) -> Json:
    sandbox.create_pause()
    files = simulator(f"/guests/{sandbox.vm}")["files"]
    return json.loads(files["/run/peerpod/auth.json"])["auths"]


def live_one_life(case: Case, node: Node) -> None:
    until("capacity is advertised", lambda: case.capacity(node) == "10")
    add_secret(case, "account", ".dockercfg", {"old.test": {"auth": encoded("ann:hunter2")}})
    login = {"username": "bob", "password": "hunter2"}
    add_secret(
        case, "own", ".dockerconfigjson", {"auths": {"registry.test": login, "unused.test": login}}
    )
    case.api.patch(f"{case.scope}/serviceaccounts/default", imagePullSecrets=[{"name": "account"}])
    containers = [{"name": it, "image": f"{it}.test/app"} for it in ("registry", "old")]
    sandbox = case.pod("cart", node, containers=containers, imagePullSecrets=[{"name": "own"}])

    # Azure keeps the request waiting, to show that the PeerPod comes first.
    simulator("/faults", "POST", {"operation": "vm.put", "do": "hold"})
    with ThreadPoolExecutor() as pool:
        started = pool.submit(sandbox.start)
        until("the VM is requested", lambda: started.done() or simulator("/held"))
        peer_pod = case.peer_pod(sandbox)
        simulator("/held/release", "POST")
        started.result()
    sandbox.check()

    vm_id = vms()[sandbox.vm]["id"]
    case.assertEqual(peer_pod["spec"], {"cloudProvider": "azure", "instanceID": vm_id})
    case.assertEqual(peer_pod["metadata"]["finalizers"], ["peer.pod/finalizer"])
    case.assertEqual(logins(sandbox), {"registry.test": {"auth": encoded("bob:hunter2")}})

    case.finish(sandbox)
    case.await_release(sandbox)
    case.api.delete(f"{case.scope}/pods/cart")
    until("the PeerPod goes with its pod", lambda: not case.peer_pod(sandbox))
    for container in node.running("daemon"):
        for secret in ["hunter2", encoded("ann:hunter2"), encoded("bob:hunter2")]:
            case.assertNotIn(secret, container.log())
