"""What a node's token may do to Nodes, as the API server judges it."""

from urllib.error import HTTPError

from common.chart import CAPACITY, CONDITION, SYSTEM
from common.control_plane import SERVER
from common.support import Json, fetch, run, until
from rig import Case

OTHER = "bystander"
LABEL, OWNER = "peerpod-azure/legacy-relay-done", "kata.peerpods.io/caa-owner"
READY = {"type": CONDITION, "status": "True", "reason": "Ready"}


def status(**fields: Json) -> Json:
    return {"status": fields}


def metadata(**fields: Json) -> Json:
    return {"metadata": fields}


OPENING = {
    "our label": metadata(labels={LABEL: "new"}),
    "the label of a warm VM": metadata(labels={"peerpod-azure/warm": "true"}),
    "our annotation": metadata(annotations={OWNER: "new"}),
    "more capacity": status(capacity={CAPACITY: "1k"}),
    "more allocatable": status(allocatable={CAPACITY: "1k"}),
    "our condition": status(conditions=[READY | {"message": "new"}]),
}
CLOSING = {
    "less capacity": status(capacity={CAPACITY: "1"}),
    "no daemon": status(conditions=[READY | {"status": "False", "reason": "DaemonGone"}]),
    "our marks go": metadata(labels={LABEL: None}, annotations={OWNER: None}),
    "our status goes": status(
        capacity={CAPACITY: None},
        allocatable={CAPACITY: None},
        conditions=[{"type": CONDITION, "$patch": "delete"}],
    ),
}
FOREIGN = {
    "a taint": {"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}},
    "a cordon": {"spec": {"unschedulable": True}},
    "a label": metadata(labels={"a": "b"}),
    "a label goes": metadata(labels={"kubernetes.io/os": None}),
    "a label, through the status": metadata(labels={"a": "b"}) | status(),
    "an annotation": metadata(annotations={"a": "b"}),
    "a finalizer": metadata(finalizers=["example.com/a"]),
    "its processors": status(capacity={"cpu": "1"}),
    "its address": status(addresses=[{"type": "InternalIP", "address": "127.0.0.9"}]),
    "its readiness": status(conditions=[{"type": "Ready", "status": "False"}]),
}


class OwnNode(Case):
    def setUp(self) -> None:
        super().setUp()
        # The daemon's DaemonSet does not select it.
        self.api.create(
            "/api/v1/nodes",
            OTHER,
            metadata={
                "labels": {"kubernetes.io/os": "none", LABEL: "old"},
                "annotations": {OWNER: "old"},
            },
            status={"capacity": {"cpu": "4", CAPACITY: "10"}, "conditions": [READY]},
        )
        self.addCleanup(self.api.delete, f"/api/v1/nodes/{OTHER}")

    def token(self, *flags: str) -> str:
        return run("kubectl", "create", "token", "peerpod-azure", "-n", SYSTEM, *flags).strip()

    def admitted(self, token: str, node: str, patches: dict[str, Json]) -> list[str]:
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/strategic-merge-patch+json",
        }

        def is_admitted(patch: Json) -> bool:
            path = f"/api/v1/nodes/{node}{'/status' * ('status' in patch)}?dryRun=All"
            try:
                return bool(fetch(SERVER + path, "PATCH", patch, headers, self.api.tls))
            except HTTPError as refusal:
                ours = "denied request: (peerpod-azure may|this token)"
                self.assertRegex(refusal.read().decode(), ours)
                return False

        return [name for name, patch in patches.items() if is_admitted(patch)]

    def test_a_token_changes_what_is_ours_on_its_own_node_and_can_only_close_another(self) -> None:
        own = self.token("--bound-object-kind=Pod", f"--bound-object-name={self.daemon.name}")
        until("the policy is in force", lambda: not self.admitted(own, OTHER, OPENING))
        everything = OPENING | CLOSING | FOREIGN
        self.assertEqual(self.admitted(own, self.node.name, everything), [*OPENING, *CLOSING])
        self.assertEqual(self.admitted(own, OTHER, everything), [*CLOSING])
        self.assertEqual(self.admitted(self.token(), self.node.name, OPENING), [])

        until("the daemon has advertised its capacity", lambda: self.capacity(self.node))
        self.assertEqual(self.condition(self.node)["status"], "True")
        self.assertNotIn("denied request", self.daemon.log())
