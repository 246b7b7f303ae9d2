"""A commit proves where it belongs: a table or a writer that went back is noticed."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.tables.sink import Batch, Mark, OutOfStep
from millweir.tables.spec import TableSpec
from tests.support.tables import NUMBERS

APPEND, UPSERT = TableSpec(NUMBERS), TableSpec(NUMBERS, ("n",))


def batch(number, position=None):
    follows = Mark(number - 1, f"at {number - 1}") if number else None
    return Batch("job", number, follows=follows, position=position or f"at {number}")


def write(table, *numbers, spec=APPEND):
    for number in numbers:
        table.change(batch(number), spec, [(number,)])


def test_a_table_that_was_restored_takes_only_the_batch_that_it_lacks(table):
    write(table, 0)
    restore = table.back_up()
    write(table, 1)
    restore()
    with pytest.raises(OutOfStep, match="up to 0 only, though 1 was written"):
        write(table, 2)
    assert table.sink(NUMBERS).marks("job") == {"job": Mark(0, "at 0")}
    write(table, 1, 2)
    assert table.rows() == [(0,), (1,), (2,)]


def test_a_table_that_was_dropped_is_not_made_again(table):
    write(table, 0)
    table.drop()
    with pytest.raises(OutOfStep, match="was dropped"):
        write(table, 1)
    assert table.sink(NUMBERS).count() == 0


def test_a_batch_that_changes_no_row_is_counted_too(table):
    write(table, 0, spec=UPSERT)
    table.change(batch(1), UPSERT)
    table.change(batch(2), TableSpec(NUMBERS, ("n",), "gone"), [(9, True)])
    assert table.sink(NUMBERS).marks("job") == {"job": Mark(2, "at 2")}


def test_a_writer_that_comes_back_with_other_records_is_refused(table):
    write(table, 0, 1, 1)
    with pytest.raises(OutOfStep, match="batch 1 with other records"):
        table.change(batch(1, "elsewhere"), APPEND, [(9,)])
    with pytest.raises(OutOfStep, match="does not follow"):
        table.change(Batch("job", 2, follows=Mark(1, "elsewhere")), APPEND, [(9,)])
    assert table.rows() == [(0,), (1,)]


def test_a_named_writer_may_leave_gaps_and_repeat_old_versions(table):
    for version in (10, 20, 10):
        table.change(Batch.of("backfill", version), APPEND, [(version,)])
    assert table.rows() == [(10,), (20,)]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("statement", "fate"),
    [
        ("DELETE FROM _millweir_commits", "no trace"),
        ("TRUNCATE {0}", "was truncated"),
        ("ALTER TABLE {0} RENAME TO t; CREATE TABLE {0} AS TABLE t", "was replaced"),
    ],
)
def test_a_postgres_table_and_its_marks_must_belong_together(table, statement, fate):
    write(table, 0, spec=UPSERT)
    table.database.execute("VACUUM FULL")
    write(table, 1, spec=UPSERT)
    table.database.execute(statement.format(table.sql_name))
    with pytest.raises(OutOfStep, match=fate):
        write(table, 2, spec=UPSERT)


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_parquet_files_that_are_newer_than_their_state_are_noticed(table):
    write(table, 0)
    older = (state := table.directory / "_millweir/state.json").read_bytes()
    write(table, 1)
    state.write_bytes(older)
    with pytest.raises(OutOfStep, match=r"its state\.json does not"):
        write(table, 1)


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_appended_files_may_be_deleted_and_those_with_a_key_may_not(table):
    def delete_files():
        for path in table.directory.glob("*.parquet"):
            path.unlink()

    write(table, 0)
    delete_files()
    write(table, 1, spec=UPSERT)
    delete_files()
    with pytest.raises(OutOfStep, match="has lost part-"):
        write(table, 2, spec=UPSERT)


def saved(table, name):
    """Returns what loads the rows into the same table again, as `pg_restore -a -t` does."""
    copy = f"saved_{len(name)}"
    table.database.execute(f"CREATE TABLE {copy} AS TABLE {name}")
    return lambda: table.database.execute(f"TRUNCATE {name}; INSERT INTO {name} TABLE {copy}")


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
@pytest.mark.parametrize("spec", [APPEND, UPSERT])
def test_a_postgres_table_and_its_marks_must_be_restored_together(table, spec):
    write(table, 0, spec=spec)
    restore_rows, restore_marks = saved(table, table.sql_name), saved(table, "_millweir_commits")
    write(table, 1, spec=spec)
    restore_marks()
    with pytest.raises(OutOfStep, match="not restored with _millweir_commits"):
        write(table, 1, spec=spec)
    restore_rows()
    write(table, 1, spec=spec)
    restore_rows()
    with pytest.raises(OutOfStep, match="loaded anew without _millweir_commits"):
        write(table, 2, spec=spec)
    restore_marks()
    write(table, 1, 2, spec=spec)
    assert table.rows() == [(0,), (1,), (2,)]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_a_postgres_table_that_was_only_rewritten_goes_on(table):
    write(table, 0, spec=UPSERT)
    table.database.execute(f"ALTER TABLE {table.sql_name} ALTER n TYPE numeric")
    write(table, 1, spec=UPSERT)
    saved(table, "_millweir_commits")()
    write(table, 2, spec=UPSERT)
    saved(table, table.sql_name)()
    table.database.execute("UPDATE _millweir_commits SET proof = proof::jsonb - 'last'")
    write(table, 3, spec=UPSERT)
    assert table.rows() == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_new_file_is_not_taken_for_one_that_an_overwrite_removed(table):
    table.directory.mkdir()
    own = table.directory / "own.parquet"
    pq.write_table(pa.table({"n": [1]}), own)
    table.change(Batch("once", None), TableSpec(NUMBERS, overwrite=True), [(2,)])
    pq.write_table(pa.table({"n": [3]}), own)
    write(table, 0)
    assert table.rows() == [(0,), (2,), (3,)]
