"""Changes to a table, in their order: rows to write, and rows to delete."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Changes:
    rows: pa.StructArray
    """With a key, a delete has only that. Without one, it is the whole row that goes."""
    deletes: pa.BooleanArray
    positions: pa.Array
    """Of each one's record. An update that changes what identifies its row has two changes."""
    problems: dict[int, str]
    """By position, why a record has no change here."""
    withheld: dict[str, pa.BooleanArray] = field(default_factory=dict)
    """By column, the rows that keep the value which they had."""

    @classmethod
    def of(
        cls,
        deleted: pa.StructArray,
        written: pa.StructArray,
        key: tuple[str, ...],
        problems: dict[int, str],
        withheld: dict[str, pa.BooleanArray],
    ) -> Changes:
        """From each record's row that goes and its row that comes, either of which may be null."""
        count = len(written)
        for rows in (written, deleted):
            for name in key:
                values = rows.field(name) if name in rows.type.names else pa.nulls(count)
                for at in pc.indices_nonzero(
                    pc.and_(rows.is_valid(), values.is_null())
                ).to_pylist():
                    problems.setdefault(
                        at, f"the field {name}, which is in the table's key, has no value"
                    )
        if deleted.null_count == count and not written.null_count and not withheld:  # no copy
            return cls(written, pa.repeat(False, count), pa.arange(0, count), {}).without(problems)
        both = pa.concat_arrays([deleted, written])
        positions = pa.concat_arrays([pa.arange(0, count)] * 2)
        kept = pc.indices_nonzero(both.is_valid()).cast(pa.int64())
        if deleted.null_count < count:
            kept = kept.take(pc.sort_indices(positions.take(kept)))
        deletes, positions = pc.less(kept, count), positions.take(kept)
        masks = {
            name: pc.and_not(mask.take(positions).fill_null(False), deletes)
            for name, mask in withheld.items()
        }
        return cls(both.take(kept), deletes, positions, {}, masks).without(problems)

    def without(self, problems: dict[int, str]) -> Changes:
        """Without the changes of these records."""
        if not problems:
            return self
        kept = pc.invert(pc.is_in(self.positions, pa.array(problems, pa.int64())))
        return Changes(
            self.rows.filter(kept),
            self.deletes.filter(kept),
            self.positions.filter(kept),
            dict(sorted((problems | self.problems).items())),
            {name: mask.filter(kept) for name, mask in self.withheld.items()},
        )
