"""Both sides' rows in a temporary database, by which they are compared in little memory.

A key range is the keys that share a hash, so no collation has a say. Rows are compared one by one
only in the ranges whose counts or checksums differ. Without a key, a row is its own.
"""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from hashlib import blake2b
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import msgpack

RANGES = 4096
_DIGEST_BYTES = 5  # so that a range's sum fits SQLite's integers
_CACHE_KIB = 32 << 10

Row: TypeAlias = Sequence[object]
Problem: TypeAlias = Literal["missing", "extra", "changed"]

_BOTH = """(
    SELECT range, key, digest, row, n FROM source UNION ALL
    SELECT range, key, digest, row, -n FROM sink
)"""
_APPLY_BY_KEY = """
    CREATE TABLE last AS SELECT range, key, digest, row, n, max(rowid) FROM changes GROUP BY key;
    CREATE INDEX last_by_key ON last (key);
    DELETE FROM source WHERE key IN (SELECT key FROM last);
    INSERT INTO source SELECT range, key, digest, row, 1 FROM last WHERE n = 1;
    DELETE FROM sink WHERE key IN (SELECT key FROM last WHERE n = 0);
"""
# The scan has seen any of a row's changes or none, which bounds how many the sink may have.
_APPLY_BY_VALUE = """
    CREATE TABLE last AS SELECT range, key, digest, row, sum(n = 1) AS added,
        sum(n = -1) AS removed, max(n = 0) AS is_unsure, 0 AS scanned, 0 AS copied
    FROM changes GROUP BY key;
    CREATE INDEX last_by_key ON last (key);
    UPDATE last SET scanned = found.n FROM (SELECT key, sum(n) AS n FROM source
        WHERE key IN (SELECT key FROM last) GROUP BY key) AS found WHERE found.key = last.key;
    UPDATE last SET copied = found.n FROM (SELECT key, sum(n) AS n FROM sink
        WHERE key IN (SELECT key FROM last) GROUP BY key) AS found WHERE found.key = last.key;
    DELETE FROM source WHERE key IN (SELECT key FROM last);
    INSERT INTO source SELECT range, key, digest, row, iif(is_unsure, copied, {}) FROM last;
"""
_AFTER_A_SCAN = "max(min(copied, scanned + added), scanned - removed, added - removed)"
_FROM_EMPTY = "max(added - removed, 0)"


class Step(IntEnum):
    WRITE = 1
    DELETE = -1
    UNSURE = 0
    """The sink may have this row in any state."""


class Difference(NamedTuple):
    problem: Problem
    key: list[Any]
    """The whole row, if there is no key."""
    columns: list[int]
    rows: int


class Tally:
    def __init__(self, key: Sequence[int]) -> None:
        """`key` has its columns' places in a row."""
        self._key = key
        self._database = sqlite3.connect("")  # on disk, and gone with the process
        self._database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB};"
            + "".join(
                f"CREATE TABLE {name} (range INT, key BLOB, digest INT, row BLOB, n INT);"
                for name in ("source", "sink", "changes")
            )
        )

    def close(self) -> None:
        self._database.close()

    def add(self, side: Literal["source", "sink"], rows: Iterable[Row]) -> None:
        self._insert(side, (self._entry(row, 1) for row in rows))

    def change(
        self, rows: Iterable[Row], steps: Iterable[Step], kept: Mapping[int, Sequence[bool]]
    ) -> None:
        """In their order. `kept` has, by column, the rows that keep the value which they had."""
        changes = zip(rows, steps, strict=True)
        if not kept:
            self._insert("changes", (self._entry(row, step.value) for row, step in changes))
            return
        self._database.execute("CREATE INDEX IF NOT EXISTS changes_by_key ON changes (key)")
        earlier = "SELECT row, n FROM changes WHERE key = ? ORDER BY rowid DESC LIMIT 1"
        for at, (row, step) in enumerate(changes):
            entry = self._entry(row, step.value)
            if step is Step.WRITE and (places := [p for p, mask in kept.items() if mask[at]]):
                old = self._database.execute(earlier, [entry[1]]).fetchone()
                is_known = old is not None and old[1] == Step.WRITE
                before = msgpack.decode(old[0]) if is_known else row
                whole = [before[p] if p in places else each for p, each in enumerate(row)]
                entry = self._entry(whole, int(Step.WRITE if is_known else Step.UNSURE))
            self._insert("changes", [entry])

    def apply_changes(self, *, after_a_scan: bool) -> int:
        """Bring the source to the sink's position. Returns how many keys have changes."""
        by_value = _APPLY_BY_VALUE.format(_AFTER_A_SCAN if after_a_scan else _FROM_EMPTY)
        self._database.executescript(_APPLY_BY_KEY if self._key else by_value)
        return self._number("SELECT count(*) FROM last")

    def count(self, side: Literal["source", "sink"]) -> int:
        return self._number(f"SELECT coalesce(sum(n), 0) FROM {side}")

    def find_ranges(self) -> int:
        """Returns how many differ."""
        self._database.execute(
            f"CREATE TABLE differing AS SELECT range FROM {_BOTH} GROUP BY range"
            " HAVING sum(n) <> 0 OR sum(n * digest) <> 0"
        )
        return self._number("SELECT count(*) FROM differing")

    def has_changes(self, difference: Difference) -> bool:
        """Whether any of the records that were read is about its row."""
        key = self._identity(difference.key)
        return bool(self._number("SELECT count(*) FROM last WHERE key = ?", key))

    def differences(self) -> Iterator[Difference]:
        """After `find_ranges`."""
        uneven = self._database.execute(
            f"SELECT key, row, sum(n) FROM {_BOTH} WHERE range IN differing"
            " GROUP BY key, row HAVING sum(n) <> 0 ORDER BY key, row"
        )
        for _, group in groupby(uneven, lambda each: each[0]):
            rows = [(msgpack.decode(row), n) for _, row, n in group]
            key = [rows[0][0][at] for at in self._key] or rows[0][0]
            lacked, spare = ([row for row, n in rows if n * sign > 0] for sign in (1, -1))
            if lacked and spare:
                pairs = enumerate(zip(lacked[0], spare[0], strict=True))
                yield Difference("changed", key, [at for at, (a, b) in pairs if a != b], 1)
            if balance := sum(n for _, n in rows):
                yield Difference("missing" if balance > 0 else "extra", key, [], abs(balance))

    def _entry(self, row: Row, n: int) -> tuple[int, bytes, int, bytes, int]:
        data = msgpack.encode(row)
        digest = blake2b(data, digest_size=16).digest()
        key = msgpack.encode([row[at] for at in self._key]) if self._key else digest
        return zlib.crc32(key) % RANGES, key, int.from_bytes(digest[:_DIGEST_BYTES]), data, n

    def _identity(self, key: Row) -> bytes:
        return msgpack.encode(key) if self._key else self._entry(key, 0)[1]

    def _insert(self, table: str, entries: Iterable[Sequence[object]]) -> None:
        self._database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", entries)

    def _number(self, query: str, *parameters: object) -> int:
        return int(self._database.execute(query, parameters).fetchone()[0])
