"""A Delta table read back as a batch and as a stream, also where other programs wrote it."""

import json
import pickle
import struct
import zlib
from datetime import UTC, datetime
from itertools import pairwise

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from millweir.failure import MillweirError
from millweir.tables.kinds import table_source
from millweir.tables.sink import Batch
from millweir.tables.source import RowsChanged
from millweir.tables.spec import Alteration, TableSpec
from tests.support import s3
from tests.support.delta import ORDERS, append_entry, batch, read_back, rows_of, write
from tests.support.tables import NUMBERS


def test_a_stream_gets_each_row_once_through_joins_and_checkpoints(table):
    write(table, 0)
    source = pickle.loads(pickle.dumps(table_source(table.address)))
    positions = [source.now()]
    for numbers in (range(1, 5), range(5, 22), ()):
        write(table, *numbers)
        positions.append(source.now())
    assert "OPTIMIZE" in [each["operation"] for each in deltalake.DeltaTable(table.place).history()]
    parts = source.parts(positions[0])
    for after, until in pairwise(positions):
        parts += source.added(after, until)
    assert rows_of(source, pickle.loads(pickle.dumps(parts)), NUMBERS) == table.rows()
    assert positions[-1] == positions[-2]


def test_files_that_delta_rs_committed_twice_are_read_once(remote):
    write(remote, 0)
    after, faults = (source := table_source(remote.address)).now(), iter([s3.FAIL_AFTER])
    with remote.s3.faulty(lambda request: request.is_conditional and next(faults, None)):
        deltalake.write_deltalake(remote.judge(), pa.table({"n": [1]}), mode="append")
    assert next(faults, None) is None
    assert rows_of(source, source.added(after, source.now()), NUMBERS) == [(1,)]


def test_changed_rows_stop_a_stream_unless_they_are_skipped(table):
    write(table, 0, 1)
    after = (source := table_source(table.address)).now()
    write(table, 2, spec=TableSpec(NUMBERS, ("n",)))
    deltalake.DeltaTable(table.place).delete("n = 1")
    write(table, 3)
    with pytest.raises(RowsChanged, match=r"version 4 .*DELETE"):
        source.added(after, source.now())
    added = source.added(after, source.now(), skip_changes=True)
    assert rows_of(source, added, NUMBERS) == [(2,), (3,)]


def test_new_columns_and_fields_are_null_in_old_rows_and_stop_no_stream(table):
    def columns(*names):
        inner = pa.struct(dict.fromkeys(names, pa.int64()))
        return pa.schema({"in": inner} | dict.fromkeys(names, pa.int64()))

    table.change(batch(0), TableSpec(columns("a")), [({"a": 1}, 1)])
    after = (source := table_source(table.address)).now()
    table.change(batch(1), TableSpec(columns("a", "b")), [({"a": 2, "b": 3}, 2, 3)])
    [new] = source.added(after, until := source.now())
    assert rows_of(source, [new], source.columns(after)) == [({"a": 2}, 2)]
    assert rows_of(source, source.parts(after), source.columns(until)) == [
        ({"a": 1, "b": None}, 1, None)
    ]
    assert {"a": 1, "b": None} in table.read()["in"].to_pylist()
    assert [len(rows) for rows in source.read(new, pa.schema([]))] == [1]


def test_a_renamed_column_is_not_read_as_null(table):
    table.change(batch(0), TableSpec(ORDERS), [(0, "a")])
    after = (source := table_source(table.address)).now()
    renamed = pa.schema({"n": pa.int64(), "date": pa.string()})
    table.change(batch(1), TableSpec(renamed, alteration=Alteration({"day": "date"})))
    table.change(batch(2), TableSpec(renamed), [(2, "b")])
    with pytest.raises(MillweirError, match="no longer has the column day"):
        rows_of(source, source.added(after, source.now(), skip_changes=True), ORDERS)


def test_a_history_that_is_gone_or_another_is_refused(table):
    source = table_source(table.address)
    with pytest.raises(MillweirError, match="there is no Delta table"):
        source.now()
    write(table, 0)
    restore = table.back_up()
    write(table, 1)
    after = source.now()
    restore()
    with pytest.raises(MillweirError, match="was put back"):
        source.added(after, source.now())
    write(table, *range(1, 12))
    with pytest.raises(MillweirError, match="was put back"):
        source.added(after, source.now())
    table.bucket().delete(f"_delta_log/{n:020}.json" for n in range(5))
    with pytest.raises(MillweirError, match="lacks version 3: it has expired"):
        source.added(after, source.now())
    table.drop()
    write(table, 0, 1, 2)
    with pytest.raises(MillweirError, match="was made anew"):
        source.added(after, source.now())
    with pytest.raises(MillweirError, match="version 2; upgrade millweir"):
        source.parts('{"version": 2}')


