"""A parsed Avro schema. A named type is one object wherever it is used, so there can be cycles."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
NAMED = ("record", "enum", "fixed")
INTEGER_BOUNDS = {"int": 1 << 31, "long": 1 << 63}
NO_DEFAULT: Any = object()


@dataclass(eq=False, repr=False, slots=True)
class Field:
    name: str
    type: AvroType
    default: Any = NO_DEFAULT
    """As the schema's JSON spells it."""
    aliases: tuple[str, ...] = ()
    doc: str | None = None
    order: str = "ascending"
    properties: dict[str, Any] = field(default_factory=dict)
    has_default: bool = False
    """False too for a default that does not fit, which only the schema's text keeps."""


@dataclass(eq=False, repr=False, slots=True)
class AvroType:
    kind: str
    """One of `PRIMITIVES` or `NAMED`, or array, map or union."""
    name: str = ""
    """With its namespace, as are the aliases."""
    aliases: tuple[str, ...] = ()
    doc: str | None = None
    properties: dict[str, Any] = field(default_factory=dict)
    fields: tuple[Field, ...] = ()
    is_error: bool = False
    symbols: tuple[str, ...] = ()
    default_symbol: str | None = None
    children: tuple[AvroType, ...] = ()
    """A union's branches, or the one type of an array's items or a map's values."""
    size: int = 0
    logical: str | None = None
    """None too for one that is unknown or misused, which the specification says to ignore."""
    precision: int = 0
    scale: int = 0

    @property
    def label(self) -> str:
        """What tells it from the other branches of a union."""
        return self.name or self.kind

    @property
    def short_name(self) -> str:
        return self.label.rpartition(".")[2]

    @property
    def namespace(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def branches(self) -> tuple[AvroType, ...]:
        """The types that a value can have."""
        return self.children if self.kind == "union" else (self,)

    def __str__(self) -> str:
        if self.logical == "decimal":
            return f"decimal({self.precision}, {self.scale}) in {self.kind}"
        if self.kind == "union":
            return (
                f"[{', '.join(map(str, self.children[:10]))}{', ...' * (len(self.children) > 10)}]"
            )
        return self.logical or f"{self.kind} {self.name}".strip()


def place(path: tuple[str, ...]) -> str:
    """The subject of a message about the field at this path."""
    return f"the field {'.'.join(path)}" if path else "the schema"
