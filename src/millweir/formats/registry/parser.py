"""Reads a column in which each value names its own schema, or is plain JSON, as one table.

A value is decoded by the schema that wrote it, so nothing is changed on the way. A column that this
schema lacks comes from the newest version of the subject that can read the value and has the
column, which gives its default. Then all is converted to the wanted types, exactly.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.exact import convert
from millweir.formats.json.format import JSON
from millweir.formats.registry.catalog import Catalog, Version
from millweir.formats.registry.framing import SchemaId, message_indexes, prefix_size, schema_id
from millweir.formats.registry.groups import Group, by_prefix
from millweir.formats.registry.versions import filled, lacking, renamed
from millweir.formats.value_format import BadValue, Parsed, Parser
from millweir.schemas import language
from millweir.schemas.schema import InvalidSchema

_log = logging.getLogger("millweir.formats")


class Written(NamedTuple):
    id: SchemaId
    writer: Version


def by_writer(
    catalog: Catalog, values: pa.BinaryArray
) -> Iterator[tuple[Written | BadValue | None, Group]]:
    """None stands for the values that name no schema."""
    for prefix, rest in by_prefix(values):
        if (id := schema_id(prefix)) is None:
            yield None, rest
            continue
        try:
            has_indexes = catalog.schema(id).schema.type == "PROTOBUF"
        except BadValue as error:
            yield error, rest
            continue
        while len(rest.values):
            data = rest.values[0].as_py()[len(prefix) :]
            if has_indexes:
                head = prefix + message_indexes(data)
                # A head that is the whole value may be cut short, and then matches only its like.
                heads = pc.binary_slice(rest.values, 0, len(head) + (head == prefix + data))
                group, rest = rest.split(pc.equal(heads, pa.scalar(head)))
            else:
                group, rest = rest, Group(values[:0], rest.positions[:0])
            try:
                yield Written(id, catalog.writer_of(id, data)), group
            except BadValue as error:
                yield error, group


class RegistryParser:
    def __init__(
        self, catalog: Catalog, fields: Iterable[pa.Field], *, strict: bool, warns: bool
    ) -> None:
        """A field that has no column does not fit if `strict`, and else is logged if `warns`."""
        self._catalog = catalog
        self._type = pa.struct(fields)
        self._strict = strict
        self._warns = warns and not strict
        self._parsers: dict[tuple[SchemaId, str | None], _VersionParser] = {}

    def parse_natively(self, values: pa.BinaryArray) -> pa.StructArray | None:
        rows, problems = self.parse(values)
        return None if problems else rows

    def parse(self, values: pa.BinaryArray) -> Parsed:
        pieces, positions = [], []
        problems: dict[int, str] = {}
        for written, group in by_writer(self._catalog, values):
            rows, found = self._parse_group(written, group.values)
            pieces.append(rows)
            positions.append(group.positions)
            problems |= {group.positions[at].as_py(): why for at, why in found.items()}
        if not pieces:
            return Parsed(pa.nulls(len(values), self._type), {})
        if len(pieces[0]) == len(values):
            return Parsed(pieces[0], problems)
        order = pc.inverse_permutation(pa.concat_arrays(positions), max_index=len(values) - 1)
        return Parsed(pa.concat_arrays(pieces).take(order), dict(sorted(problems.items())))

    def _parse_group(self, written: Written | BadValue | None, values: pa.BinaryArray) -> Parsed:
        if written is None:
            return self._parse_plain(values)
        if isinstance(written, BadValue):
            return self._misfits(values, str(written))
        key = written.id, written.writer.message
        if key not in self._parsers:
            self._parsers[key] = _VersionParser(self._catalog, written, self._type)
            if self._warns and (unread := self._parsers[key].unread):
                _warn(f"the schema {written.id} has the field {', '.join(unread)}")
        parser = self._parsers[key]
        if self._strict and parser.unread:
            return self._misfits(values, f"the field {parser.unread[0]} is not in the schema")
        return parser.parse(values)

    def _parse_plain(self, values: pa.BinaryArray) -> Parsed:
        try:
            checked, lenient = self._json
        except MillweirError as error:
            return self._misfits(values, f"the value names no schema, and {error}")
        parsed = checked.parse(values)
        if self._warns and parsed.problems:
            before, parsed = parsed.problems, lenient.parse(values)
            if passed := before.keys() - parsed.problems.keys():
                _warn(f"in a value of plain JSON, {before[min(passed)]}")
                self._json = lenient, lenient
        return parsed

    @cached_property
    def _json(self) -> tuple[Parser, Parser]:
        strict = self._strict or self._warns
        return JSON.parser(self._type, strict=strict), JSON.parser(self._type, strict=False)

    def _misfits(self, values: pa.BinaryArray, why: str) -> Parsed:
        return Parsed(pa.nulls(len(values), self._type), dict.fromkeys(range(len(values)), why))


class _VersionParser:
    """For the values of one writer's schema."""

    def __init__(self, catalog: Catalog, written: Written, wanted: pa.StructType) -> None:
        (id, writer), self._wanted = written, wanted
        skip, own = prefix_size(id), pa.struct(writer.codec.fields)
        versions = catalog.versions_beside(id, writer) if self._lacks(own) else []
        kinds = [pa.struct(each.codec.fields) for each in versions]
        have = renamed(own, wanted, kinds)
        self.unread = list(lacking(have, wanted))
        self._readings = [(writer.codec.parser(writer.codec, skip=skip), have)]
        for reader, kind in zip(versions, kinds, strict=True):
            kind = renamed(kind, wanted, kinds)
            if self._lacks(have) - self._lacks(more := _filled_type(have, kind, wanted)):
                with suppress(InvalidSchema):
                    if _can_read(reader, writer):
                        self._readings.append((reader.codec.parser(writer.codec, skip=skip), kind))
                        have = more

    def parse(self, values: pa.BinaryArray) -> Parsed:
        rows = None
        problems: dict[int, str] = {}
        for parser, kind in self._readings:
            reading, found = parser.parse(values)
            reading = reading if reading.type == kind else reading.view(kind)
            rows = reading if rows is None else filled(rows, reading, self._wanted)
            problems = found | problems
        rows, misfits = convert(rows, self._wanted)
        if len(self._readings) > 1 and problems:
            is_bad = pc.is_in(pa.arange(0, len(rows)), pa.array(problems, pa.int64()))
            rows = pc.if_else(is_bad, pa.scalar(None, rows.type), rows)
        return Parsed(rows, {at: str(error) for at, error in misfits.items()} | problems)

    def _lacks(self, kind: pa.DataType) -> set[str]:
        return set(lacking(self._wanted, kind, shapes=True))


def _filled_type(own: pa.DataType, other: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    return filled(pa.nulls(0, own), pa.nulls(0, other), wanted).type


def _can_read(reader: Version, writer: Version) -> bool:
    return not language.parse(reader.linked).problems_reading(language.parse(writer.linked))


def _warn(what: str) -> None:
    _log.warning(
        "millweir: %s, for which this read has no column; it is left out until the job is"
        " started again",
        what,
    )
