"""Rows on their way to the tally: a batch has each column's values by its name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from millweir.connectors.verify.spelling import values_of

if TYPE_CHECKING:
    from psycopg import Connection
    from psycopg.sql import Composable

Batch: TypeAlias = dict[str, Sequence[Any]]

MAX_ROWS = 4096
_MAX_BYTES = 1 << 20
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = dict(zip("bfnrtv\\", "\b\f\n\r\t\v\\", strict=True))


class Again(Exception):
    """Something has changed in a way that only a new comparison can follow."""


def of_arrow(rows: pa.RecordBatch) -> Batch:
    return dict(zip(rows.schema.names, map(values_of, rows.columns), strict=True))


def copy(database: Connection[Any], query: Composable, file: IO[bytes]) -> None:
    """A query's rows go to a file, so that PostgreSQL does not wait while they are read."""
    from psycopg.sql import SQL

    with database.cursor().copy(SQL("COPY ({}) TO STDOUT").format(query)) as rows:
        file.writelines(rows)


def of_copy(file: IO[bytes], names: Sequence[str]) -> Iterator[Batch]:
    with file:
        file.seek(0)
        while lines := file.readlines(_MAX_BYTES):
            rows = (_fields(line[:-1].decode()) for line in lines)
            yield dict(zip(names, zip(*rows, strict=True), strict=True))


def _fields(line: str) -> Sequence[str | None]:
    if "\\" not in line:
        return line.split("\t")
    return [
        None if each == "\\N" else _ESCAPE.sub(lambda found: _ESCAPED[found[1]], each)
        for each in line.split("\t")
    ]
