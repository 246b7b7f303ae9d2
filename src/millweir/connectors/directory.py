"""A source that sends each file of a directory once, as `millweir produce` would.

A file is one transaction: readers get all of it or none. One that can't be read is reported, and
tried again when it changes; the others go on. Files are never moved or changed.
"""

from __future__ import annotations

import hashlib
import os
import time
from itertools import repeat
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec

from millweir.connectors.connector import Connector, Context
from millweir.connectors.ledger import TOPIC, Entry
from millweir.connectors.writer import TransactionalWriter
from millweir.failure import MillweirError
from millweir.formats.files.formats import read_rows
from millweir.formats.files.paths import local_path
from millweir.formats.files.reading import BadFile, DateOrder, DecimalMark, FileOptions, Format
from millweir.formats.files.source import Source
from millweir.protocol.names import topic_name_problem

_POLL_S = 0.5
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", "~")

_Stamp: TypeAlias = tuple[int, int]


class Sent(Entry):
    size: int
    modified_ns: int
    sha256: str


class DirectorySource(Connector, tag="directory"):
    path: str
    topic: str
    pattern: str = "*"
    settle_seconds: Annotated[float, msgspec.Meta(ge=0)] = 2.0
    """How long a file must stay unchanged to count as fully written."""
    key_field: str | None = None
    timestamp_field: str | None = None
    format: Format | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    text_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if problem := topic_name_problem(self.topic):
            raise ValueError(problem)
        local_path(self.path, "path")
        if not self.pattern or self.pattern.startswith("/"):
            raise ValueError("pattern must be relative, such as *.csv or **/*.json")

    def topics(self, name: str) -> tuple[str, ...]:
        return (self.topic,)

    def run(self, context: Context) -> None:
        root = context.directory / Path(self.path).expanduser()
        with TransactionalWriter(context) as writer:
            writer.partitions(self.topic)
            watch = _Watch(self, context, root, writer)
            while not context.stopping.is_set():
                watch.look()
                context.stopping.wait(_POLL_S)


class _Watch:
    def __init__(
        self, source: DirectorySource, context: Context, root: Path, writer: TransactionalWriter
    ) -> None:
        self._source = source
        self._context = context
        self._root = root
        self._writer = writer
        self._sent = writer.positions(Sent)
        self._expired_before_ns = writer.expired_before_ms() * 1_000_000
        self._forgotten = 0
        self._unsettled: dict[str, tuple[_Stamp, float]] = {}
        self._problems: dict[str, tuple[_Stamp, str]] = {}

    def look(self) -> None:
        files = self._list()
        now = time.monotonic()
        self._problems = {
            name: problem
            for name, problem in self._problems.items()
            if files.get(name) == problem[0]
        }
        waiting, self._unsettled = self._unsettled, {}
        self._forgotten = 0
        for name, stamp in files.items():
            sent = self._sent.get(_part(name))
            if name in self._problems or (sent and (sent.size, sent.modified_ns) == stamp):
                continue
            if sent is None and self._may_be_forgotten(name):
                self._forgotten += 1
                continue
            seen, since = waiting.get(name, (None, now))
            if seen != stamp or now - since < self._source.settle_seconds:
                self._unsettled[name] = stamp, since if seen == stamp else now
            elif not self._context.stopping.is_set():
                self._try(name, stamp, sent)
        self._report()

    def _may_be_forgotten(self, name: str) -> bool:
        """Whether the file was already here when the ledger's expired entries were written."""
        try:
            return (self._root / name).stat().st_ctime_ns < self._expired_before_ns
        except OSError:
            return False

    def _list(self) -> dict[str, _Stamp]:
        if not self._root.is_dir():
            raise MillweirError(f"{self._root} is not a directory")
        files = {}
        for path in sorted(self._root.glob(self._source.pattern)):
            relative = path.relative_to(self._root)
            is_hidden = any(part[0] in "._" for part in relative.parts)
            if not is_hidden and not path.name.endswith(_UNFINISHED) and (stamp := _stamp(path)):
                files[str(relative)] = stamp
        return files

    def _try(self, name: str, stamp: _Stamp, sent: Sent | None) -> None:
        path = self._root / name
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if sent is None:
                self._send(path)
            elif sent.sha256 != digest:
                raise BadFile("it has changed since it was sent; give new records a new file")
        except (BadFile, OSError) as error:
            self._writer.abort()
            self._problems[name] = stamp, f"{_part(name)}: {getattr(error, 'strerror', error)}"
            return
        if _stamp(path) != stamp or self._context.stopping.is_set():
            self._writer.abort()  # it was still being written, or we gave up half way
            return
        position = Sent(size=stamp[0], modified_ns=stamp[1], sha256=digest)
        count = self._writer.commit({_part(name): position})
        self._sent[_part(name)] = position
        self._report(count)

    def _send(self, path: Path) -> None:
        source = self._source
        options = FileOptions(
            format=source.format,
            key_field=source.key_field,
            timestamp_field=source.timestamp_field,
            encoding=source.encoding,
            decimal=source.decimal,
            date_order=source.date_order,
            text_columns=source.text_columns,
        )
        with Source(path) as opened:
            for rows in read_rows(opened, options):
                if self._context.stopping.is_set():
                    return
                columns = (rows.keys or repeat(None), rows.values, rows.timestamps or repeat(0))
                for key, value, timestamp, headers in zip(
                    *columns, rows.headers or repeat(None), strict=False
                ):
                    self._writer.send(source.topic, key, value, -1, timestamp, headers)

    def _report(self, records: int = 0) -> None:
        problems = "".join(f"; not sent: {problem}" for _, problem in self._problems.values())
        if self._forgotten:
            problems += (
                f"; taken as sent, since their entries in {TOPIC} have expired: {self._forgotten} "
                "(`touch` a file to send it)"
            )
        self._context.report(f"files sent: {len(self._sent)}{problems}", records)


def _part(name: str) -> str:
    """A file's name as text that any terminal and any encoder take."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if path.is_file() else None
