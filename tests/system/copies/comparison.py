"""How a sink's table differs from its source: in columns, types or rows.

PostgreSQL says what the source holds. DuckDB reads Parquet, delta-rs Delta, and pyiceberg Iceberg.
"""

import json
import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import duckdb
import psycopg
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.types import ListType

from tests.system.copies.samples import quoted

_SETTINGS = (
    "-c DateStyle=ISO -c TimeZone=UTC -c IntervalStyle=iso_8601 -c lc_monetary=C"
    " -c extra_float_digits=1 -c bytea_output=hex -c jit=off"
)
_TEXT = "CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END"
_MICROSECONDS = (
    "(({0}::date - '1970-01-01') * 86400000000::numeric + extract(epoch FROM {0}::time) * 1000000)"
    "::numeric(30)"
)
_COLUMNS = """
    SELECT attname, atttypid, atttypmod, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TYPE = """
    SELECT typname, typbasetype, typtypmod, format_type(oid, %s),
        (SELECT oid FROM pg_type WHERE typarray = t.oid)
    FROM pg_type t WHERE oid = %s
"""


class Held(NamedTuple):
    """A column's type in a kind of table, and SQL for the value that its reader should give."""

    type: str
    sql: str = "{0}"


def _each(parquet, delta, iceberg, sql="{0}"):
    return {"parquet": Held(parquet, sql), "delta": Held(delta, sql), "iceberg": Held(iceberg, sql)}


_AS_TEXT = _each("VARCHAR", "string", "string", _TEXT)
_IN_LAKES = {
    "bool": _each("BOOLEAN", "boolean", "boolean"),
    "int2": _each("SMALLINT", "short", "int"),
    "int4": _each("INTEGER", "integer", "int"),
    "int8": _each("BIGINT", "long", "long"),
    "oid": _each("BIGINT", "long", "long", "{0}::int8"),
    "float4": _each("FLOAT", "float", "float", "{0}::float8"),
    "float8": _each("DOUBLE", "double", "double"),
    "bytea": _each("BLOB", "binary", "binary"),
    "uuid": _each("UUID", "string", "uuid", _TEXT) | {"iceberg": Held("uuid")},
    "date": _each("DATE", "date", "date", "{0} - '1970-01-01'"),
    "timestamp": _each("TIMESTAMP", "timestamp_ntz", "timestamp", _MICROSECONDS + "::int8"),
    "timestamptz": _each(
        "TIMESTAMP WITH TIME ZONE", "timestamp", "timestamptz", _MICROSECONDS + "::int8"
    ),
    "time": {
        "parquet": Held("TIME", "(extract(epoch FROM {0}) * 1000000)::int8"),
        "delta": Held("string", "to_char({0}, 'HH24:MI:SS.US')"),
        "iceberg": Held("time", "(extract(epoch FROM {0}) * 1000000)::int8"),
    },
}


class Contents(NamedTuple):
    types: dict[str, str]
    rows: list[tuple]


class Unreadable(Exception):
    """It is not there yet, or changed while it was read."""


def connect(url):
    return psycopg.connect(url, autocommit=True, options=_SETTINGS, prepare_threshold=None)


def expected(source, table, kind, where="true"):
    """What a sink of this kind should hold of a table."""
    columns = {}
    for name, oid, modifier, sql in source.execute(_COLUMNS, [table]).fetchall():
        if kind != "postgres":
            columns[name] = _in_lake(source, oid, modifier, kind)
        else:  # a `regclass` and its like name what only the source has
            columns[name] = Held(re.sub(r"^reg\w+", "text", sql), _TEXT)
    return _selected(source, table, columns, where)


def in_postgres(database, table):
    try:
        found = database.execute(_COLUMNS, [table]).fetchall()
        return _selected(database, table, {name: Held(sql, _TEXT) for name, _, _, sql in found})
    except (psycopg.ProgrammingError, psycopg.errors.DeadlockDetected) as error:
        raise Unreadable(error) from None


def in_parquet(directory):
    try:
        with _duckdb().cursor() as reader:
            found = reader.read_parquet(f"{directory}/*.parquet")
            types = dict(zip(found.columns, map(str, found.types), strict=True))
            return Contents(types, _rows(found.to_arrow_table()))
    except (duckdb.Error, OSError) as error:
        raise Unreadable(error) from None


