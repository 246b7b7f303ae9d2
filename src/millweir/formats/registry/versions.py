"""The columns of several versions of a schema: which are one and the same, and their union.

A codec marks a field that can be renamed in its metadata: Avro's `aliases`, Protobuf's `number`.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from millweir.formats.exact import wider
from millweir.formats.nested import parts_of, put_together, shape_of, taken_apart, with_parts


def merged(newer: pa.DataType, older: pa.DataType, *, related: bool) -> pa.DataType:
    """The type for the values of both. Only `related` types, of one subject, know renames."""
    if shape_of(newer) != shape_of(older):
        return older if pa.types.is_null(newer) else newer
    if shape_of(newer) == "scalar":
        return wider(newer, older) or pa.string()
    parts, old_parts = parts_of(newer), parts_of(older)
    for name, old in old_parts.items():
        if related and name not in parts:
            new_names = (n for n in parts if n not in old_parts and _is_renamed(parts[n], old))
            name = next(new_names, name)
        new = parts.get(name, old)
        parts[name] = new.with_type(merged(new.type, old.type, related=related))
    return with_parts(newer, list(parts.values()))


def nullable(kind: pa.DataType) -> pa.DataType:
    """Any column of a table may be missing from a later version. A map's keys never are null."""
    is_map = pa.types.is_map(kind)
    parts = [
        field.with_type(nullable(field.type)).with_nullable(not (is_map and name == "key"))
        for name, field in parts_of(kind).items()
    ]
    return with_parts(kind, parts)


def renamed(
    own: pa.DataType, wanted: pa.DataType, versions: Sequence[pa.DataType], *, again: bool = False
) -> pa.DataType:
    """`own`, with the name that is `wanted` for each field that has it in another version.

    A field whose own name is wanted too keeps that, unless it is read `again`.
    """
    if shape_of(own) != shape_of(wanted):
        return own
    parts, wanted_parts, others = parts_of(own), parts_of(wanted), list(map(parts_of, versions))
    free = [name for name in wanted_parts if name not in parts]
    result = []
    for name, field in parts.items():
        if again or name not in wanted_parts:
            for other in free:
                if other in _aliases(field) or any(
                    other in version and _is_renamed(version[other], field) for version in others
                ):
                    free.remove(other)
                    name, field = other, field.with_name(other)
                    break
        if name in wanted_parts:
            inner = [version[name].type for version in others if name in version]
            field = field.with_type(
                renamed(field.type, wanted_parts[name].type, inner, again=again)
            )
        result.append(field)
    return with_parts(own, result)


def lacking(kind: pa.DataType, other: pa.DataType, *, shapes: bool = False) -> Iterator[str]:
    """The paths of the fields that `other` does not have, or with `shapes` has in another."""
    is_struct, others = pa.types.is_struct(kind), parts_of(other)
    for name, field in parts_of(kind).items():
        here = name if is_struct else ""
        if name not in others:
            yield here
        elif shape_of(field.type) == shape_of(others[name].type):
            for path in lacking(field.type, others[name].type, shapes=shapes):
                yield ".".join(filter(None, (here, path)))
        elif shapes:
            yield here


def filled(own: pa.Array, other: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Two readings of the same values as one: `other` gives what is wanted and `own` lacks."""
    if shape_of(other.type) != shape_of(wanted) or shape_of(own.type) == "scalar" == shape_of(
        wanted
    ):
        return own
    if shape_of(own.type) != shape_of(wanted):
        return other
    parts, other_parts, fields = taken_apart(own), taken_apart(other), parts_of(own.type)
    other_fields = parts_of(other.type)
    for name, field in parts_of(wanted).items():
        if name in other_parts:
            found = other_parts[name]
            parts[name] = filled(parts[name], found, field.type) if name in parts else found
            fields[name] = (fields.get(name) or other_fields[name]).with_type(parts[name].type)
    return put_together(own, with_parts(own.type, list(fields.values())), list(parts.values()))


def filled_type(own: pa.DataType, other: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    return filled(pa.nulls(0, own), pa.nulls(0, other), wanted).type


def _is_renamed(new: pa.Field, old: pa.Field) -> bool:
    number = (new.metadata or {}).get(b"number")
    return old.name in _aliases(new) or (
        number is not None and number == (old.metadata or {}).get(b"number")
    )


def _aliases(field: pa.Field) -> list[str]:
    names: str = (field.metadata or {}).get(b"aliases", b"").decode()
    return names.split(",") if names else []
