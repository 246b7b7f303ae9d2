"""Each file and folder that docs/architecture.md names exists."""

import re

from tests.support.repository import ROOT


def test_every_path_on_the_page_exists():
    page = (ROOT / "docs" / "architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:\.py|/)|\w+/[\w/]+)`", page))
    assert "server/node/apis.py" in named
    paths = [
        path.as_posix() for top in ("src", "tests", "bench") for path in (ROOT / top).rglob("*")
    ]
    for name in named:
        assert any(path.endswith("/" + name.rstrip("/")) for path in paths), name
