"""The kinds of table, and the one that an address such as `parquet:DIR` names.

A new kind is a `Table`, a `TableSource` and a line in `TABLE_KINDS`. Spark's options `into` and
`from`, `millweir sql` and the sink connectors all read that table.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from millweir.buckets.address import is_remote
from millweir.failure import MillweirError, require_extra
from millweir.tables.address import TableAddress
from millweir.tables.sink import Table
from millweir.tables.source import TableSource
from millweir.tables.spec import TableSpec


class TableKind(NamedTuple):
    title: str
    form: str
    """Its address, for a message."""
    sink: str
    """Imported on first use, and called with a `TableAddress` and a `TableSpec`."""
    source: str | None
    """Likewise, with a `TableAddress`."""
    library: str | None = None
    """What it imports from the extra that has the kind's name."""
    schemes: tuple[str, ...] = ()
    """What its addresses start with, if not with its name."""


TABLE_KINDS = {
    "parquet": TableKind(
        "Parquet", "parquet:DIR", "parquet.sink:ParquetSink", "parquet.source:ParquetSource"
    ),
    "delta": TableKind(
        "Delta", "delta:DIR", "delta.sink:DeltaSink", "delta.source:DeltaSource", "deltalake"
    ),
    "iceberg": TableKind(
        "Iceberg",
        "iceberg:NAMESPACE.TABLE",
        "iceberg.sink:IcebergSink",
        "iceberg.source:IcebergSource",
        "pyiceberg",
    ),
    "postgres": TableKind(
        "PostgreSQL",
        "postgresql://HOST/DATABASE",
        "postgres.sink:PostgresSink",
        None,
        "psycopg",
        ("postgresql", "postgres"),
    ),
}


def kind_of(into: str) -> str | None:
    scheme = into.partition(":")[0]
    names = (name for name, kind in TABLE_KINDS.items() if scheme in (kind.schemes or [name]))
    return next(names, None)


def is_directory(into: str) -> bool:
    """Whether a path or a bucket's URL follows the kind."""
    name = kind_of(into)
    return name is not None and TABLE_KINDS[name].form.endswith(":DIR")


def address_forms(*, readable: bool = False) -> str:
    """For a message: "parquet:DIR, ... or postgresql://HOST/DATABASE"."""
    *others, last = (kind.form for kind in TABLE_KINDS.values() if kind.source or not readable)
    return f"{', '.join(others)} or {last}"


def table_sink(address: TableAddress, spec: TableSpec) -> Table[Any]:
    if (kind := _kind(address)) is None:
        # The address may hold a password, so it is not repeated.
        raise MillweirError(f"the option into takes {address_forms()}{_hint(address)}")
    sink: Table[Any] = resolve_name(f"millweir.tables.{kind.sink}")(address, spec)
    return sink


def table_source(address: TableAddress) -> TableSource[Any]:
    if (kind := _kind(address)) is None or kind.source is None:
        raise MillweirError(f"a table to read is {address_forms(readable=True)}{_hint(address)}")
    source: TableSource[Any] = resolve_name(f"millweir.tables.{kind.source}")(address)
    return source


def _hint(address: TableAddress) -> str:
    is_bare = is_remote(address.text) or ":" not in address.text
    return "; put the table's format first, as in delta:s3://lake/orders" if is_bare else ""


def _kind(address: TableAddress) -> TableKind | None:
    if (name := kind_of(address.text)) is None:
        return None
    if address.table is not None and name != "postgres":
        raise MillweirError(f"the option table is for PostgreSQL; a {name}: address is one table")
    if (address.catalog or address.warehouse) and name != "iceberg":
        raise MillweirError("the options catalog and warehouse are for Iceberg tables")
    kind = TABLE_KINDS[name]
    if kind.library:
        require_extra(kind.library, name, f"a table in {kind.title}")
    return kind