def in_delta(directory, options=None):
    def name(kind):
        return kind if isinstance(kind, str) else name(kind["elementType"]) + "[]"

    try:
        table = DeltaTable(directory, storage_options=options)
        fields = json.loads(table.schema().to_json())["fields"]
        types = {each["name"]: name(each["type"]) for each in fields}
        return Contents(types, _rows(table.to_pyarrow_table(engine="datafusion")))
    except (DeltaError, OSError) as error:
        raise Unreadable(error) from None


def in_iceberg(catalog, table_name):
    def name(kind):
        is_list = isinstance(kind, ListType)
        return name(kind.element_type) + "[]" if is_list else str(kind).replace(" ", "")

    try:
        table = catalog.load_table(table_name)
        types = {each.name: name(each.field_type) for each in table.schema().fields}
        return Contents(types, _rows(table.scan().to_arrow()))
    except (NoSuchTableError, OSError) as error:
        raise Unreadable(error) from None


def difference(wanted, found):
    """None, or a few lines. Neither the order of the rows counts, nor that of the columns."""
    if wanted.types != found.types:
        lacking, extra = (
            dict(one.types.items() - other.types.items())
            for one, other in ((wanted, found), (found, wanted))
        )
        return f"it lacks the columns {lacking}, and has {extra} instead"
    names = list(wanted.types)
    lacking, extra = _counted(wanted, names), _counted(found, names)
    lacking, extra = lacking - extra, extra - lacking
    if not lacking and not extra:
        return None
    summary = f"it lacks {lacking.total()} of {len(wanted.rows)} rows, and has {extra.total()} more"
    if not lacking or not extra:
        return f"{summary}, such as {_shown(zip(names, min(lacking or extra), strict=True))}"
    row = min(lacking)
    nearest = max(extra, key=lambda other: sum(map(str.__eq__, row, other)))
    differing = [at for at in range(len(names)) if row[at] != nearest[at]]
    should, has = (_shown((names[at], each[at]) for at in differing) for each in (row, nearest))
    return f"{summary}; the row with {_shown([(names[0], row[0])])} has {has} for {should}"


@cache
def _duckdb():
    return duckdb.connect(config={"threads": 1, "enable_external_file_cache": False})


def _in_lake(source, oid, modifier, kind, *, is_element=False):
    [(name, base, base_modifier, sql, element)] = source.execute(_TYPE, [modifier, oid])
    if base:
        return _in_lake(source, base, base_modifier, kind, is_element=is_element)
    if element and not is_element and name != "_box":
        held = _in_lake(source, element, modifier, kind, is_element=True)
        each = f"SELECT {held.sql.format('{0}[i]')} FROM generate_subscripts({{0}}, 1) i ORDER BY i"
        return Held(f"{held.type}[]", f"CASE WHEN {{0}} IS NOT NULL THEN ARRAY({each}) END")
    if sized := re.fullmatch(r"numeric\((\d+),(-?\d+)\)", sql):
        precision, scale = map(int, sized.groups())
        digits, scale = max(precision - scale, 0) + max(scale, 0), max(scale, 0)
        if digits <= 38:
            size = f"({digits},{scale})"
            return _each(f"DECIMAL{size}", f"decimal{size}", f"decimal{size}", "{0}::numeric")[kind]
    return _IN_LAKES.get(name, _AS_TEXT)[kind]


def _selected(database, table, columns, where="true"):
    values = ", ".join(held.sql.format(f"t.{quoted(name)}") for name, held in columns.items())
    rows = database.execute(f"SELECT {values} FROM {table} t WHERE {where}").fetchall()
    return Contents({name: held.type for name, held in columns.items()}, rows)


def _rows(table):
    """With dates and times as numbers, since Python's own end at the years 1 and 9999."""

    def numeric(kind):
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.list_(numeric(kind.value_type))
        if pa.types.is_temporal(kind):
            return pa.int32() if kind.bit_width == 32 else pa.int64()
        return kind

    return list(zip(*(c.cast(numeric(c.type)).to_pylist() for c in table.columns), strict=True))


def _counted(contents, names):
    """By `repr`, which tells -0.0 from 0.0 and 1.0 from 1.00, and finds NaN equal to itself."""
    places = [list(contents.types).index(name) for name in names]
    return Counter(tuple(repr(row[at]) for at in places) for row in contents.rows)


def _shown(pairs):
    return ", ".join(f"{name}={value[:70]}" for name, value in list(pairs)[:5])
