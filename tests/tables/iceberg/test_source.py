"""Reading an Iceberg table back, also one that pyiceberg wrote."""

from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.iceberg import files
from millweir.tables.kinds import table_sink, table_source
from millweir.tables.source import RowsChanged
from millweir.tables.spec import Alteration, TableSpec
from tests.support.iceberg_table import NAME, PAIRS, numbered


def test_a_reader_makes_no_catalog_at_a_mistyped_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = table_source(TableAddress(f"iceberg:{NAME}", catalog="sqlite:///data/catalog.db"))
    with pytest.raises(MillweirError, match=f"no catalog at {tmp_path}/data/catalog.db; .* four"):
        source.now()
    assert not [*tmp_path.iterdir()]


def test_a_mistyped_table_gets_the_nearest_name(table):
    table.fill(0)
    for name, end in [("shop.order", "did you mean shop.orders?"), ("no.such", "in its catalog")]:
        with pytest.raises(MillweirError) as caught:
            table_source(replace(table.address, text=f"iceberg:{name}")).now()
        assert str(caught.value).endswith(end)


@pytest.mark.parametrize(
    ("warehouse", "complaint"), [("s3:/lake", "two slashes"), ("dbfs:/lake", "not a URL")]
)
def test_a_warehouse_with_one_slash_is_not_taken_for_a_directory(tmp_path, warehouse, complaint):
    catalog = f"sqlite:///{tmp_path}/catalog.db"
    address = TableAddress(f"iceberg:{NAME}", catalog=catalog, warehouse=warehouse)
    with pytest.raises(MillweirError, match=complaint):
        table_sink(address, TableSpec(PAIRS))


def test_a_stream_gets_appended_rows_and_stops_at_changed_ones(table):
    with pytest.raises(MillweirError, match=r"no Iceberg table shop\.orders"):
        table.source().now()
    table.stage(0, [(0, 0)], PAIRS)
    empty = table.source().now()
    assert table.read_back() == []
    table.fill(0, 1)
    start = table.source().now()
    table.change(numbered(2), TableSpec(PAIRS, ("id",)), [(2, 0)])
    assert table.read_since(empty) == [(0, 0), (1, 0), (2, 0)]
    table.change(numbered(3), TableSpec(PAIRS, ("id",)), [(2, 1)])
    table.fill(4)
    with pytest.raises(RowsChanged):
        table.read_since(start)
    assert table.read_since(start, skip_changes=True) == [(2, 0), (4, 0)]
    assert len(table.source().parts(start)) == 2


def test_a_stream_notices_a_rollback_and_a_new_table(table):
    table.fill(0, 1)
    start = table.source().now()
    table.load().manage_snapshots().rollback_to_snapshot(
        table.load().snapshots()[0].snapshot_id
    ).commit()
    for _ in range(2):
        with pytest.raises(MillweirError, match="rolled back"):
            table.read_since(start)
        table.fill(1)
    with pytest.raises(MillweirError, match="version 2; upgrade millweir"):
        table.read_since('{"version": 2}')
    table.drop()
    table.fill(0, 1, 2)
    with pytest.raises(MillweirError, match="made anew"):
        table.read_since(start)


def test_a_stream_keeps_a_column_that_is_renamed_and_may_ask_for_newer_ones(table):
    table.fill(0)
    source = table.source()
    start = source.now()
    renamed = pa.schema({"id": pa.int64(), "m": pa.int64(), "new": pa.string()})
    table.change(numbered(1), TableSpec(renamed, alteration=Alteration({"n": "m"})), [(1, 5, "x")])
    [old], [new] = source.parts(start), source.added(start, source.now())
    assert next(source.read(new, source.columns(start))).to_pylist() == [{"id": 1, "n": 5}]
    assert next(source.read(old, renamed)).to_pylist() == [{"id": 0, "m": 0, "new": None}]
    assert list(map(len, source.read(new, pa.schema([])))) == [1]


def test_a_stream_that_skips_a_rewrite_keeps_the_values_of_the_rows_before_it(table):
    table.fill(0)
    start = table.source().now()
    table.change(numbered(1), TableSpec(PAIRS), [(1, 7)])
    table.change(numbered(2), TableSpec(PAIRS.set(1, pa.field("n", pa.float64()))), [(2, 0.5)])
    assert table.read_since(start, skip_changes=True) == [(1, 7)]


def test_files_that_cannot_meet_a_condition_are_left_out(table):
    columns = pa.schema({"id": pa.int64(), "day": pa.date32(), "x": pa.float64()})
    days = [date(2030, 1, 1), date(2030, 1, 2), None]
    rows = [
        (1, days[0], float("nan")),
        (2, days[0], 1),
        (5, days[1], 1),
        (None, days[1], 1),
        (9, None, 1),
    ]
    table.change(numbered(0), TableSpec(columns, partition_by=("day",)), rows)
    source, id, day = table.source(), pc.field("id"), pc.field("day")
    for where, count in [
        (day == days[1], 1),
        (day.is_null(), 1),
        (id.is_null(), 1),
        ((id > 2) & (id < 9), 1),
        (id.is_null() | (id == 1), 2),
        (day.isin(days[:1]), 1),
        (pc.field("x").is_nan(), 3),
    ]:
        parts = source.parts(source.now(), where)
        read = pa.Table.from_batches(
            [rows for part in parts for rows in source.read(part, columns)]
        )
        assert (len(parts), len(read.filter(where))) == (count, len(table.read().filter(where)))


def test_a_fixed_keys_bounds_may_be_cut_short(table, monkeypatch):
    spec = TableSpec(pa.schema({"hash": pa.binary(20), "n": pa.int64()}), ("hash",))
    bounds = files._bounds
    monkeypatch.setattr(files, "_bounds", lambda *a: [end[:16] for end in bounds(*a)])
    for number in (0, 1):
        table.change(numbered(number), spec, [(b"h" * 20, number)])
    assert table.rows() == [(b"h" * 20, 1)]


@pytest.mark.parametrize("table", ["iceberg", "iceberg-s3"], indirect=True)
def test_pyicebergs_tables_are_read_through_its_renames_and_its_escaped_paths(table):
    version = "2" if table.s3 else "1"
    lines = pa.list_(pa.struct({"a": pa.int32(), "b": pa.string()}))
    columns = pa.schema({"the id": pa.int32(), "lines": lines, "k": pa.string()})
    table.catalog.create_namespace("shop")
    theirs = table.catalog.create_table(NAME, columns, properties={"format-version": version})
    theirs.update_spec().add_identity("k").commit()
    start = table.source().now()
    theirs.append(pa.table([[1], [[{"a": 1, "b": "x"}]], ["é: 1/2"]], columns))
    with theirs.update_schema() as update:
        update.rename_column("lines.element.a", "z").delete_column("lines.element.b")
    theirs.update_schema().add_column(
        ("lines", "element", "b"), theirs.schema().find_type("k")
    ).commit()
    assert table.read_back() == table.read_since(start) == [(1, [{"z": 1, "b": None}], "é: 1/2")]


def test_files_without_field_ids_are_read_by_the_tables_name_mapping(table, tmp_path):
    table.fill(0)
    pq.write_table(pa.table({"n": [7], "id": [1]}), tmp_path / "plain.parquet")
    table.load().add_files([str(tmp_path / "plain.parquet")])
    table.load().update_schema().rename_column("n", "m").commit()
    assert table.read_back() == [(0, 0), (1, 7)]
