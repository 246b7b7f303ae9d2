"""The columns that are compared, and each side's batches as rows in their one spelling."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from millweir.connectors.verify.batches import Again, Batch
from millweir.connectors.verify.kinds import TEXT, Kind
from millweir.connectors.verify.spelling import NotText, speller
from millweir.connectors.verify.tally import Row


class MoreColumns(Again):
    """The records have shown that these columns hold any JSON."""

    def __init__(self, names: set[str]) -> None:
        super().__init__("the records' fields keep changing")
        self.names = names


class Columns:
    def __init__(
        self,
        source: Mapping[str, Kind],
        sink: Mapping[str, Kind],
        mixed: set[str],
        as_stored: Callable[[Sequence[Any], str], list[Any]],
    ) -> None:
        """A column that the sink lacks counts as null there. One that only it has is its own."""
        ours = dict(source) | {name: TEXT for name in sorted(mixed) if name not in source}
        self.names = list(ours)
        self._spellers = {
            name: speller(kind, sink.get(name, TEXT), is_mixed=name in mixed)
            for name, kind in ours.items()
        }
        self._as_stored = as_stored
        self._casts = {
            name: theirs.sql
            for name, kind in ours.items()
            if (theirs := sink.get(name, TEXT)).family == "other"
            and kind.family in ("text", "other")
            and kind.sql != theirs.sql
        }

    def of_source(self, batch: Batch) -> list[Row]:
        cast = {n: self._as_stored(batch[n], sql) for n, sql in self._casts.items() if n in batch}
        return self.of_sink(batch | cast)

    def of_sink(self, batch: Batch) -> list[Row]:
        count = len(next(iter(batch.values()), ()))
        columns, mixed = [], set()
        for name, spell in self._spellers.items():
            try:
                columns.append(list(map(spell, batch[name])) if name in batch else [None] * count)
            except NotText:
                mixed.add(name)
        if mixed:
            raise MoreColumns(mixed)
        return list(zip(*columns, strict=True))
