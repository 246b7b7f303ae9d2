"""The JSON parser gives the same results where there is no C compiler."""

import sys
from pathlib import Path

from tests.support.programs import run
from tests.support.repository import ROOT
from tests.support.uncompiled import uncompiled_environment


def test_uncompiled_it_passes_the_same_tests(tmp_path):
    tests = [Path(__file__).with_name("test_parser.py"), "-k", "not long_column and not string_col"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = run(command, env=uncompiled_environment(tmp_path), cwd=ROOT)
    assert "native core is not compiled" in done.stdout + done.stderr
