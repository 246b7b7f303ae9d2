"""The native core gives the same results compiled and as plain Python."""

import sys
from pathlib import Path

import pytest

from millweir import native
from tests.support.programs import missing, run
from tests.support.repository import ROOT
from tests.support.uncompiled import uncompiled_environment

HERE = Path(__file__).parent
IMPORT_ALL = """
import sys
from millweir import native
from millweir.records import compact, read, validate
from millweir.native import columns
print(native.COMPILED, sorted({"Cython", "cython", "numpy", "pyarrow"} & set(sys.modules)))
"""


@pytest.fixture(scope="module")
def uncompiled(tmp_path_factory):
    return uncompiled_environment(tmp_path_factory.mktemp("uncompiled"))


def test_compiled_it_is_silent_and_imports_neither_cython_nor_numpy():
    if not native.COMPILED:
        missing("the native core is not compiled")
    done = run([sys.executable, "-c", IMPORT_ALL])
    assert (done.stdout, done.stderr) == ("True []\n", "")


def test_uncompiled_it_warns_once_and_needs_no_cython(uncompiled):
    done = run([sys.executable, "-c", IMPORT_ALL], env=uncompiled)
    assert done.stdout == "False []\n"
    assert done.stderr.count("native core is not compiled") == 1


def test_uncompiled_it_passes_the_same_tests(uncompiled):
    others = [path for path in sorted(HERE.glob("test_*.py")) if path != Path(__file__)]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *others]
    done = run(command, env=uncompiled, cwd=ROOT)
    assert "native core is not compiled" in done.stdout + done.stderr