def test_rows_that_a_deletion_vector_hides_stay_hidden(table):
    deltalake.write_deltalake(table.place, pa.table({"n": range(6)}))
    first = table.bucket().get(f"_delta_log/{0:020}.json").data.splitlines()
    [added] = [action["add"] for action in map(json.loads, first) if "add" in action]
    # Rows 1 and 3, as a portable 64-bit Roaring bitmap with one container.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 3)
    stored = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    table.bucket().put("deletion_vector_00000000-0000-0000-0000-000000000000.bin", stored)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 2}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    append_entry(
        table,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": added | {"deletionVector": vector}},
    )
    assert table.rows() == read_back(table) == [(0,), (2,), (4,), (5,)]
    assert table.sink(NUMBERS).count() == 4
    table.change(Batch("job", 0), TableSpec(NUMBERS, ("n",), "gone"), [(4, True), (3, False)])
    assert table.rows() == read_back(table) == [(0,), (2,), (3,), (5,)]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_read_and_written_under_their_physical_names(table, mode):
    inner = pa.list_(pa.struct({"x": pa.int64()}))
    columns = pa.schema({"n": pa.int64(), "day": pa.string(), "in": inner})
    mapped = {"delta.columnMapping.mode": mode}
    deltalake.DeltaTable.create(table.place, columns, partition_by="day", configuration=mapped)
    table.change(batch(0), TableSpec(columns), [(1, "a", [{"x": 1}]), (2, "b", None)])
    table.change(batch(1), TableSpec(columns, ("n",)), [(2, "a", [])])
    assert table.rows() == read_back(table) == [(1, "a", [{"x": 1}]), (2, "a", [])]
    assert read_back(table, pc.field("n") == 2) == [(2, "a", [])]
    assert "n" not in pq.read_schema(next(table.directory.rglob("part-*"))).names
    with pytest.raises(MillweirError, match="maps its columns"):
        table.change(batch(2), TableSpec(columns.append(pa.field("more", pa.int8()))))


def test_sparks_int96_times_are_read(table):
    times = pa.table({"at": [datetime(9999, 12, 31, 1, 2, 3, 4, tzinfo=UTC)]})
    deltalake.DeltaTable.create(table.place, times.schema)
    pq.write_table(
        times,
        file := table.directory / "old.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    added = {"path": file.name, "size": file.stat().st_size, "partitionValues": {}}
    append_entry(table, {"add": added | {"modificationTime": 0, "dataChange": True}})
    assert read_back(table) == [(times["at"][0].as_py(),)]


def test_a_checkpoint_with_sidecars_is_read(table):
    deltalake.write_deltalake(table.place, pa.table({"n": [-1]}))
    features = {"readerFeatures": ["v2Checkpoint"], "writerFeatures": ["v2Checkpoint"]}
    append_entry(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    deltalake.DeltaTable(table.place).create_checkpoint()
    [classic] = (log := table.directory / "_delta_log").glob("*.checkpoint.parquet")
    actions = pq.read_table(classic)
    (log / "_sidecars").mkdir(exist_ok=True)
    pq.write_table(actions.select(["add", "remove"]), sidecar := log / "_sidecars/one.parquet")
    rows = actions.select(["protocol", "metaData"]).to_pylist(maps_as_pydicts="strict")
    lines = [{kind: each} for row in rows for kind, each in row.items() if each]
    size = sidecar.stat().st_size
    lines += [{"sidecar": {"path": sidecar.name, "sizeInBytes": size, "modificationTime": 0}}]
    lines += [{"checkpointMetadata": {"version": 1}}]
    name = f"{1:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"
    (log / name).write_text("\n".join(map(json.dumps, lines)))
    for path in (classic, log / f"{0:020}.json", log / "_last_checkpoint"):
        path.unlink()
    write(table, *range(11))
    assert any(log.glob("*.checkpoint.parquet"))
    assert table.rows() == read_back(table) == [(n,) for n in range(-1, 11)]


def test_a_table_with_an_unknown_feature_is_not_read(table):
    write(table, 0)
    features = {"readerFeatures": ["future"], "writerFeatures": ["future"]}
    append_entry(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(MillweirError, match="has future, which millweir cannot read"):
        read_back(table)
