"""Parses JSON texts into Arrow columns, a column at a time, and names each one that does not fit.

A field that has no column is checked to be JSON, and is otherwise not looked at.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.json.rules import INHERITED, Rule, default_of, rules_of
from millweir.formats.json.scalars import Column, scalar_column
from millweir.formats.json.tape import (
    ABSENT,
    ARRAYS,
    OBJECTS,
    Status,
    Tape,
    Tokens,
    having,
    misfits,
    tapes,
    validity,
    values_of,
)
from millweir.formats.value_format import BadValue, Parsed

_Path = tuple[str, ...]

_PROBLEMS = {
    Status.MISFIT: "is {value}, which does not fit the type {kind}",
    Status.HALF_A_CHARACTER: "is {value}, which has half of a surrogate pair, and so is not text",
    Status.TOO_FINE: "is {value}, which has more digits than the type {kind} holds",
    Status.UNCLEAR_UNIT: "is {value}, which as milliseconds is near 1970, and may be seconds "
    "(read it as a number, and convert that)",
    Status.UNKNOWN_FIELD: "is not in the schema",
    Status.REPEATED_FIELD: "is there twice, with different values",
}


class JsonParser:
    def __init__(self, fields: Iterable[pa.Field], *, strict: bool, whole: bool = False) -> None:
        """With `strict`, an object with a field that is not among `fields` does not fit.

        With `whole`, there is one field, which holds the value itself, be it an object or not.
        """
        self._type = pa.struct(fields)
        self._rules = Rule.CLOSED if strict else Rule(0)
        self._whole = whole
        self.parse(pa.array([], pa.binary()))  # refuses a type that can't be read

    def parse(self, values: pa.BinaryArray) -> Parsed:
        pieces: list[pa.StructArray] = []
        problems: dict[int, str] = {}
        start = 0
        for tape in tapes(values):
            rows, found = self._parse(tape)
            pieces.append(rows)
            problems |= {start + row: str(error) for row, error in sorted(found.items())}
            start += len(rows)
        return Parsed(pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces), problems)

    def _parse(self, tape: Tape) -> tuple[pa.StructArray, dict[int, BadValue]]:
        reader = _Reader(tape)
        reader.problems |= {row: BadValue(why) for row, why in tape.syntax_errors().items()}
        present = pc.not_equal(tape.roots, ABSENT)
        if self._whole:
            columns = [
                reader.member(tape.roots, tape.roots, f, self._rules, ()) for f in self._type
            ]
        else:
            others = pc.and_not(present, having(tape.kinds(tape.roots), OBJECTS[0]))
            for token in tape.roots.filter(others).to_pylist():
                reader.blame(token, (), f"is {tape.shown(token)}, not a JSON object")
            rows = reader.column(tape.roots, pa.field("", self._type), self._rules, ())
            columns = [rows.field(at) for at in range(self._type.num_fields)]
        if reader.problems:
            status = bytearray(len(present))
            for row in reader.problems:
                status[row] = Status.MISFIT
            present = pc.and_(present, having(status, Status.FITS))
        valid = present.buffers()[1] if present.false_count else None
        rows = pa.Array.from_buffers(self._type, len(present), [valid], children=columns)
        return rows, reader.problems


class _Reader:
    """Of one tape. What lies in a row that has a problem means nothing."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.problems: dict[int, BadValue] = {}

    def blame(self, token: int, path: _Path, problem: str) -> None:
        error = BadValue(problem)
        error.path += path
        self.problems.setdefault(self._tape.row_of(token), error)

    def column(self, tokens: Tokens, field: pa.Field, outer: Rule, path: _Path) -> pa.Array:
        kind, rules = field.type, outer & INHERITED | rules_of(field)
        if pa.types.is_struct(kind):
            array, status = self._structs(tokens, kind, rules, path)
        elif pa.types.is_map(kind):
            array, status = self._maps(tokens, kind, rules, path)
        elif pa.types.is_list(kind):
            array, status = self._lists(tokens, kind, rules, path)
        else:
            array, status = scalar_column(self._tape, tokens, kind, rules)
        for row in misfits(status):
            token = tokens[row].as_py()
            problem = _PROBLEMS[Status(status[row])]
            self.blame(
                token, path, problem.format(value=self._tape.shown(token), kind=type_name(kind))
            )
        return array

    def member(
        self, tokens: Tokens, parents: Tokens, field: pa.Field, rules: Rule, path: _Path
    ) -> pa.Array:
        """A column that may have a default, or have to have a value wherever it has a parent."""
        array = self.column(tokens, field, rules, path)
        if array.null_count and (default := _default(field)) is not None:
            rows = pc.if_else(pc.equal(tokens, ABSENT), len(array), pa.arange(0, len(array)))
            array = pa.concat_arrays([array, default]).take(rows)
        if array.null_count and not field.nullable:
            lacking = pc.and_(array.is_null(), pc.not_equal(parents, ABSENT))
            for token in parents.filter(lacking).to_pylist():
                self.blame(token, path, "has no value, though the schema requires one")
        return array

    def _structs(self, tokens: Tokens, kind: pa.StructType, rules: Rule, path: _Path) -> Column:
        names = list(dict.fromkeys(f.name for f in kind if Rule.UNREAD not in rules_of(f)))
        strict = Rule.CLOSED in rules and Rule.OPEN not in rules
        columns, status, blamed = self._tape.members(tokens, names, strict=strict)
        for row in misfits(status):
            if blamed[row]:
                name = self._tape.shown(blamed[row])[1:].removesuffix('"')
                self.blame(blamed[row], (*path, name), _PROBLEMS[Status(status[row])])
                status[row] = Status.FITS
        valid = validity(status)
        parents = pc.if_else(having(status, Status.FITS), tokens, ABSENT) if valid else tokens
        children = [
            self.member(columns[field.name], parents, field, rules, (*path, field.name))
            if field.name in columns
            else pa.nulls(len(tokens), field.type)
            for field in kind
        ]
        return Column(pa.Array.from_buffers(kind, len(tokens), [valid], children=children), status)

    def _lists(self, tokens: Tokens, kind: pa.ListType, rules: Rule, path: _Path) -> Column:
        offsets, items, status = self._tape.children(tokens, ARRAYS)
        return _nested(
            kind, offsets, self.member(items, items, kind.value_field, rules, path), status
        )

    def _maps(self, tokens: Tokens, kind: pa.MapType, rules: Rule, path: _Path) -> Column:
        offsets, names, status = self._tape.children(tokens, OBJECTS)
        keys = self.column(names, kind.key_field, rules, path)
        items = self.member(values_of(names), names, kind.item_field, rules, path)
        maps = pc.list_parent_indices(pa.LargeListArray.from_arrays(offsets, names))
        numbers = keys.dictionary_encode(null_encoding="encode").indices.cast(pa.int64())
        places = pc.add(pc.multiply(maps, len(keys)), numbers)
        if len(pc.unique(places)) < len(places):
            repeats = pc.not_equal(
                pc.rank(places, tiebreaker="first"), pc.rank(places, tiebreaker="min")
            )
            for token in names.filter(repeats).to_pylist():
                self.blame(token, path, f"has the key {self._tape.shown(token)} twice")
        if keys.null_count:  # which Arrow refuses even in a null row
            kept = pc.cumulative_sum(keys.is_valid().cast(pa.int64()))
            offsets = pa.concat_arrays([pa.array([0]), kept]).take(offsets)
            keys, items = keys.drop_null(), items.filter(keys.is_valid())
        entries = pa.StructArray.from_arrays(
            [keys, items], fields=[kind.key_field, kind.item_field]
        )
        return _nested(kind, offsets, entries, status)


def _nested(kind: pa.DataType, offsets: pa.Array, child: pa.Array, status: bytearray) -> Column:
    buffers = [validity(status), offsets.cast(pa.int32()).buffers()[1]]
    return Column(pa.Array.from_buffers(kind, len(status), buffers, children=[child]), status)


def _default(field: pa.Field) -> pa.Array | None:
    """None too if it does not fit the field, which JSON Schema allows."""
    if (text := default_of(field)) is None:
        return None
    tape = Tape(pa.array([text], pa.binary()))
    reader = _Reader(tape)
    default = reader.column(tape.roots, field, Rule(0), ())
    return None if reader.problems else default


def type_name(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind):
        return f"timestamp[{kind.unit}] {'with' if kind.tz else 'without'} a zone"
    return (
        str(kind)
        .removeprefix("extension<arrow.")
        .partition("<")[0]
        .rstrip(">")
        .removesuffix("[day]")
    )
