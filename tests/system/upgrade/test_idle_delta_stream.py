"""Release 0.1 made a stream's Delta table at once, and left no mark in it until it wrote a row."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyspark.sql.types import LongType, StructField, StructType

from millweir.pipelines.options import Options
from millweir.pipelines.sinks import writers
from millweir.tables.sink import Batch, OutOfStep, TaskAttempt
from tests.support.tables import NUMBERS


@pytest.fixture
def commit(tmp_path):
    (checkpoint := tmp_path / "checkpoint").mkdir()
    (checkpoint / "metadata").write_text('{"id": "query"}')
    options = Options({"into": f"delta:{tmp_path}/t", "checkpointLocation": str(checkpoint)})
    writer = writers.StreamWriter(options, StructType([StructField("n", LongType())]), False)

    def commit(number):
        batch, rows = Batch("query", number), pa.record_batch({"n": [number]})
        part = writer._target.sink.stage(iter([rows]), TaskAttempt(batch, 0, 0))
        writer.commit([writers._Staged(batch, part, "query", rows)], number)

    return commit


def test_it_goes_on_and_is_then_checked_as_any_other(commit, tmp_path):
    with pytest.raises(OutOfStep, match="no trace"):
        commit(3)
    DeltaTable.create(table := tmp_path / "t", NUMBERS)
    for number in (3, 3, 4):
        commit(number)
    assert sorted(pa.table(DeltaTable(table).scan())["n"].to_pylist()) == [3, 4]
    shutil.rmtree(table)
    DeltaTable.create(table, NUMBERS)
    with pytest.raises(OutOfStep, match="no trace"):
        commit(5)
