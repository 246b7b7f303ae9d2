"""What one schema of a topic's changes can do. Each kind of schema has its class beside this."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.shape import Shape, inferred
from millweir.formats.json.format import JSON
from millweir.formats.json.rules import Rule, with_rule
from millweir.schemas.captured import UNAVAILABLE

Image: TypeAlias = Literal["before", "after", "key"]


class Images(NamedTuple):
    rows: pa.StructArray
    """In a shape's columns. Null where there was none, or it did not fit."""
    problems: dict[int, str]
    withheld: dict[str, pa.BooleanArray]
    """By column, where the source left out a large value that has not changed."""


class Version(Protocol):
    def shape_after(self, known: Shape, rows: pa.BinaryArray) -> Shape: ...

    def parse(self, texts: pa.BinaryArray, image: Image, shape: Shape) -> Images:
        """What the shape has no column for is left out."""


class Schemaless:
    """JSON that nothing describes: release 0.1's records, or Debezium's with schemas off."""

    def shape_after(self, known: Shape, rows: pa.BinaryArray) -> Shape:
        return Shape(inferred(known.columns, JSON, rows), known.key, known.table)

    def parse(self, texts: pa.BinaryArray, image: Image, shape: Shape) -> Images:
        withheld = {}
        if pc.match_substring(texts, UNAVAILABLE).true_count:
            spelled = [pa.field(name, pa.string()) for name in shape.columns.names]
            columns = JSON.parser(spelled, strict=False).parse(texts).rows.flatten()
            for name, column in zip(shape.columns.names, columns, strict=True):
                withheld[name] = pc.is_in(column, pa.array([UNAVAILABLE, f'["{UNAVAILABLE}"]']))
            placeholder = rf'":\s*("{UNAVAILABLE}"|\["{UNAVAILABLE}"\])'
            texts = pc.replace_substring_regex(texts, placeholder, '":null')
        fields = (with_rule(field, Rule.CLOSED) for field in shape.columns)
        rows, problems = JSON.parser(fields, strict=False).parse(texts)
        return Images(rows, problems, withheld)


def without(rows: pa.StructArray, problems: dict[int, str]) -> pa.StructArray:
    """Null where there is a problem."""
    return rows.take(pc.if_else(mask_of(problems, len(rows)), None, pa.arange(0, len(rows))))


def mask_of(problems: dict[int, str], length: int) -> pa.BooleanArray:
    return pc.is_in(pa.arange(0, length), pa.array(problems, pa.int64()))
