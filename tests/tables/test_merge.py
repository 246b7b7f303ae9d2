"""Upserts and deletes, with a key and without one."""

import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.tables.kinds import table_sink
from millweir.tables.parquet import commits, joining, upserts
from millweir.tables.sink import Batch
from millweir.tables.spec import Alteration, TableSpec

PAIRS = pa.schema({"id": pa.int64(), "n": pa.int64()})


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
@pytest.mark.parametrize("partition_by", [pytest.param((), marks=pytest.mark.soak), ("p",)])
def test_a_parquet_reader_never_sees_a_key_twice_however_slowly_it_reads(
    table, partition_by, monkeypatch
):
    """After each single step of every commit, one reader lists and all others open a file."""
    chance, model, readers, finished = random.Random(7), {}, [], Counter()
    monkeypatch.setattr(upserts, "MAX_OPEN_FILE_BYTES", 5000 if partition_by else 1200)
    monkeypatch.setattr(joining, "MAX_SMALL_FILES", 4)
    monkeypatch.setattr(commits, "in_parallel", lambda step, items: list(map(step, items)))
    move = DirectoryBucket.move

    def move_and_read(*arguments):
        move(*arguments)
        listed = list(table.directory.rglob("*.parquet"))
        readers.append((chance.sample(listed, len(listed)), set()))
        for files, seen in readers:
            if files and chance.random() < 0.3 and (path := files.pop()).exists():
                keys = pq.ParquetFile(path).read()["id"].to_pylist()
                assert seen.isdisjoint(keys)
                seen.update(keys)
                finished[len(listed) > 2] += not files

    monkeypatch.setattr(DirectoryBucket, "move", move_and_read)
    columns = PAIRS.append(pa.field("p", pa.int64()))
    for number in range(60):
        ids = chance.sample(range(20 + 3 * number), 12)
        rows = [(id, number, (id + (chance.random() < 0.1)) % 2) for id in ids]
        rows = [(*row, chance.random() < 0.4) for row in rows]
        spec = TableSpec(columns, ("id",), "gone", number == 50, partition_by=partition_by)
        table.change(Batch("w", number), spec, rows)
        model = ({} if spec.overwrite else model) | {row[0]: row for row in rows}
    assert table.rows() == table.read_back() == sorted(r[:3] for r in model.values() if not r[3])
    assert finished[True] > 50


def test_without_a_key_a_delete_takes_one_equal_row(table):
    columns = pa.schema({"a": pa.string(), "tags": pa.list_(pa.string()), "x": pa.float64()})
    spec, one, other = TableSpec(columns, (), "gone"), ("a", ["b", None], 0.5), (None, [], None)
    table.change(Batch("w", 0), spec, [(*row, False) for row in (one, one, one, other, other)])
    changes = [(*one, True), (*other, True), ("n", None, 1, False), ("n", None, 1, True)]
    table.change(Batch("w", 1), spec, changes)
    assert table.rows() == [other, one, one]
    with pytest.raises(MillweirError, match="1 of the rows to change or delete are not in"):
        table.change(Batch("w", 2), spec, [("a", ["b"], 0.5, True), (*one, True)])
    assert table.rows() == [other, one, one]


def test_a_key_can_be_widened(table):
    table.change(Batch("w", 0), TableSpec(PAIRS, ("id",)), [(1, 1)])
    wider = TableSpec(PAIRS, ("id", "n"), alteration=Alteration(old_key=("id",)))
    table.change(Batch("w", 1), wider, [(1, 2), (1, 1)])
    assert table.rows() == [(1, 1), (1, 2)]


def test_a_key_can_be_a_list(table):
    spec = TableSpec(pa.schema({"id": pa.list_(pa.string()), "n": pa.int64()}), ("id",))
    table.change(Batch("w", 0), spec, [(["a", "b"], 1), (["ab"], 2)])
    table.change(Batch("w", 1), spec, [(["ab"], 3)])
    assert table.rows() == [(["a", "b"], 1), (["ab"], 3)]


def test_rows_are_looked_up_by_key(table):
    columns = pa.schema({"id": pa.int32(), "text": pa.string(), "data": pa.binary()})
    spec = TableSpec(columns, ("id",))
    table.change(Batch("w", 0), spec, [(1, '"a"', b"\xff" * 99), (2, "b", b""), (3, None, None)])
    sink = table_sink(table.address, spec)
    found = sink.look_up(pa.table({"id": pa.array([3, 1, 9], pa.int32())}), ["data", "text"])
    assert found.sort_by("id").to_pydict() == {
        "id": [1, 3],
        "data": [b"\xff" * 99, None],
        "text": ['"a"', None],
    }
    assert sink.count() == 3
