"""A source that sends the files of a directory, as `millweir produce` would, and each record once.

A file is one transaction: readers get all of it or none. It is sent once it looks finished, and
committed only if it did not change meanwhile. A writer can still come back, so a file that grows is
sent on from where it ended. One that can't be read is reported, and tried again when it changes;
the others go on. Files are never moved or changed.
"""

from __future__ import annotations

import logging
import os
import re
import sys
import time
from collections import deque
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path
from typing import Annotated

import msgspec

from millweir.client.admin.configs import read_configs
from millweir.client.cluster import Cluster
from millweir.client.errors import Refused
from millweir.connectors.connector import Connector, Context
from millweir.connectors.growing_file import GrowingFile, Stamp, open_for_writing, stamp_of
from millweir.connectors.ledger import TOPIC
from millweir.connectors.receipts import Sent, SentFiles
from millweir.connectors.writer import TransactionalWriter
from millweir.failure import MillweirError
from millweir.formats.files.formats import read_rows
from millweir.formats.files.reading import BadFile, FileOptions, Rows
from millweir.paths import local_path
from millweir.protocol.configs import Resource
from millweir.protocol.names import topic_name_problem

_log = logging.getLogger(__name__)

_POLL_S = 0.5
_NOTES_IN_STATUS = 5
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", "~")
_KEYS_BY_FLAG = {f"--{key.replace('_', '-')}": key for key in FileOptions.__struct_fields__} | {
    "--text": "text_columns"
}


