"""The fixtures in somebody else's project, where only the installed entry point brings them."""

import re
import sys
import tomllib
from importlib.metadata import entry_points

from tests.support.programs import run
from tests.support.repository import ROOT

GUIDE = ROOT / "docs" / "fixtures.md"
TWINS = """
import pytest

@pytest.mark.parametrize("name", "ab")
def test_twin(kafka_broker, name):
    kafka_broker.create_topic("the-same-name")
    assert name == "a"
"""


def test_the_guide_and_parallel_tests_run_without_any_set_up(tmp_path):
    example = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0]
    (tmp_path / "test_theirs.py").write_text(example + TWINS)
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2"]
    if not entry_points(group="pytest11", name="millweir"):  # sources that are not installed
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        command += ["-p", project["entry-points"]["pytest11"]["millweir"]]
    done = run(command, cwd=tmp_path, check=False)
    assert "1 failed, 2 passed" in done.stdout, done.stdout
    assert "assert 'b' == 'a'" in done.stdout
    assert re.search(r"<Node 1 at [\d.:]+> logged:", done.stdout)
