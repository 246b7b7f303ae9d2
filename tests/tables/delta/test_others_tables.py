"""Delta tables that other programs make, write to and put back."""

import json

import deltalake
import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.tables.delta import marks
from millweir.tables.sink import Batch, OutOfStep
from millweir.tables.spec import TableSpec
from tests.support.delta import ORDERS, write
from tests.support.tables import NUMBERS


def test_a_delta_tables_partitions_and_constraints_hold(table):
    schema = pa.schema({"n": pa.int64(), "part": pa.string()})
    created = deltalake.DeltaTable.create(table.directory, schema, partition_by=["part"])
    created.alter.add_constraint({"positive": "n > 0"})
    for _ in range(2):
        table.write(0, [(1, "a"), (2, "b")], schema=schema)
    with pytest.raises(MillweirError, match="cannot write to"):
        table.write(1, [(-1, "a")], schema=schema)
    assert table.rows() == [(1, "a"), (2, "b")]


def test_a_delta_table_remembers_a_batch_through_others_writes_and_upkeep(table):
    brief = {"delta.logRetentionDuration": "interval 0 seconds", "delta.checkpointInterval": "2"}
    deltalake.DeltaTable.create(table.directory, NUMBERS, configuration=brief)
    table.write(0, [(1,)])
    staged = table.stage(1, [(2,)])
    for _ in range(3):
        deltalake.write_deltalake(table.directory, pa.table({"n": [9]}), mode="append")
    other = deltalake.DeltaTable(table.directory)
    other.optimize.compact()
    other.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert not (table.directory / f"_delta_log/{1:020}.json").exists()
    table.write(0, [(1,)])
    table.sink(NUMBERS).commit([staged], Batch("query", 1))
    assert table.rows() == [(1,), (2,), (9,), (9,), (9,)]


def test_a_delta_table_with_an_unknown_feature_is_refused(table):
    table.write(0, [(1,)])
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["future"]}
    (table.directory / f"_delta_log/{2:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(MillweirError, match="future"):
        table.write(1, [(2,)])


def test_all_that_delta_rs_wrote_is_on_disk_when_a_commit_returns(table, synced):
    schema = pa.schema({"n": pa.int64(), "part": pa.string()})
    often = {"delta.checkpointInterval": "2"}
    deltalake.DeltaTable.create(table.directory, schema, partition_by=["part"], configuration=often)
    for number, key in enumerate(["", "n"]):
        table.write(number, [(1, "a"), (2, "b c%")], schema=schema, key=key)
        files = [path for path in table.directory.rglob("*") if "_millweir" not in path.parts]
        assert [path for path in files if path.stat().st_ino not in synced] == []


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ({"half": pa.float16()}, "no type for the column half"),
        ({"n": pa.int64(), "N": pa.int64()}, "two columns are named n"),
    ],
)
def test_columns_that_delta_cannot_hold_are_named(table, columns, complaint):
    with pytest.raises(MillweirError, match=complaint):
        table.sink(pa.schema(columns))


def test_deltas_own_restore_is_noticed_and_can_be_undone(table):
    write(table, 0, 1)
    latest = deltalake.DeltaTable(table.directory).version()
    deltalake.DeltaTable(table.directory).restore(latest - 1)
    with pytest.raises(OutOfStep, match="restored to a version before this job's batch 1"):
        write(table, 2)
    deltalake.DeltaTable(table.directory).restore(latest)
    write(table, 2)
    assert table.rows() == [(0,), (1,), (2,)]


def test_a_delta_log_that_lost_its_last_commit_is_noticed(table):
    write(table, 0, 1, 2)
    max(table.directory.glob("_delta_log/*.json")).unlink()
    with pytest.raises(OutOfStep, match="older state"):
        write(table, 3)


