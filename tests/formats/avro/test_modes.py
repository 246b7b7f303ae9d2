"""The Avro codec where there is no C compiler, and where Arrow is not wanted."""

import sys
from pathlib import Path

from tests.support.programs import run
from tests.support.repository import ROOT
from tests.support.uncompiled import uncompiled_environment

OBJECTS_ONLY = """
import sys
from millweir.formats.registry.codec import codec
from millweir.schemas.schema import Linked, Schema
avro = codec(Linked(Schema("AVRO", '"string"')))
print(avro.to_object(avro.from_object("text"), avro), "pyarrow" in sys.modules)
"""


def test_objects_need_no_arrow():
    assert run([sys.executable, "-c", OBJECTS_ONLY]).stdout == "text False\n"


def test_uncompiled_it_passes_the_same_tests(tmp_path):
    here = Path(__file__)
    others = [path for path in sorted(here.parent.glob("test_*.py")) if path != here]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *others]
    command += ["-k", "not many_small_values"]  # minutes of Python, for a limit that is not native
    done = run(command, env=uncompiled_environment(tmp_path), cwd=ROOT)
    assert "native core is not compiled" in done.stdout + done.stderr
