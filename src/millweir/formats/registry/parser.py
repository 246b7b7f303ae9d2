"""Reads a column in which each value names its own schema, or is plain JSON, as one table."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.json.format import JSON
from millweir.formats.registry.catalog import Catalog, Version
from millweir.formats.registry.framing import SchemaId, message_indexes, schema_id
from millweir.formats.registry.groups import Group, by_prefix
from millweir.formats.registry.resolution import Resolution, without
from millweir.formats.value_format import BadValue, Parsed, Parser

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
        self._resolutions: dict[tuple[SchemaId, str | None], Resolution] = {}
        self._warned: set[object] = set()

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
        if key not in self._resolutions:
            self._resolutions[key] = Resolution(self._catalog, *written, self._type)
        resolution = self._resolutions[key]
        if self._strict and resolution.unread:
            return self._misfits(values, f"the field {resolution.unread[0]} is not in the schema")
        rows, problems = resolution.parse(values)
        if self._strict and (more := resolution.unread_members(values)):
            return Parsed(without(rows, more), more | problems)
        if self._warns and key not in self._warned:
            if resolution.unread:
                self._warn(key, f"the schema {written.id} has {', '.join(resolution.unread)}")
            else:
                self._warn_of_any(key, resolution.unread_members(values), problems)
        return Parsed(rows, problems)

    def _parse_plain(self, values: pa.BinaryArray) -> Parsed:
        try:
            checked, lenient = self._json
        except MillweirError as error:
            return self._misfits(values, f"the value names no schema, and {error}")
        if not self._warns or None in self._warned:
            return (checked if self._strict else lenient).parse(values)
        parsed = checked.parse(values)
        if found := parsed.problems:
            parsed = lenient.parse(values)
            self._warn_of_any(None, found, parsed.problems)
        return parsed

    def _warn_of_any(self, key: object, found: dict[int, str], misfits: dict[int, str]) -> None:
        if passed := found.keys() - misfits.keys():
            self._warn(key, found[min(passed)])

    def _warn(self, key: object, what: str) -> None:
        self._warned.add(key)
        _log.warning(
            "millweir: a field has no column, and is left out until the job is started again: %s",
            what,
        )

    @cached_property
    def _json(self) -> tuple[Parser, Parser]:
        return JSON.parser(self._type, strict=True), JSON.parser(self._type, strict=False)

    def _misfits(self, values: pa.BinaryArray, why: str) -> Parsed:
        return Parsed(pa.nulls(len(values), self._type), dict.fromkeys(range(len(values)), why))
