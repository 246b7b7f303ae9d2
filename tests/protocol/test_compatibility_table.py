"""docs/compatibility.md lists exactly what a broker advertises."""

import re

import pytest

from tests.support.apis import endpoints
from tests.support.repository import ROOT
from tests.support.wire import connect

PAGE = ROOT / "docs" / "compatibility.md"


@pytest.mark.millweir_only
def test_the_table_of_apis_is_what_a_broker_advertises(bootstrap):
    with connect(bootstrap) as connection:
        advertised = [
            f"| {key} | {endpoints()[key].request.__name__.removesuffix('Request')} | "
            + (f"{low} |" if low == high else f"{low}-{high} |")
            for key, (low, high) in sorted(connection.versions.items())
        ]
    assert re.findall(r"^\| \d+ \| \w+ \| [\d-]+ \|$", PAGE.read_text(), re.M) == advertised
