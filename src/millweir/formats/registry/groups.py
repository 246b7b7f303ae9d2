"""Sorts a column of keys or values by the schemas that they name, a batch at a call."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.registry.framing import GUID_SIZE, HEADERS, ID_SIZE, Part, schema_id


class Group(NamedTuple):
    values: pa.BinaryArray
    positions: pa.Array
    """Of each value, in the whole column."""

    def split(self, mask: pa.BooleanArray) -> tuple["Group", "Group"]:
        """Those that the mask has, and the rest."""
        if mask.true_count == len(mask):
            return self, Group(self.values[:0], self.positions[:0])
        chosen, rest = (
            Group(self.values.filter(each), self.positions.filter(each))
            for each in (mask, pc.invert(mask))
        )
        return chosen, rest


def with_headers(values: pa.BinaryArray, headers: pa.ListArray, part: Part) -> pa.BinaryArray:
    """Each value behind the bytes of its record's schema header, if there is one."""
    names, contents = pc.list_flatten(headers).flatten()
    is_ours = pc.equal(names, HEADERS[part])
    if not is_ours.true_count:
        return values
    owners = pc.list_parent_indices(headers).filter(is_ours)
    # Where a record has the header twice, the last one counts.
    prefixes = pc.scatter(contents.filter(is_ours), owners, max_index=len(values) - 1)
    return pc.binary_join_element_wise(prefixes.fill_null(b""), values, b"")


def without_prefix(values: pa.BinaryArray, size: int) -> pa.BinaryArray:
    return pc.binary_replace_slice(values, 0, size, b"")


def by_prefix(values: pa.BinaryArray) -> Iterator[tuple[bytes, Group]]:
    """Without the nulls. The prefix of values that begin as no framed one does is empty."""
    first = (values[0].as_py() or b"")[:ID_SIZE] if len(values) else b""
    if schema_id(first) and pc.starts_with(values, first).true_count == len(values):
        yield first, Group(values, pa.arange(0, len(values)))
        return
    prefixes = pc.binary_slice(values, 0, ID_SIZE)
    has_id = pc.starts_with(prefixes, "\0")
    if has_id.false_count:
        guids = pc.if_else(pc.starts_with(values, "\1"), pc.binary_slice(values, 0, GUID_SIZE), b"")
        prefixes = pc.if_else(has_id, prefixes, guids)
    coded = prefixes.dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    order, start = pc.sort_indices(coded.indices).cast(pa.int64()), 0
    counts = pc.value_counts(coded.indices.drop_null()).field("counts").to_pylist()
    for prefix, count in zip(distinct, counts, strict=True):  # both in order of first appearance
        positions = order.slice(start, count)
        yield prefix, Group(values.take(positions), positions)
        start += count