@pytest.mark.parametrize(("key", "expected"), [("", [1, 2, 2, 2, 3]), ("n", [1, 2, 3])])
def test_a_commit_follows_one_that_came_between_its_read_and_its_write(
    table, monkeypatch, key, expected
):
    def intrude(*arguments, prepare=marks.prepare):
        deltalake.write_deltalake(table.directory, pa.table({"n": [2]}), mode="append")
        return prepare(*arguments)

    monkeypatch.setattr(marks, "prepare", intrude)
    table.write(0, [(1,)])
    table.write(1, [(2,), (3,)], key=key)
    assert [n for (n,) in table.rows()] == expected


def test_a_batch_whose_files_a_vacuum_took_is_not_committed(table):
    table.write(0, [(1,)])
    staged = table.stage(1, [(2,)])
    other = deltalake.DeltaTable(table.directory)
    assert other.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    with pytest.raises(MillweirError, match="no VACUUM may take"):
        table.sink(NUMBERS).commit([staged], Batch("query", 1))
    table.write(1, [(2,)])
    assert table.rows() == [(1,), (2,)]


def test_nulls_generated_columns_and_comments_are_as_the_table_says(table):
    twice = {"delta.generationExpression": "n * 2"}
    fields = [
        deltalake.Field("n", "long", nullable=False, metadata={"comment": "a number"}),
        deltalake.Field("twice", "long", metadata=twice),
    ]
    deltalake.DeltaTable.create(table.directory, deltalake.Schema(fields))
    table.write(0, [(1,)])
    with pytest.raises(MillweirError, match="cannot write to"):
        table.write(1, [(None,)])
    table.write(1, [(2, "new")], schema=pa.schema({"n": pa.int64(), "s": pa.string()}), key="n")
    assert table.rows() == [(1, 2, None), (2, 4, "new")]
    kept = deltalake.DeltaTable(table.directory).schema().fields[0]
    assert (kept.nullable, kept.metadata) == (False, {"comment": "a number"})


def test_a_table_for_appends_only_loses_no_row(table):
    deltalake.DeltaTable.create(
        table.directory, NUMBERS, configuration={"delta.appendOnly": "true"}
    )
    table.write(0, [(1,)], key="n")
    for options in ({"key": "n"}, {"overwrite": True}):
        with pytest.raises(MillweirError, match="only takes appends"):
            table.write(1, [(1,)], **options)


def test_a_change_data_feed_shows_only_the_rows_that_changed(table):
    feed = {"delta.enableChangeDataFeed": "true"}
    deltalake.DeltaTable.create(table.directory, ORDERS, partition_by="day", configuration=feed)
    spec = TableSpec(ORDERS, ("n",), "gone")
    table.change(Batch("job", 0), spec, [(n, "a", False) for n in range(3)])
    table.change(Batch("job", 1), spec, [(0, "b", False), (1, None, True), (3, "a", False)])
    changes = pa.table(deltalake.DeltaTable(table.directory).load_cdf(2).read_all())
    assert sorted(
        zip(*changes.select(["n", "day", "_change_type"]).to_pydict().values(), strict=True)
    ) == [
        (0, "a", "update_preimage"),
        (0, "b", "update_postimage"),
        (1, "a", "delete"),
        (3, "a", "insert"),
    ]


def test_a_table_that_release_0_1_wrote_goes_on(table):
    numbered = deltalake.CommitProperties(app_transactions=[deltalake.Transaction("job", 0)])
    deltalake.write_deltalake(table.directory, pa.table({"n": [0]}), commit_properties=numbered)
    (staged := table.directory / "_millweir/staged").mkdir(parents=True)
    (staged / f"job_{1:010}_0123456789ab").write_bytes(b"of a batch that was killed")
    write(table, 0, 2, 3)  # it left no mark of batch 1, which had no rows
    assert table.rows() == [(0,), (2,), (3,)]
    with pytest.raises(OutOfStep, match="older state"):
        write(table, 5)


def test_a_log_with_a_gap_is_not_written_to(table):
    write(table, 0, 1, 2)
    (table.directory / f"_delta_log/{2:020}.json").unlink()
    with pytest.raises(MillweirError, match="lacks version 2"):
        write(table, 3)
