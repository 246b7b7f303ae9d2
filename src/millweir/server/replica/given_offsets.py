"""`given-offsets`: the last offset that each lone replica gave out, so that none is given twice.

A lone replica has no other copy to tell it what a fault took from the end of its log. So each move
of its high watermark is noted here, without a sync, and that outlasts the process. To outlast a
power loss too, a replica that commits records before it syncs them reserves offsets ahead, with a
sync. A clean stop removes the file, since `high-watermarks.json` then says it all.
"""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import partial
from struct import Struct
from typing import TypeAlias

import msgspec

from millweir.records.checksum import crc32c
from millweir.server.log.files import too_new
from millweir.server.metadata.hosts import same_boot
from millweir.server.pending import Pending
from millweir.server.ports import Clock, Disk, File
from millweir.server.replica.replica import Replica

_log = logging.getLogger(__name__)

FILE = "given-offsets"
VERSION = 1
MIN_RESERVED = 1000
MAX_GROWTH_BYTES = 4 << 20
"""After this many bytes of appended notes, the file is written afresh."""
_RENEWAL_MS = 1000
"""A reservation that lasts less than this is followed by one twice as large."""

_HEAD = Struct(">h256s")
"""The version, and the host id of the writer. Like each note, it is followed by its CRC."""
_NOTE = Struct(">16siqq")
"""A topic's id, a partition, its high watermark and the end of its reservation."""
_CRC_SIZE = 4

_Key: TypeAlias = tuple[bytes, int]


class _Marks(msgspec.Struct):
    committed: int = 0
    reserved: int = 0
    margin: int = MIN_RESERVED
    renewed_ms: float = -_RENEWAL_MS


class GivenOffsets:
    def __init__(self, clock: Clock, disk: Disk) -> None:
        self._clock = clock
        self._disk = disk
        self._stored_host, self._stored = _load(disk)
        self._host_id = ""
        self._marks: dict[Replica, _Marks] = {}
        self._moved: dict[Replica, None] = {}
        self._file: File | None = None
        self._max_size = 0
        self._is_due = False
        self._is_closed = False
        self._rewriting: Pending[None] = Pending.of(None)

    def committed(self, topic_id: bytes, index: int) -> int:
        """The high watermark that was noted before the restart."""
        return self._stored.get((topic_id, index), _Marks()).committed

    def take_bound(self, topic_id: bytes, index: int, host_id: str) -> int:
        """An offset above all that the node gave out before its restart."""
        marks = self._stored.pop((topic_id, index), _Marks())
        kept_power = same_boot(self._stored_host, host_id)
        return marks.committed if kept_power else max(marks.committed, marks.reserved)

    def follow(self, replica: Replica, host_id: str) -> None:
        """Take notes of a replica for as long as it is its partition's only one."""
        if len(replica.state.replicas) != 1:
            self.forget(replica)
        elif replica not in self._marks:
            self._host_id = host_id
            self._marks[replica] = _Marks(max(replica.log.end_offset, replica.resume_offset))
            replica.watch(self._on_move)
            self._on_move(replica)

    def forget(self, replica: Replica) -> None:
        if self._marks.pop(replica, None) is not None:
            replica.unwatch(self._on_move)

    async def close(self) -> None:
        """Remove the file. Call this only once every log is synced."""
        self._is_closed = True
        with suppress(OSError):
            await self._rewriting
        self._close_file()
        self._disk.remove(FILE)

    def _on_move(self, replica: Replica) -> None:
        self._moved[replica] = None
        if not self._is_due:
            self._is_due = True
            self._clock.call_soon(self._write)

    def _write(self) -> None:
        if self._is_closed or not self._rewriting.done:
            return
        self._is_due = False
        moved, self._moved, notes, must_sync = self._moved, {}, [], False
        for replica in moved:
            marks = self._marks.get(replica)
            if marks is not None and marks.committed < replica.high_watermark:
                marks.committed = replica.high_watermark
                must_sync |= self._reserve(replica, marks)
                notes.append(_note(replica, marks))
        file = self._file
        if file is None or file.size > self._max_size:
            return self._rewrite()
        if notes:
            try:
                file.append(b"".join(notes))
            except OSError:
                return self._close_file()  # The next move writes it afresh.
            if must_sync:
                self._disk.run(file.sync).then(_warn_of_failure)

    def _reserve(self, replica: Replica, marks: _Marks) -> bool:
        log = replica.log
        is_synced = replica.high_watermark <= log.flushed_offset
        if is_synced or log.end_offset + marks.margin // 2 < marks.reserved:
            return False
        now_ms = self._clock.monotonic_ms()
        is_busy = now_ms - marks.renewed_ms < _RENEWAL_MS
        marks.margin = marks.margin * 2 if is_busy else max(marks.margin // 2, MIN_RESERVED)
        marks.reserved, marks.renewed_ms = log.end_offset + marks.margin, now_ms
        return True

    def _rewrite(self) -> None:
        self._close_file()
        notes = (_note(replica, marks) for replica, marks in self._marks.items() if marks.committed)
        data = _sealed(_HEAD.pack(VERSION, self._host_id.encode())) + b"".join(notes)
        self._is_due, self._max_size = True, len(data) + MAX_GROWTH_BYTES
        self._rewriting = self._disk.run(partial(self._disk.replace_file, FILE, data))
        self._rewriting.then(self._go_on)

    def _go_on(self, rewriting: Pending[None]) -> None:
        if self._is_closed:
            return
        try:
            rewriting.result()
            self._file = self._disk.open(FILE)
        except OSError:
            _warn_of_failure(rewriting)
            self._clock.call_later(10 * _RENEWAL_MS, self._write)
        else:
            self._write()

    def _close_file(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


def _sealed(data: bytes) -> bytes:
    return data + crc32c(data).to_bytes(_CRC_SIZE)


def _note(replica: Replica, marks: _Marks) -> bytes:
    return _sealed(_NOTE.pack(replica.topic_id, replica.index, marks.committed, marks.reserved))


def _load(disk: Disk) -> tuple[str, dict[_Key, _Marks]]:
    """The writer's host id, and each partition's last whole note."""
    data, host_id, stored = disk.read_file(FILE) or b"", "", {}
    head_size, size = _HEAD.size + _CRC_SIZE, _NOTE.size + _CRC_SIZE
    if len(data) >= head_size and data[:head_size] == _sealed(data[: _HEAD.size]):
        version, name = _HEAD.unpack_from(data)
        if version > VERSION:
            raise too_new(FILE, version)
        host_id = name.rstrip(b"\0").decode(errors="replace")
    for at in range(head_size, len(data) - size + 1, size):
        if data[at : at + size] == _sealed(data[at : at + _NOTE.size]):
            topic_id, index, committed, reserved = _NOTE.unpack_from(data, at)
            stored[topic_id, index] = _Marks(committed, reserved)
    return host_id, stored


def _warn_of_failure(job: Pending[None]) -> None:
    if job.error is not None:
        _log.warning("can't write %s: %s", FILE, job.error)
