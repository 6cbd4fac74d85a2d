#!/usr/bin/env -S python3 -B
"""Checks each link and anchor in the Markdown pages, and each page that another file names."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")
NAMED_PAGE = re.compile(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?")


def prose(page: Path) -> str:
    """The page without its blocks of code. Its lines keep their numbers."""
    return FENCED.sub(lambda block: "\n" * block[0].count("\n"), page.read_text())


@cache
def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page."""
    text = prose(page)
    found = set(re.findall(r'<a id="([^"]+)"', text))
    seen: Counter[str] = Counter()
    for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE):
        name = re.sub(r"[^\w -]", "", LINK.sub("", heading).lower()).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def links(file: Path) -> Iterator[tuple[int, str, Path]]:
    """Each link's line, its text, and the file that it leads to."""
    is_page = file.suffix == ".md"
    text = prose(file) if is_page else file.read_text(errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        for link in (LINK if is_page else NAMED_PAGE).findall(line):
            if "://" not in link:
                path = link.partition("#")[0]
                yield number, link, (file.parent if is_page else ROOT) / path if path else file


def main() -> int:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = [ROOT / name for name in names if (ROOT / name).is_file()]
    faults = []
    linked = set()
    for file in files:
        for number, link, target in links(file):
            place = f"{file.relative_to(ROOT)}:{number}"
            anchor = link.partition("#")[2]
            if not target.exists():
                faults.append(f"{place}: {link} leads to no file")
            elif anchor and target.suffix == ".md" and anchor not in anchors(target):
                faults.append(f"{place}: {link} leads to no heading")
            if file.suffix == ".md" and target != file:
                linked.add(target.resolve())
    for file in files:
        if file.is_relative_to(ROOT / "docs") and file not in linked:
            faults.append(f"{file.relative_to(ROOT)}: no page links to it")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
