"""Table maintenance after a commit: when it is due, and joining small files and manifests."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

from pyiceberg.manifest import DataFile, FileFormat, ManifestFile
from pyiceberg.utils.properties import property_as_bool, property_as_int

from millweir.failure import MillweirError
from millweir.tables.iceberg.catalog import CatalogEntry, Conflict, State
from millweir.tables.iceberg.expiry import DAY_MS, expire, max_age_ms, retire, sweep
from millweir.tables.iceberg.files import file_bytes, write_data
from millweir.tables.iceberg.partitions import partition_of
from millweir.tables.iceberg.rows import Rows
from millweir.tables.iceberg.scan import Contents, LiveFile
from millweir.tables.iceberg.snapshots import MAX_MANIFEST_FILES, draft, now_ms
from millweir.tables.sink import Batch

_log = logging.getLogger("millweir.pipelines")

COMMITS_A_ROUND = 20
_SEQUENCE = "millweir.upkeep.sequence"
_TIME = "millweir.upkeep.time-ms"
_SWEPT = "millweir.upkeep.swept-ms"
_HOUR_MS = 3600 * 1000
_LEAST_JOINED = 5
_TINY_BYTES = 2**20
_MAX_BYTES_A_ROUND = 512 * 2**20
_TRIES = 3


def due(table: State) -> dict[str, str]:
    """The properties by which a commit takes the next round on itself. None if it is too early."""
    sequence, now = table.sequence, now_ms()
    last = {
        n: property_as_int(table.metadata.properties, n) or 0 for n in (_SEQUENCE, _TIME, _SWEPT)
    }
    interval_ms = min(_HOUR_MS, max_age_ms(table))
    if sequence - last[_SEQUENCE] < COMMITS_A_ROUND and now - last[_TIME] < interval_ms:
        return {}
    swept = {_SWEPT: str(now)} if now - last[_SWEPT] >= DAY_MS else {}
    return {_SEQUENCE: str(sequence), _TIME: str(now)} | swept


def keep_up(entry: CatalogEntry, table: State, claimed: dict[str, str]) -> None:
    """`claimed` is what `due` gave."""
    if not claimed or table.sequence == 1:
        return
    with only_warning(f"join the small files of {table}"):
        _join(entry, table)
    if not property_as_bool(table.metadata.properties, "gc.enabled", True):
        return
    with only_warning(f"expire the old snapshots of {table}"):
        for now in _fresh(entry, table):
            with suppress(Conflict):
                retire(entry, now)
                break
        expire(entry, table)
    if _SWEPT in claimed:
        with only_warning(f"sweep {table}"):
            sweep(next(_fresh(entry, table)))


@contextmanager
def only_warning(task: str) -> Iterator[None]:
    """The batch is committed, and a later one will try again."""
    try:
        yield
    except MillweirError as error:
        _log.warning("millweir: could not %s: %s", task, error)


def _fresh(entry: CatalogEntry, table: State) -> Iterator[State]:
    """The same table, loaded anew for each try."""
    for _ in range(_TRIES):
        if (now := entry.load()) is None or now.tag != table.tag or now.current is None:
            raise MillweirError("it was dropped")
        yield now


def _join(entry: CatalogEntry, table: State) -> None:
    """Only manifests that are not full are read, so the cost does not grow with the table."""
    contents, schema = Contents(table, table.current), table.metadata.schema()
    groups = list(_groups(table, contents.files(_unfilled(contents))))
    if not groups and len(_unfilled(contents)) < _LEAST_JOINED + len(
        table.metadata.partition_specs
    ):
        return
    added: list[DataFile] = []
    for group in groups:
        pieces = (rows for file in group for rows in Rows.of(table, file).read(schema.fields))
        added += write_data(table, schema, pieces, Batch("upkeep", None))
    old, read = {file for group in groups for file in group}, contents.opened
    for now in _fresh(entry, table):
        contents = Contents(now, now.current)
        contents.opened |= read
        manifests = _unfilled(contents)
        if now.metadata.schema() != schema or not old <= set(contents.files(manifests)):
            break
        joined = draft(contents, schema, added, [file.data for file in old], joined=manifests)
        try:
            entry.commit(now, joined.updates)
            return
        except Conflict:  # A proxy may have sent it twice, so the refusal proves nothing by itself.
            later = next(_fresh(entry, table)).snapshots_after(now.sequence)
            if later is None or joined.snapshot.snapshot_id in [s.snapshot_id for s in later]:
                return
            table.io.delete_all(joined.written)
    table.io.delete_all(file.file_path for file in added)


def _unfilled(contents: Contents) -> list[ManifestFile]:
    return [
        each
        for each in contents.manifests
        if (each.added_files_count or 0) + (each.existing_files_count or 0) < MAX_MANIFEST_FILES
    ]


def _groups(table: State, files: Iterable[LiveFile]) -> Iterator[list[LiveFile]]:
    """In each partition, the smallest files, as long as none is a third of them all.

    So a row is written anew only when its file grows threefold.
    """
    partitions: dict[Any, list[LiveFile]] = {}
    small, budget = file_bytes(table) // 2, _MAX_BYTES_A_ROUND
    for file in files:
        data = file.data
        is_plain = all(each.file_format == FileFormat.PARQUET for each in (data, *file.deletes))
        if (
            is_plain
            and data.file_size_in_bytes < small
            and data.spec_id == table.metadata.default_spec_id
        ):
            partitions.setdefault(partition_of(data), []).append(file)
    for own in sorted(partitions.values(), key=len, reverse=True):
        by_size = sorted(own, key=lambda file: file.data.file_size_in_bytes)
        sizes = [file.data.file_size_in_bytes for file in by_size]
        worthwhile = [
            (count, total)
            for count, (size, total) in enumerate(zip(sizes, accumulate(sizes), strict=True), 1)
            if count >= _LEAST_JOINED
            and total <= budget
            and (total >= 3 * size or total < _TINY_BYTES)
        ]
        if worthwhile:
            count, total = worthwhile[-1]
            budget -= total
            chosen = set(by_size[:count])
            yield [file for file in own if file in chosen]
