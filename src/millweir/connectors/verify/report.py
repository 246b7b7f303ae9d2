"""What a comparison has found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct, field

from millweir.connectors.verify.tally import Difference, Problem


class Key(Struct):
    problem: Problem
    key: dict[str, Any]
    """The whole row, if there is no key."""
    columns: list[str]
    rows: int


class Report(Struct):
    sink: str
    source: str
    source_rows: int = 0
    sink_rows: int = 0
    ranges_that_differ: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    keys: list[Key] = field(default_factory=list)
    """The first that differ."""
    changed_meanwhile: int = 0
    """Rows that were compared with their last record, and not with the source's table."""
    ignored_rows: int = 0
    """Extra rows that may be other writers', or older than the topic's first record."""
    unreadable_records: int = 0
    dead_letters: int = 0
    records_behind: int = 0
    has_other_writers: bool = False
    doubts: list[str] = field(default_factory=list)
    """Why some or all of the rows could not be judged."""
    is_certain: bool = True
    """False if a difference may be only a change on its way."""

    @property
    def result(self) -> Literal["equal", "different", "undecided"]:
        if self.missing or self.extra or self.changed:
            return "different" if self.is_certain else "undecided"
        # Rows that equal the source's are right, however far behind its connector is.
        is_compared = not self.is_certain and not self.changed_meanwhile
        return "undecided" if self.doubts and not is_compared else "equal"

    def note(self, found: Difference, key: Sequence[str], names: Sequence[str], most: int) -> None:
        setattr(self, found.problem, getattr(self, found.problem) + found.rows)
        if len(self.keys) < most:
            values = dict(zip(key, map(_shown, found.key), strict=True))
            columns = [names[at] for at in found.columns]
            self.keys.append(Key(found.problem, values, columns, found.rows))


def _shown(value: Any) -> Any:
    return "\\x" + value.hex() if isinstance(value, bytes) else value