class DirectorySource(Connector, FileOptions, tag="directory", kw_only=True):
    path: str
    topic: str
    pattern: str = "*"
    settle_seconds: Annotated[float, msgspec.Meta(ge=0)] = 2.0
    """How long a file must stay unchanged to count as fully written."""
    last_line_seconds: Annotated[float, msgspec.Meta(ge=0)] = 60.0
    """The same for a file whose last line has no line end, and so may be cut."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if problem := topic_name_problem(self.topic):
            raise ValueError(problem)
        local_path(self.path, "path")
        if not self.pattern or self.pattern.startswith("/"):
            raise ValueError("pattern must be relative, such as *.csv or **/*.json")

    def topics(self, name: str) -> tuple[str, ...]:
        return (self.topic,)

    def run(self, context: Context) -> None:
        root = context.directory / Path(self.path).expanduser()
        with TransactionalWriter(context) as writer, writer.connect() as cluster:
            writer.partitions(self.topic)
            watch = _Watch(self, context, root, cluster, writer)
            while not context.stopping.is_set():
                watch.look()
                context.stopping.wait(_POLL_S)


class _Unsent(msgspec.Struct):
    """One state of a file. Any change to the file starts a new one."""

    stamp: Stamp
    since: float
    due: float
    status: str = ""


class _Watch:
    def __init__(
        self,
        source: DirectorySource,
        context: Context,
        root: Path,
        cluster: Cluster,
        writer: TransactionalWriter,
    ) -> None:
        self._source = source
        self._context = context
        self._root = root
        self._writer = writer
        self._sent = SentFiles(context.name, source.topic, cluster, writer)
        self._max_bytes = self._topic_max_bytes(cluster)
        self._forgotten = 0
        self._unsent: dict[str, _Unsent] = {}
        self._notes: deque[str] = deque(maxlen=_NOTES_IN_STATUS)

    def look(self) -> None:
        files = self._list()
        if not all(self._is_sent(name, stamp) for name, stamp in files.items()):
            self._sent.recover()
        now, settle_s = time.monotonic(), self._source.settle_seconds
        before, self._unsent, self._forgotten = self._unsent, {}, 0
        for name, stamp in files.items():
            if self._is_sent(name, stamp):
                continue
            is_old = stamp.changed_ns < self._sent.forgotten_before_ms * 1_000_000
            if is_old and _part(name) not in self._sent.positions:
                self._forgotten += 1  # It was here when the ledger's expired entries were written.
            elif name in before and before[name].stamp == stamp:
                self._unsent[name] = before[name]
            else:
                self._unsent[name] = _Unsent(stamp, now, now + settle_s)
        due = {name: file for name, file in self._unsent.items() if file.due <= now}
        # After the stamps were taken: a writer that this misses must change a stamp.
        being_written = open_for_writing() if due else set()
        for name, file in due.items():
            if os.path.realpath(self._root / name) in being_written:
                file.status = f"waiting for {_part(name)}: a program has it open for writing"
                file.due = now + settle_s
            elif not self._context.stopping.is_set():
                self._try(name, file)
        self._report()

    def _is_sent(self, name: str, stamp: Stamp) -> bool:
        sent = self._sent.positions.get(_part(name))
        return sent is not None and (sent.size, sent.modified_ns) == (stamp.size, stamp.modified_ns)

    def _list(self) -> dict[str, Stamp]:
        if not self._root.is_dir():
            raise MillweirError(f"{self._root} is not a directory")
        files = {}
        for path in sorted(self._root.glob(self._source.pattern)):
            relative = path.relative_to(self._root)
            is_hidden = any(part[0] in "._" for part in relative.parts)
            if not is_hidden and not path.name.endswith(_UNFINISHED) and (stamp := stamp_of(path)):
                files[str(relative)] = stamp
        return files

    def _try(self, name: str, unsent: _Unsent) -> None:
        part, file = _part(name), GrowingFile(self._root / name, self._source)
        notes: list[str] = []
        try:
            position = self._send(file, part, unsent, notes)
        except (BadFile, OSError) as error:
            position = None
            unsent.status = f"not sent: {part}: {_with_keys(getattr(error, 'strerror', error))}"
            # A network share's error may pass with no change to the file.
            retry_s = 60 if isinstance(error, OSError) else float("inf")
            unsent.due = time.monotonic() + retry_s
        if position is None:
            self._writer.abort()
            return
        count = self._sent.commit(part, position)
        del self._unsent[name]
        for note in notes:
            _log.warning("%s: %s: %s", self._context.name, part, note)
            self._notes.append(f"note on {part}: {_with_keys(note)}")
        self._report(count)

    def _send(self, file: GrowingFile, part: str, unsent: _Unsent, notes: list[str]) -> Sent | None:
        """The file's new position, or None if it is not finished after all, or we are stopping."""
        size, sent = unsent.stamp.size, self._sent.positions.get(part)
        digest = file.sha256(size)
        if sent and file.sha256(sent.size) != sent.sha256:
            raise BadFile("it has changed since it was sent; give new records a new file")
        position = self._sent.next_position(part, size, unsent.stamp.modified_ns, digest)
        if not sent or sent.size < size:
            skip = file.records_to_skip(sent.size, size, notes.append) if sent else 0
            finished_at = unsent.since + self._source.last_line_seconds
            is_early = time.monotonic() < finished_at
            with file.start(size) as source:
                for rows in read_rows(source, self._source, notes.append):
                    if source.ends_mid_line and is_early:
                        break
                    if self._context.stopping.is_set():
                        return None
                    self._produce(rows, skip, self._sent.receipt(part, position))
                    skip = max(skip - len(rows.values), 0)
            if source.ends_mid_line and is_early:
                unsent.status = f"waiting for {part}: its last line has no line end"
                unsent.due = finished_at
                return None
        # The contents too, since times can be coarse, or cached for a network share.
        if file.sha256(size + 1) != digest or stamp_of(file.path) != unsent.stamp:
            return None
        return position

    def _produce(self, rows: Rows, skip: int, receipt: tuple[str, bytes]) -> None:
        columns = (rows.keys or repeat(None), rows.values, rows.timestamps or repeat(0))
        records = zip(*columns, rows.headers or repeat(None), strict=False)
        for index, (key, value, timestamp, headers) in islice(enumerate(records), skip, None):
            # The broker's refusal would fail the connector, and hold up the other files.
            if len(value or b"") + len(key or b"") > self._max_bytes:
                raise BadFile(f"{rows.place(index)} is over the topic's max.message.bytes")
            if not self._writer.uncommitted:
                headers = [*(headers or ()), receipt]
            self._writer.send(self._source.topic, key, value, -1, timestamp, headers)

    def _topic_max_bytes(self, cluster: Cluster) -> int:
        configs = None
        with suppress(Refused):
            configs = read_configs(cluster, Resource.TOPIC, self._source.topic, defaults=True)
        return int((configs or {}).get("max.message.bytes") or sys.maxsize)

    def _report(self, records: int = 0) -> None:
        details = [f"files sent: {len(self._sent.positions)}"]
        details += (file.status for file in self._unsent.values() if file.status)
        if self._forgotten:
            details.append(
                f"taken as sent, since their entries in {TOPIC} have expired: {self._forgotten} "
                "(`touch` a file to send it)"
            )
        self._context.report("; ".join([*details, *self._notes]), records)


def _with_keys(message: object) -> str:
    """A message of `produce`, with the keys that stand for the flags in it."""
    flags = re.findall(r"--[a-z-]+", text := str(message))
    keys = dict.fromkeys(_KEYS_BY_FLAG[flag] for flag in flags if flag in _KEYS_BY_FLAG)
    return f"{text} (as keys of the connector: {', '.join(keys)})" if keys else text


def _part(name: str) -> str:
    """A file's name as text that any terminal and any encoder take."""
    return os.fsencode(name).decode(errors="backslashreplace")
