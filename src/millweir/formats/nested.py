"""Arrow's structs, lists and maps, seen alike: as named parts that are taken out and put back."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Shape: TypeAlias = Literal["struct", "list", "map", "scalar"]


def shape_of(kind: pa.DataType) -> Shape:
    if pa.types.is_struct(kind):
        return "struct"
    if pa.types.is_map(kind):
        return "map"
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return "list" if isinstance(kind, lists) else "scalar"


def parts_of(kind: pa.DataType) -> dict[str, pa.Field]:
    """A struct's fields, a list's `element`, or a map's `key` and `value`."""
    match shape_of(kind):
        case "struct":
            return {field.name: field for field in kind}
        case "map":
            return {"key": kind.key_field, "value": kind.item_field}
        case "list":
            return {"element": kind.value_field}
    return {}


def with_parts(kind: pa.DataType, parts: Sequence[pa.Field]) -> pa.DataType:
    """A type of the same shape that has these parts."""
    match shape_of(kind):
        case "struct":
            return pa.struct(parts)
        case "map":
            return pa.map_(*parts)
        case "list":
            return pa.list_(*parts)
    return kind


def taken_apart(array: pa.Array) -> dict[str, pa.Array]:
    """By the names of `parts_of`. Nothing that lies under a null is included."""
    match shape_of(array.type):
        case "struct":
            return dict(zip(array.type.names, array.flatten(), strict=True))
        case "map":
            keys, values = pc.list_flatten(_entries(array)).flatten()
            return {"key": keys, "value": values}
    return {"element": pc.list_flatten(array)}


def put_together(like: pa.Array, kind: pa.DataType, parts: Sequence[pa.Array]) -> pa.Array:
    """The reverse of `taken_apart(like)`, with other parts."""
    mask = like.is_null() if like.null_count else None
    shape = shape_of(kind)
    if shape == "struct":
        valid = like.is_valid().buffers()[1] if like.null_count else None
        return pa.StructArray.from_buffers(kind, len(like), [valid], children=list(parts))
    ends = pc.cumulative_sum(lengths_of(like).fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    if shape == "map":
        return pa.MapArray.from_arrays(offsets, *parts, type=kind, mask=mask)
    plain = pa.list_(kind.value_field)
    return pa.ListArray.from_arrays(offsets, *parts, type=plain, mask=mask).cast(kind)


def lengths_of(array: pa.Array) -> pa.Array:
    """Of each list or map."""
    return pc.list_value_length(_entries(array) if pa.types.is_map(array.type) else array)


def _entries(array: pa.MapArray) -> pa.ListArray:
    # Arrow's cast would do, but it corrupts an inner map whose values have the null type.
    kind, buffers = pa.list_(array.type.field(0)), array.buffers()[:2]
    return pa.Array.from_buffers(kind, len(array), buffers, -1, array.offset, [array.values])
