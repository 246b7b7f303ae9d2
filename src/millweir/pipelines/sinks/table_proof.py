"""Shows that a stream's batch belongs in a table: after its own last one, and not a second time.

The table keeps a `_Stored` with each writer's last batch. A new checkpoint is a new writer, and may
be a second stream or the same one again. Their names tell if both have one. Otherwise it counts as
the same if it reads the same topic, and its first rows are in the table already.
"""

from dataclasses import replace
from typing import Any

import msgspec
import pyarrow as pa

from millweir.client.ranges import offsets
from millweir.failure import MillweirError
from millweir.pipelines.sinks.position import Position
from millweir.tables.sink import Batch, Mark, Table
from millweir.tables.spec import TableSpec

_VERSION = 1


class _Stored(msgspec.Struct):
    version: int
    query: str
    name: str
    end: dict[str, Any]
    has_rows: bool
    """Whether the writer has brought any so far."""


def proven(
    batch: Batch,
    position: Position,
    table: Table[Any],
    spec: TableSpec,
    first_rows: pa.Table,
    place: str,
) -> Batch:
    """The batch with its position, which the commit compares with the table's and then stores."""
    assert batch.number is not None
    marks = table.marks(batch.writer) if not spec.overwrite else {}
    mark = marks.pop(batch.writer, None)
    own = _stored(mark)
    if mark and own and batch.number <= mark.number:
        if own.query != position.query:
            raise MillweirError(
                f"the table {place} has this txnAppId's batches up to {mark.number} from another"
                " checkpoint, so this one's would be skipped; go on from that checkpoint, or start"
                " over with a new table"
            )
        end = offsets.decode(own.end)
        if end == position.end or not (end and position.end):
            return replace(batch, position=mark.position)
    has_rows = own.has_rows if own else batch.number > 0
    if not has_rows:
        for other in marks.values():
            if _repeats(position, _stored(other), table, spec, first_rows):
                raise MillweirError(
                    f"the table {place} has rows of this stream from another checkpoint, so rows"
                    f" would be doubled, missed or left over; {position.way_on} table"
                )
    has_rows = has_rows or len(first_rows) > 0
    now = _Stored(_VERSION, position.query, position.name, offsets.encode(position.end), has_rows)
    return replace(batch, position=msgspec.json.encode(now).decode())


def _stored(mark: Mark | None) -> _Stored | None:
    """None for another kind of writer's."""
    found = msgspec.json.decode(mark.position or "{}") if mark else {}
    if "query" not in found:
        return None
    if found["version"] > _VERSION:
        raise MillweirError(f"a stream's position has version {found['version']}; upgrade millweir")
    return msgspec.convert(found, _Stored)


def _repeats(
    ours: Position, theirs: _Stored | None, table: Table[Any], spec: TableSpec, rows: pa.Table
) -> bool:
    if theirs is None:  # release 0.1 stored no position, and named a query by its exact text
        return ours.is_sql and not spec.key and _has_any(table, spec, rows)
    end = offsets.decode(theirs.end)
    shared = end.keys() & ours.end.keys()
    if not shared or not theirs.has_rows or theirs.query == ours.query:
        return False
    leads = [ours.start.get(each, 0) - end[each] for each in shared]
    # Rows with a key may be written again. But `millweir sql` would not know which to remove.
    if not ours.is_sql and (max(leads) <= 0 if spec.key else not any(leads)):
        return False
    if ours.name and ours.name == theirs.name:
        return True
    return (ours.is_sql or not ours.name) and _has_any(table, spec, rows)


def _has_any(table: Table[Any], spec: TableSpec, rows: pa.Table) -> bool:
    """By their key, or else by the columns that a second run would give the same values."""
    plain = [each.name for each in spec.columns if not pa.types.is_nested(each.type)]
    timeless = [name for name in plain if not pa.types.is_temporal(spec.columns.field(name).type)]
    filled = [name for name in timeless or plain if len(rows) and not rows[name].null_count]
    names = list(spec.key) or filled or timeless
    return bool(len(rows) and names) and len(table.look_up(rows.select(names).drop_null(), [])) > 0
