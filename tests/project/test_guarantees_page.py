"""Each promise in docs/guarantees.md names a test or an invariant that exists."""

import re
from pathlib import Path

from tests.system.simulation.violation import Invariant

TESTS = Path(__file__).parents[1]
PAGE = TESTS.parent / "docs" / "guarantees.md"


def test_every_promise_is_shown_by_something_that_exists():
    tables = re.findall(r"Shown by \|\n.*\n((?:\|.*\n)+)", PAGE.read_text())
    rows = [row for table in tables for row in table.splitlines()]
    assert rows
    for row in rows:
        names = re.findall("`(.+?)`", row.split("|")[-2])
        assert names, row
        for name in names:
            assert name in Invariant.__members__ or (TESTS / name).exists(), name
