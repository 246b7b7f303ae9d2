"""Reads a struct's annotations into its layout on the wire in one version."""

from __future__ import annotations

import enum
import types
import typing
from functools import cache
from typing import Annotated, Any, NamedTuple

from millweir.protocol.fields import Fixed, Frozen, NullableSince, Since, Struct, Tag, Until


class FieldKind(enum.Enum):
    FIXED = enum.auto()
    STRING = enum.auto()
    BYTES = enum.auto()
    RECORDS = enum.auto()
    ARRAY = enum.auto()
    STRUCT = enum.auto()


class FieldShape(NamedTuple):
    """How one value is laid out."""

    kind: FieldKind
    optional: bool = False
    """The attribute may hold None."""
    nullable: bool = False
    """This version can carry a null."""
    code: str = ""
    """The `struct` format of a FIXED."""
    element: Any = None
    """The `FieldShape` of an ARRAY's elements, or the class of a STRUCT."""


class Field(NamedTuple):
    name: str
    shape: FieldShape
    default: Any
    present: bool
    tag: int | None


_PLAIN = {
    bool: FieldShape(FieldKind.FIXED, code="?"),
    float: FieldShape(FieldKind.FIXED, code="d"),
    str: FieldShape(FieldKind.STRING),
    bytes: FieldShape(FieldKind.BYTES),
}


def fields_of(struct: type[Struct], version: int) -> list[Field]:
    """Every field of the struct in order, also those that the version lacks."""
    defaults = struct()
    fields = []
    for name in struct.__struct_fields__:
        hint = _hints(struct)[name]
        present, tag = True, None
        for fact in getattr(hint, "__metadata__", ()):
            if isinstance(fact, Since):
                present &= version >= fact.version
            elif isinstance(fact, Until):
                present &= version <= fact.version
            elif isinstance(fact, Tag):
                tag = fact.number
        fields.append(Field(name, _shape(hint, version), getattr(defaults, name), present, tag))
    return fields


@cache
def _hints(struct: type[Struct]) -> dict[str, Any]:
    return typing.get_type_hints(struct, include_extras=True)


def _shape(hint: Any, version: int) -> FieldShape:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        base, first, *_ = arguments
        if isinstance(first, Fixed):
            return FieldShape(FieldKind.FIXED, code=first.code)
        shape = (
            FieldShape(FieldKind.RECORDS, True, True)
            if first == "records"
            else _shape(base, version)
        )
        if any(isinstance(fact, NullableSince) and version < fact.version for fact in arguments):
            return shape._replace(nullable=False)
        return shape
    if origin in (types.UnionType, typing.Union):
        return _shape(arguments[0], version)._replace(optional=True, nullable=True)
    if origin is list:
        return FieldShape(FieldKind.ARRAY, element=_shape(arguments[0], version))
    if hint in _PLAIN:
        return _PLAIN[hint]
    if not issubclass(hint, (Struct, Frozen)):
        raise TypeError(f"{hint} has no form on the wire")
    return FieldShape(FieldKind.STRUCT, element=hint)
