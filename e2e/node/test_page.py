#!/usr/bin/env -S python3 -B
"""Holds the manual and the parity suite together. It needs no cluster, and runs by itself too."""

import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
# The cases' modules read this as they load. Nothing here connects to it.
os.environ.setdefault("SIM_NODE_IP", "127.0.0.1")

from common.support import ROOT
from parity import PAIRS, REFUSALS
from parity.model import Differs

PAGE = (ROOT / "docs/reference/differences.md").read_text()
CODES = (ROOT / "docs/reference/codes.md").read_text()
DIFFERENCES = [case for pair in PAIRS for case in pair.cases if isinstance(case, Differs)]


def rows(text: str) -> list[tuple[str, str]]:
    """Of each table row that begins with a name in backticks: the name, and the rest."""
    return re.findall(r"^\| (?:<a .*?</a>)?`([\w-]+)` \|(.*)", text, re.MULTILINE)


class Page(unittest.TestCase):
    def test_each_listed_difference_has_one_case_and_the_reverse(self) -> None:
        listed = [name for name, _ in rows(PAGE)]
        self.assertCountEqual(listed, [case.name for case in DIFFERENCES])
        self.assertEqual(len(listed), len(set(listed)))

    def test_a_difference_that_draws_a_warning_names_its_code(self) -> None:
        listed = dict(rows(PAGE))
        for case in DIFFERENCES:
            if case.warning:
                self.assertIn(f"`{case.warning}`", listed[case.name])

    def test_each_code_that_a_case_expects_has_a_row(self) -> None:
        expected = {case.warning for case in DIFFERENCES}.union(*(case.codes for case in REFUSALS))
        self.assertEqual(expected - {None} - {name for name, _ in rows(CODES)}, set())


if __name__ == "__main__":
    unittest.main()
