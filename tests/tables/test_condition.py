"""The condition of replaceWhere, judged by DuckDB."""

import pickle
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.failure import MillweirError
from millweir.tables.condition_parser import parse_condition
from millweir.tables.data_files import Bounds, column_bounds

VALUES = {
    "n": (pa.int8(), [-1, 0, 5], ["-1", "5.0", "'3'"]),
    "x": (pa.float64(), [-0.0, 0.1, float("nan")], ["0", "0.1", "1e2"]),
    "it's": (pa.string(), ["", "o'b", "é"], ["''", "'o''b'", "'z'"]),
    "price": (pa.decimal128(5, 2), [Decimal("1.5"), Decimal(2)], ["1.5", "2", "1.510"]),
    "date": (pa.date32(), [date(2030, 1, 1), date(2030, 1, 31)], ["DATE '2030-01-31'"]),
    "at": (
        pa.timestamp("us", "UTC"),
        [datetime(2030, 1, 1, hour, tzinfo=UTC) for hour in (0, 9)],
        ["'2030-01-01'", "'2030-01-01 10:00:00+01:00'"],
    ),
    "ok": (pa.bool_(), [True, False], ["true", "FALSE"]),
}
COLUMNS = pa.schema({name: kind for name, (kind, _, _) in VALUES.items()})


def some_condition(chance, depth):
    if depth and chance.random() < 0.7:
        one, other = (some_condition(chance, depth - 1) for _ in "ab")
        return chance.choice([f"{one} AND {other}", f"({one} or {other})", f"NOT ({one})"])
    name = chance.choice(list(VALUES))
    one, other = chance.choices(VALUES[name][2], k=2)
    name, no = f'"{name}"', chance.choice(["", "NOT"])
    symbol = chance.choice(["=", "<>", "<", "<=", ">", ">="])
    forms = [f"{symbol} {one}", f"{no} IN ({one}, {other})", f"IS {no} NULL"]
    return f"{name} {chance.choice([*forms, f'{no} BETWEEN {one} AND {other}'])}"


def test_rows_and_files_match_as_in_duckdb():
    chance, database, decided = random.Random(1), duckdb.connect(), 0
    database.execute("SET TimeZone = 'UTC'")
    columns = {name: chance.choices([*each[1], None], k=60) for name, each in VALUES.items()}
    rows = pa.table(columns, COLUMNS).append_column("row", pa.arange(0, 60))
    database.from_arrow(rows).create("t")
    files = {}
    for start in range(0, 60, 2):
        pq.write_table(rows[start : start + 2], data := pa.BufferOutputStream())
        files[start] = column_bounds(pq.read_metadata(pa.BufferReader(data.getvalue())))
    for _ in range(200):
        text = some_condition(chance, 2)
        condition = pickle.loads(pickle.dumps(parse_condition(text, COLUMNS)))
        met = {row for (row,) in database.sql(f"SELECT row FROM t WHERE {text}").fetchall()}
        assert set(rows.filter(condition.expression)["row"].to_pylist()) == met, text
        assert len(rows.filter(~condition.expression)) == 60 - len(met), text
        for start, bounds in files.items():
            count = len(met & {start, start + 1})
            may, must = condition.may_match(bounds), condition.must_match(bounds)
            assert (may or count == 0) and (not must or count == 2), text
            decided += must or not may
    assert decided > 2000


def test_sparks_spellings_and_time_zone_are_understood():
    text = "'2030-01-01 01:00' <= AT AND `it's` == \"o\\'b\" AND ok AND NOT n <=> 1"
    condition = parse_condition(text, COLUMNS, "Europe/Berlin")
    row = {"at": datetime(2030, 1, 1, tzinfo=UTC), "it's": "o'b", "ok": True, "n": None}
    assert condition.must_match({name: Bounds.exactly(value) for name, value in row.items()})
    condition.require(pa.RecordBatch.from_pylist([row], COLUMNS))
    with pytest.raises(MillweirError, match="ok = None, n = None does not meet replaceWhere"):
        condition.require(pa.RecordBatch.from_pylist([row, row | {"ok": None}], COLUMNS))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "needs a column where it has the end"),
        ("m = 1", "names m, and the columns are n, x"),
        ("n = 1.5", "no value of its type, int8"),
        ("n = 300", "no value of its type"),
        ("price = 1.505", "no value of its type"),
        ("date = '2030-01-31 10:00'", "no value of its type"),
        ("`it's` = 1", "no value of its type"),
        ("n IN (1, NULL)", "use IS NULL"),
        ("n = x", "needs a value"),
        ('`it\'s` = "n"', "could be a column"),
        ("year(date) = 2030", r"calls year\(\)"),
        ("n = 1; DROP TABLE t", "needs AND, OR or the end where it has ;"),
        ("`it's` LIKE 'a%'", "needs a comparison"),
        pytest.param("(" * 9999, "nested more than", id="deep"),
        pytest.param("ok OR " * 9999, "use IN", id="long"),
    ],
)
def test_what_is_not_understood_is_refused(text, complaint):
    with pytest.raises(MillweirError, match=complaint):
        parse_condition(text, COLUMNS)
