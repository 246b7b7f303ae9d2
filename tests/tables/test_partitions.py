"""Partitions and backfills, alike in Parquet, Delta and Iceberg."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from millweir.failure import MillweirError
from millweir.tables.kinds import table_sink, table_source
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from tests.support.tables import LAKES, in_order

ORDERS = pa.schema({"n": pa.int64(), "day": pa.string()})
BY_DAY = TableSpec(ORDERS, partition_by=("day",))
ONCE = Batch("backfill", None)
LOCAL = pytest.mark.parametrize("table", ["parquet", "delta", "iceberg"], indirect=True)


@LAKES
def test_awkward_values_and_nulls_come_back_from_their_partitions(table):
    days = ["a/b=c", "50%25 +x", "é 😀", "..", "a\tb:*?#'\"\\", "NULL", "_x", " ", None]
    table.change(Batch("w", 0), BY_DAY, rows := list(enumerate(days)))
    table.change(Batch("w", 1), TableSpec(ORDERS), more := [(9, "a/b=c")])
    assert table.rows() == table.read_back() == rows + more
    source = table_source(table.address)
    assert table.read_back(source.parts(source.now(), pc.field("day") == "..")) == [(3, "..")]
    with pytest.raises(MillweirError, match="partition"):
        table.change(Batch("w", 2), TableSpec(ORDERS, partition_by=("n",)), more)


@LOCAL
def test_a_row_with_a_key_moves_to_its_new_partition(table):
    spec = TableSpec(ORDERS, ("n",), "gone", partition_by=("day",))
    table.change(Batch("w", 0), spec, [(1, "a", False), (2, "a", False), (3, "b", False)])
    table.change(Batch("w", 1), spec, [(1, "c", False), (1, "b", False), (3, None, True)])
    table.change(Batch("w", 2), spec, [(3, "a", False), (2, None, False)])
    assert table.rows() == [(1, "b"), (2, None), (3, "a")]


@LOCAL
@pytest.mark.parametrize("first", [BY_DAY, TableSpec(ORDERS)], ids=["partitions", "none"])
def test_replace_where_replaces_the_rows_that_meet_it_and_takes_no_others(table, first):
    def backfill(where, rows):
        table.change(ONCE, TableSpec(ORDERS, overwrite=True, replace_where=where), rows)

    table.change(Batch("w", 0), first, [(1, "a"), (2, "b"), (3, "b"), (4, None), (5, "c")])
    backfill("day = 'a'", [(10, "a")])
    backfill("day <> 'a' AND n IN (2, 4, 5)", [(2, "d")])
    with pytest.raises(MillweirError, match="day = b does not meet replaceWhere"):
        backfill("day = 'a'", [(11, "a"), (12, "b")])
    table.change(Batch("w", 1), first, [(6, "a")])
    assert table.rows() == [(2, "d"), (3, "b"), (4, None), (6, "a"), (10, "a")]
    backfill("day IS NULL OR day = 'a'", [])
    assert table.rows() == [(2, "d"), (3, "b")]


@LOCAL
def test_a_dynamic_overwrite_replaces_only_the_partitions_that_get_rows(table):
    dynamic = TableSpec(ORDERS, overwrite=True, replaces_partitions=True)
    table.change(Batch("w", 0), BY_DAY, [(1, "a"), (2, "b"), (3, None)])
    table.change(ONCE, dynamic, [(4, "a"), (5, None), (6, "c")])
    table.change(ONCE, dynamic, [])
    assert table.rows() == in_order([(2, "b"), (4, "a"), (5, None), (6, "c")])


@LOCAL
def test_a_dynamic_overwrite_never_empties_a_table_without_partitions(table):
    table.change(Batch("w", 0), TableSpec(ORDERS), [(1, "a")])
    with pytest.raises(MillweirError, match="static"):
        table.change(ONCE, TableSpec(ORDERS, overwrite=True, replaces_partitions=True), [(2, "b")])
    assert table.rows() == [(1, "a")]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    "option",
    [{"partition_by": ("day",)}, {"replace_where": "n = 1"}, {"replaces_partitions": True}],
)
def test_postgres_refuses_them(table, option):
    with pytest.raises(MillweirError, match="takes no partitionBy, replaceWhere"):
        table_sink(table.address, TableSpec(ORDERS, overwrite=True, **option))
