"""The columns of a topic that has schemas: those of every version since the oldest one seen."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from millweir.formats.json.format import JSON
from millweir.formats.registry.catalog import Catalog, Version
from millweir.formats.registry.framing import prefix_size
from millweir.formats.registry.groups import without_prefix
from millweir.formats.registry.nanoseconds import columns_with_nanoseconds, in_nanoseconds
from millweir.formats.registry.parser import Written, by_writer
from millweir.formats.registry.versions import filled_type, merged, nullable
from millweir.schemas.schema import NotRegistered

_NO_COLUMNS = pa.struct([])


class RegistryInference:
    def __init__(self, catalog: Catalog, known: Iterable[pa.Field]) -> None:
        self._catalog = catalog
        self._seen: dict[tuple[object, str | None], Written] = {}
        self._known = pa.struct(known)
        self._nanoseconds: set[str] = set()
        self._plain = JSON.inference()

    def add(self, values: pa.BinaryArray) -> None:
        for written, group in by_writer(self._catalog, values):
            if written is None:
                self._plain.add(group.values)
            elif isinstance(written, Written):
                self._seen[written.id, written.writer.message] = written
                self._look_into(written, group.values)

    def _look_into(self, written: Written, values: pa.BinaryArray) -> None:
        """For what the schema leaves open."""
        skip, language = prefix_size(written.id), written.writer.linked.schema.type
        if written.writer.may_have_other_members:
            self._plain.add(without_prefix(values, skip))
        elif language == "PROTOBUF":
            self._nanoseconds |= columns_with_nanoseconds(written.writer.codec, values, skip)

    @property
    def fields(self) -> list[pa.Field]:
        """The newest version's come first. Plain JSON adds only those that no schema has."""
        table = _NO_COLUMNS
        for history in self._histories() or self._latest():
            kind = _NO_COLUMNS
            for version in history:
                kind = merged(kind, pa.struct(version.codec.fields), related=True)
            table = merged(table, kind, related=False)
        table = pa.struct(
            f.with_type(in_nanoseconds(f.type)) if f.name in self._nanoseconds else f for f in table
        )
        plain = pa.struct(self._plain.fields)
        table = filled_type(nullable(table), plain, merged(table, plain, related=False))
        return list(merged(self._known, table, related=False))

    def _histories(self) -> list[list[Version]]:
        """For each subject and message, the versions that may have records, newest first."""
        families: dict[tuple[object, ...], list[Written]] = {}
        for each in self._seen.values():
            kind = each.writer.linked.schema.type, each.writer.message
            families.setdefault((self._catalog.subject_of(each.id), *kind), []).append(each)
        histories = []
        for family in families.values():
            versions = self._catalog.versions_beside(*family[0])
            seen = [each.writer for each in family]
            oldest = max((at for at, each in enumerate(versions) if each in seen), default=0)
            unlisted = [each for each in reversed(seen) if each not in versions]
            histories.append(versions[: oldest + 1] + unlisted)
        return histories

    def _latest(self) -> list[list[Version]]:
        """Before any record names a schema."""
        found = []
        for subject in self._catalog.own_subjects:
            with suppress(NotRegistered):
                found.append(
                    [self._catalog.version(self._catalog.registry.version(subject).linked)]
                )
        return found
