"""Manifests that run under runc and as peer pods, and how each must come out."""

from . import containers, files, network, refusals, resources
from .model import Pair

PAIRS: list[Pair] = [*containers.PAIRS, *files.PAIRS, *network.PAIRS, *resources.PAIRS]
REFUSALS = refusals.REFUSALS
