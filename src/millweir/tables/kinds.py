"""The kinds of table sink, and the one that an address such as `parquet:DIR` names.

A new kind is a `Table` and a line in `TABLE_KINDS`. Spark's option `into`, `millweir sql --into`
and the sink connectors all read that table.
"""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from millweir.failure import MillweirError, require_extra
from millweir.paths import local_path
from millweir.tables.sink import Table
from millweir.tables.spec import TableSpec


class TableKind(NamedTuple):
    """A sink is in a directory, and made as `sink(directory, spec)`, unless it has `schemes`.

    Then it is in a database, and is made as `sink(url, table, spec)`.
    """

    title: str
    sink: str
    """The class, which is imported on first use."""
    library: str | None = None
    """What it imports from the extra that has the kind's name."""
    schemes: tuple[str, ...] = ()


TABLE_KINDS = {
    "parquet": TableKind("Parquet", "millweir.tables.parquet:ParquetSink"),
    "delta": TableKind("Delta", "millweir.tables.delta:DeltaSink", "deltalake"),
    "postgres": TableKind(
        "PostgreSQL",
        "millweir.tables.postgres.sink:PostgresSink",
        "psycopg",
        ("postgresql", "postgres"),
    ),
}


def kind_of(into: str) -> str | None:
    scheme = into.partition(":")[0]
    names = (name for name, kind in TABLE_KINDS.items() if scheme in (kind.schemes or [name]))
    return next(names, None)


def is_directory(into: str) -> bool:
    name = kind_of(into)
    return name is not None and not TABLE_KINDS[name].schemes


def address_forms() -> str:
    """For a message: "parquet:DIR, ... or postgresql://HOST/DATABASE"."""
    *others, last = (
        f"{kind.schemes[0]}://HOST/DATABASE" if kind.schemes else f"{name}:DIR"
        for name, kind in TABLE_KINDS.items()
    )
    return f"{', '.join(others)} or {last}"


def table_sink(into: str, table: str | None, spec: TableSpec) -> Table[Any]:
    if is_directory(into) and table is not None:
        raise MillweirError("the option table is for PostgreSQL; a directory is one table")
    make: Callable[..., Table[Any]] = _sink_class(into)
    if is_directory(into):
        return make(_directory(into.partition(":")[2]), spec)
    return make(into, table, spec)


def _sink_class(into: str) -> Any:
    if (name := kind_of(into)) is None:
        # The address may hold a password, so it is not repeated.
        raise MillweirError(f"the option into takes {address_forms()}")
    kind = TABLE_KINDS[name]
    if kind.library:
        require_extra(kind.library, name, f"the {kind.title} sink")
    return resolve_name(kind.sink)


def _directory(place: str) -> Path:
    titles = " or ".join(kind.title for kind in TABLE_KINDS.values() if not kind.schemes)
    if not place:
        raise MillweirError(
            f"a {titles} sink takes a directory that the driver and all executors see,"
            " as in parquet:/data/orders"
        )
    return local_path(place, f"a {titles} sink").absolute()
