"""The fuzzer's targets: on seeded mutations in every run, and guided by coverage in the soak."""

import importlib.util
import os
import re
import sys
from random import Random

import pytest

from tests.support.programs import run
from tests.support.repository import ROOT
from tests.support.uncompiled import uncompiled_environment
from tests.system.fuzz.targets import TARGETS

INPUTS = {"request": 20_000, "batch": 8000, "recovery": 1200, "json_value": 1500}
INPUTS |= {"avro": 2000, "avro_schema": 3000, "protobuf": 600, "proto_schema": 500}
SOAK_SECONDS = int(os.environ.get("MILLWEIR_FUZZ_SECONDS", "120"))
EDGES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\x7f\xff\xff\xff", b"\xff" * 8, bytes(8)]
EDGES += [b"\xff\xff\xff\xff\x07", b"\xfe\xff\xff\xff\x0f", b"\x80" * 9 + b"\1"]


def mutated(random, seeds):
    data = bytearray(random.choice(seeds))
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at, edge = random.randint(0, len(data)), random.choice(EDGES)
        match random.randrange(7):
            case 0 | 1:
                data[at : at + 1] = (byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
            case 2 | 3:
                data[at : at + len(edge)] = edge
            case 4:
                data[at : at + random.randrange(3)] = edge
            case 5:
                del data[at : at + random.choice([1, 4, 70, len(data)])]
            case 6:
                start = random.randint(0, len(other := random.choice(seeds)))
                data[at:at] = other[start : start + random.randint(1, 200)]
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_any_bytes_are_refused_cleanly_or_read_truly(name):
    target, make_seeds = TARGETS[name]
    random, seeds = Random(name), make_seeds()
    for data in [*seeds, *(mutated(random, seeds) for _ in range(INPUTS[name]))]:
        try:
            target(data)
        except Exception as error:
            error.add_note(
                f"replay with tests.system.fuzz.targets.{name}(bytes.fromhex('{data.hex()}'))"
            )
            raise


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "compiled"),
    [
        ("request", True),
        ("batch", False),
        ("batch", True),
        ("recovery", True),
        ("json_value", False),
        ("avro", False),
        ("avro", True),
        ("avro_schema", True),
        ("protobuf", False),
        ("protobuf", True),
        ("proto_schema", True),
        ("json_value", True),
    ],
)
def test_a_fuzzer_guided_by_coverage_finds_nothing(name, compiled, tmp_path):
    if importlib.util.find_spec("atheris") is None:
        pytest.skip("atheris has no build for this Python and platform")
    command = [sys.executable, "-m", "tests.system.fuzz", name, tmp_path / "corpus"]
    command += [f"-max_total_time={SOAK_SECONDS}", "-timeout=30", "-rss_limit_mb=1500"]
    environment = os.environ if compiled else uncompiled_environment(tmp_path)
    done = run(command, env=environment, cwd=ROOT, timeout=SOAK_SECONDS + 600)
    coverage = [int(count) for count in re.findall(r" ft: (\d+)", done.stderr)]
    assert coverage[-1] > coverage[0]
