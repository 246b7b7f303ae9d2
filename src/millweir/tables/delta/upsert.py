"""Upserts and deletes in a Delta table: each file that has such a row is replaced by another.

Files are not put together here, and new keys get a file of their own. Else one file would grow with
every batch that changes a recent row, and be copied each time.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.identity import identities
from millweir.tables.delta import files
from millweir.tables.delta.files import Part
from millweir.tables.delta.log import Entry, Json, Snapshot, identity
from millweir.tables.delta.protocol import is_set
from millweir.tables.delta.rewriter import Rewriter

_CHANGE_TYPE = pa.field("_change_type", pa.string())


class Upsert:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._is_touched: dict[object, bool] = {}
        self._last: tuple[set[object], Entry] | None = None

    def replaced(self, snapshot: Snapshot) -> tuple[list[Json], Entry]:
        """The files that go, and the actions for those that come."""
        rewriter = self._rewriter
        unseen = [file for file in snapshot.files if identity(file) not in self._is_touched]
        found = dict.fromkeys(map(identity, unseen), rewriter.rewrites_all)
        if not rewriter.rewrites_all:
            parts = files.parts_at(snapshot, rewriter.may_be_touched(unseen), rewriter.old)
            found |= {identity(part.file): rewriter.touches(part) for part in parts}
        self._is_touched.update(found.items())
        touched = [file for file in snapshot.files if self._is_touched[identity(file)]]
        names: set[object] = set(map(identity, touched))
        if self._last is None or self._last[0] != names:
            self._last = names, self._merged(files.parts_at(snapshot, touched, rewriter.old))
        return touched, self._last[1]

    def _merged(self, parts: list[Part]) -> Entry:
        rewriter, merge = self._rewriter, self._rewriter.new_merge()
        has_feed = is_set(rewriter.old.properties, "delta.enableChangeDataFeed")
        has_feed = has_feed and bool(parts and rewriter.spec.key) and not rewriter.rewrites_all
        before: list[pa.Table] = []
        after: list[pa.Table] = []

        def noted(pieces: Iterable[pa.Table], changed: list[pa.Table]) -> Iterator[pa.Table]:
            for rows in pieces:
                if has_feed:
                    changed.append(rows.filter(rewriter.has_changed_key(rows)))
                yield rows

        def write(pieces: Iterable[pa.Table]) -> Entry:
            return [
                {"add": file} for file in rewriter.write(noted(rewriter.checked(pieces), after))
            ]

        actions = []
        for part in parts:
            actions += write(map(merge.applied, noted(rewriter.old_rows(part), before)))
        actions += write([merge.rest()])
        if has_feed:
            old = pa.concat_tables(before)
            actions += self._feed(old, pa.concat_tables([old.slice(0, 0), *after]))
        return actions

    def _feed(self, before: pa.Table, after: pa.Table) -> Entry:
        """Without these files, the change data feed would show every row that was copied."""
        rewriter = self._rewriter

        def labelled(rows: pa.Table, other: pa.Table, if_in_both: str, if_not: str) -> pa.Table:
            keys, others = (identities(each.select(rewriter.spec.key)) for each in (rows, other))
            label = pc.if_else(pc.is_in(keys, others), if_in_both, if_not)
            return rows.append_column(_CHANGE_TYPE.name, label)

        layout = rewriter.new.with_plain_column(_CHANGE_TYPE)
        rows = [
            labelled(before, after, "update_preimage", "delete"),
            labelled(after, before, "update_postimage", "insert"),
        ]
        written = files.write(rewriter.bucket, layout, rows, rewriter.batch, files.CHANGE_DATA)
        kept = ("path", "partitionValues", "size")
        return [{"cdc": {n: file[n] for n in kept} | {"dataChange": False}} for file in written]
