"""The three outcomes that a case may have. Any other is a fault."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from common.support import Json

from .pod import Pod

# Creates what the pod refers to, and returns its spec. The runtime class is added to it.
Manifest = Callable[[Pod], Json]
# Asked again until it gives the expected value, so it must be harmless to repeat.
Probe = Callable[[Pod], object]
# Is given the peer pod and then its twin. It happens once, however many cases name it. Where a case
# expects that something does not follow, the step waits for a later sign that it would have.
Step = Callable[[Sequence[Pod]], None]


@dataclass(frozen=True)
class Same:
    """Both pods give `expected`. Without one, the peer pod gives whatever its twin does."""

    name: str
    probe: Probe
    expected: object = None
    after: Step | None = None


@dataclass(frozen=True)
class Differs:
    """A row of docs/reference/differences.md, by its name. `warning` is the code that it draws."""

    name: str
    probe: Probe
    runc: object
    peer: object
    warning: str | None = None
    after: Step | None = None


class Either:
    """The peer pod's value in a difference that a race decides. It equals each of the outcomes."""

    def __init__(self, *outcomes: object) -> None:
        self.outcomes = outcomes

    def __eq__(self, found: object) -> bool:
        return found in self.outcomes

    def __repr__(self) -> str:
        return " or ".join(map(repr, self.outcomes))


Cases = Sequence[Same | Differs]


@dataclass(frozen=True)
class Pair:
    """Cases that share one manifest's two pods. They run in this order."""

    name: str
    manifest: Manifest
    cases: Cases
    becomes_ready: bool = True


@dataclass(frozen=True)
class Refused:
    """It runs under runc. As a peer pod it is refused with just these codes, and gets no VM."""

    name: str
    manifest: Manifest
    codes: set[str]


def sh(script: str, container: str = "app") -> Probe:
    return lambda pod: pod.sh(script, container)
