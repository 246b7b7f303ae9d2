"""Joins a Delta table's small files, in a commit that changes no row."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from millweir.tables.delta import files
from millweir.tables.delta.commit import commit
from millweir.tables.delta.files import Part
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import Entry, Json, Snapshot, identity
from millweir.tables.sink import Batch
from millweir.tables.upkeep import DAY_MS, groups_to_join, now_ms

_SMALL_FILE_BYTES = 32 * 2**20


def join_small_files(snapshot: Snapshot, batch: Batch) -> Snapshot:
    bucket, layout, joined = snapshot.bucket, Layout(snapshot.metadata), []
    for group in _groups(snapshot.files):
        rows = (files.read(bucket, Part(file, layout), layout.columns) for file in group)
        joined.append((group, files.write(bucket, layout, chain.from_iterable(rows), batch)))

    def plan(at: Snapshot) -> Entry | None:
        """Files that another writer has replaced meanwhile stay as that writer left them."""
        live, actions = set(map(identity, at.files)), []
        for old, new in joined if at.protocol == snapshot.protocol else ():
            if live.issuperset(map(identity, old)):
                actions += [{"remove": files.removal(file, changes_data=False)} for file in old]
                actions += [{"add": file | {"dataChange": False}} for file in new]
        return actions or None

    return commit(snapshot, "OPTIMIZE", {}, plan)


def _groups(live: list[Json]) -> Iterator[list[Json]]:
    """Only millweir's own files are joined: another writer may have sorted or sized its own."""
    partitions = defaultdict(list)
    for file in sorted(live, key=lambda file: file["modificationTime"]):
        is_ours = files.written_by(file["path"]) and not file.get("deletionVector")
        if is_ours and file["size"] < _SMALL_FILE_BYTES:
            partitions[frozenset(file["partitionValues"].items())].append(file)
    return groups_to_join(
        partitions.values(),
        lambda file: file["size"],
        is_quiet=lambda small: now_ms() - small[-1]["modificationTime"] > DAY_MS,
    )
