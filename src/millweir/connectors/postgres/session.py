"""A connection to PostgreSQL whose text for a value is the same on every server."""

from __future__ import annotations

import select
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import psycopg
from psycopg import pq, sql
from psycopg.types.json import Json

from millweir.failure import MillweirError
from millweir.tables.postgres.address import connection_settings

_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "lc_monetary": "C",
    "xmloption": "content",
    "array_nulls": "on",
    "quote_all_identifiers": "off",
    "row_security": "off",  # makes hidden rows an error
    "default_transaction_isolation": "read committed",
    "synchronous_commit": "local",
    "jit": "off",
    "lock_timeout": "1s",  # whoever waits for a lock makes others wait behind it
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # The stream is not read while a topic is slow, so TCP tells a dead peer from a busy one.
    "wal_sender_timeout": "0",
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
_SET = """
    SELECT set_config(name, value, false) FROM json_each_text({}) AS wanted (name, value)
    WHERE current_setting(name, true) IS NOT NULL
"""


class Visibility(NamedTuple):
    """Which transactions a snapshot of PostgreSQL's sees."""

    horizon: int
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Self:
        _, horizon, running = text.split(":")
        return cls(int(horizon), frozenset(int(each) for each in running.split(",") if each))

    def sees(self, transaction: int) -> bool:
        """For one that committed, by the 32 bits of its id that the log has."""
        age = (self.horizon - transaction) % 2**32
        return 0 < age < 2**31 and self.horizon - age not in self.running


class Session:
    def __init__(self, url: str, **parameters: Any) -> None:
        self.connection = psycopg.connect(
            autocommit=True,
            prepare_threshold=None,
            cursor_factory=psycopg.RawCursor,
            **connection_settings(url) | parameters,
        )
        self.database = self.connection.info.dbname
        self.rows(sql.SQL(_SET).format(Json(_SETTINGS)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def rows(self, query: str | sql.Composed, *parameters: object) -> list[Any]:
        cursor = self.connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description else []

    def value(self, query: str | sql.Composed, *parameters: object) -> Any:
        """The first row's first value, or None."""
        return next((row[0] for row in self.rows(query, *parameters)), None)

    def texts(self, query: sql.Composed, *parameters: object) -> list[list[bytes | None]]:
        """The rows as PostgreSQL prints them, which is how the log has them."""
        result = self.connection.execute(query, parameters or None).pgresult
        assert result is not None
        columns = range(result.nfields)
        return [[result.get_value(row, at) for at in columns] for row in range(result.ntuples)]

    def now(self) -> tuple[Visibility, int]:
        """What is visible, and a place in the log before which all of that has committed."""
        [(visible, lsn)] = self.rows(
            "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn() - '0/0'"
        )
        return Visibility.parse(visible), int(lsn)

    def mark(self) -> int:
        """The log's end. An empty transaction follows, so that the stream soon passes it."""
        return int(self.value("SELECT pg_current_wal_insert_lsn() - '0/0', pg_current_xact_id()"))

    def start_copy(self, command: sql.Composed) -> None:
        result = self.connection.pgconn.exec_(command.as_bytes(self.connection))
        if result.status not in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH):
            raise psycopg.errors.error_from_result(result)

    def read_copy(self, max_bytes: int, timeout_s: float) -> tuple[list[memoryview], bool]:
        """The messages that have arrived, and whether the copy has ended. It waits for a first."""
        pg, messages = self.connection.pgconn, list[memoryview]()
        receive = pg.get_copy_data
        while max_bytes > 0:
            size, message = receive(1)
            if size > 0:
                messages.append(message)
                max_bytes -= size + 64  # so that short messages are not too many
            elif size < 0:
                self._end_copy()
                return messages, True
            elif self._is_readable(0 if messages else timeout_s):
                pg.consume_input()
            else:
                break
        return messages, False

    def _is_readable(self, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self.connection.pgconn.socket, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def _end_copy(self) -> None:
        failed = None
        while result := self.connection.pgconn.get_result():
            if result.status == pq.ExecStatus.COPY_IN:  # only the server's half has ended
                break
            if result.status == pq.ExecStatus.FATAL_ERROR:
                failed = failed or result
        if failed:
            raise psycopg.errors.error_from_result(failed)


def listed(parts: Sequence[sql.Composable] | Iterator[sql.Composable]) -> sql.Composed:
    return sql.SQL(", ").join(parts)


def unnested(count: int) -> sql.Composed:
    """For FROM: `count` parameters, each a list of texts, as the columns `c0`, `c1` and so on."""
    arrays = listed([sql.SQL(f"${at + 1}::text[]") for at in range(count)])
    names = listed([sql.SQL(f"c{at}") for at in range(count)])
    return sql.SQL("unnest({}) AS given ({})").format(arrays, names)


@contextmanager
def reported() -> Iterator[None]:
    """PostgreSQL's errors as ones for a person."""
    try:
        yield
    except psycopg.Error as error:
        raise MillweirError(f"PostgreSQL: {error}") from None
