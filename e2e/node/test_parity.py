"""Makes a test of each case in parity/."""

import unittest

from case import codes
from common.support import azure_resources, logs, simulator, until
from parity import PAIRS, REFUSALS
from parity.model import Differs, Pair, Refused, Same
from parity.pod import Pod


def start_twins(manifest, name, on_exit) -> tuple[Pod, Pod]:
    """Returns the peer pod, and its twin under runc."""
    on_exit(until, "Azure is empty", lambda: not azure_resources())
    pods = Pod(is_peer=True), Pod(is_peer=False)
    for pod in pods:
        on_exit(pod.await_deletion)
    for pod in pods:
        on_exit(pod.delete)
        pod.start(manifest(pod))
    on_exit(lambda: (logs() / f"{name}.log").write_text("".join(it.describe() for it in pods)))
    return pods


class PairOfPods(unittest.TestCase):
    pair: Pair

    @classmethod
    def setUpClass(cls) -> None:
        cls.peer, cls.runc = start_twins(cls.pair.manifest, cls.pair.name, cls.addClassCleanup)
        cls.steps_taken = set()
        if cls.pair.becomes_ready:
            cls.runc.expect(Pod.is_ready, True)
            cls.peer.expect(Pod.is_ready, True)

    def check(self, case: Same | Differs) -> None:
        if case.after and case.after not in self.steps_taken:
            self.steps_taken.add(case.after)
            case.after([self.peer, self.runc])

        if isinstance(case, Differs):
            self.runc.expect(case.probe, case.runc)
            self.peer.expect(case.probe, case.peer)
            if case.warning:
                self.peer.expect(lambda pod: case.warning in pod.codes("PeerPodWarning"), True)
        else:
            expected = case.probe(self.runc) if case.expected is None else case.expected
            self.assertNotEqual(expected, "", "the probe shows nothing")
            self.runc.expect(case.probe, expected)
            self.peer.expect(case.probe, expected)

        listed = {it.warning for it in self.pair.cases if isinstance(it, Differs) and it.warning}
        self.assertLessEqual(self.peer.codes("PeerPodWarning"), listed)
        self.assertEqual(simulator("/violations"), [])


class Refusals(unittest.TestCase):
    def check(self, case: Refused) -> None:
        first_request = len(simulator("/requests?since=0"))
        peer, runc = start_twins(case.manifest, case.name, self.addCleanup)
        runc.expect(Pod.is_ready, True)
        peer.expect(lambda pod: pod.codes("PeerPodVMFailed"), case.codes)
        for code in case.codes:
            peer.expect(
                lambda pod, code=code: code in str(pod.events("FailedCreatePodSandBox")), True
            )
        for event in peer.events("PeerPodVMFailed"):
            self.assertEqual(event["type"], "Warning")
            self.assertRegex(event["message"], rf"^{codes([event]).pop()}: .+; .+")
        requests = simulator(f"/requests?since={first_request}")
        self.assertNotIn("vm.put", [it["operation"] for it in requests])


def tests_of(base, name, cases, **fields):
    """unittest runs a class's tests in the order of their names, so these are numbered."""
    for number, case in enumerate(cases, 1):
        fields[f"test_{number:02}_{case.name}"] = lambda self, case=case: self.check(case)
    return type(name, (base,), fields)


def load_tests(loader, *_):
    classes = [tests_of(PairOfPods, it.name, it.cases, pair=it) for it in PAIRS]
    classes.append(tests_of(Refusals, "Refusals", REFUSALS))
    return unittest.TestSuite(map(loader.loadTestsFromTestCase, classes))
