"""Rows as bytes that can be compared, grouped and looked up, as only some Arrow types can."""

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.nested import put_together, shape_of, taken_apart


def identities(rows: pa.Table) -> pa.Array:
    """Bytes that are equal where the rows are, whatever their types. Null equals null."""
    if not len(rows):  # Arrow can't combine no chunks of a list of UUIDs
        return pa.array([], pa.large_binary())
    return _joined([_spelled(column.combine_chunks()) for column in rows.columns])


def _spelled(column: pa.Array) -> pa.Array:
    """With its length in front, so that it can be joined to others."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _spelled(column.storage)
    if shape_of(kind) != "scalar":
        text = _joined([_spelled(part) for part in taken_apart(column).values()])
        if shape_of(kind) != "struct":
            lists = put_together(column, pa.list_(pa.binary()), [text.cast(pa.binary())])
            text = pc.binary_join(lists, b"")
        text = pc.if_else(column.is_valid(), text, None)
    elif pa.types.is_temporal(kind):
        text = column.view(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.string())
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        text = column.cast(pa.string())
    else:
        text = column
    text = text.cast(pa.large_binary())
    length = pc.binary_length(text).cast(pa.string()).cast(pa.large_binary())
    return _joined([length, text], b":").fill_null(b"-")


def _joined(parts: list[pa.Array], between: bytes = b"") -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(between, pa.large_binary()))
