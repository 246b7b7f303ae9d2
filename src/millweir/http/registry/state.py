"""What the records of `_schemas` add up to.

A `State` that a request has been given never changes, so requests need no lock. New records are
applied to a copy, which replaces a subject's versions and an index's entries instead of editing
them.
"""

from __future__ import annotations

import copy
import logging
import re
from collections.abc import Iterable
from typing import Any, TypeAlias
from uuid import UUID

import msgspec
from msgspec.structs import replace

from millweir.http.registry import stored
from millweir.http.registry.errors import Code, Refusal, no_subject, no_version
from millweir.http.registry.stored import Config, Mode, Version
from millweir.records.build import Record
from millweir.schemas.schema import Reference

_log = logging.getLogger(__name__)

Place: TypeAlias = tuple[str, int]
"""A subject and a version."""

LATEST = -1
DEFAULT_CONTEXT = "."
_IN_CONTEXT = re.compile(r":(\.[^:]*):")
_decode = msgspec.json.decode


def context_of(subject: str) -> str:
    """A subject named `:.NAME:SUBJECT` is in a context, which has ids of its own."""
    match = _IN_CONTEXT.match(subject)
    return match[1] if match else DEFAULT_CONTEXT


def in_context(context: str, subject: str) -> str:
    """The full name of a subject that is spoken of in a context."""
    if not _IN_CONTEXT.match(subject):
        subject = f":{context}:{subject}"
    return subject.removeprefix(f":{DEFAULT_CONTEXT}:")


def place_of(reference: Reference, referrer: str) -> Place:
    return in_context(context_of(referrer), reference.subject), reference.version


class State:
    def __init__(self) -> None:
        self.subjects: dict[str, dict[int, Version]] = {}
        self.configs: dict[str | None, Config] = {}
        self.modes: dict[str | None, Mode] = {}
        self.last_ids: dict[str, int] = {}
        """By context, the highest id that was ever given out."""
        self.count = self.size = 0
        """How many versions there are, and how long their schemas are together."""
        self.other_spellings: dict[bytes, frozenset[bytes]] = {}
        """By our spelling of a key, those under which other registries have left records."""
        self._by_id: dict[tuple[str, int], tuple[Place, ...]] = {}
        self._by_guid: dict[UUID, tuple[Place, ...]] = {}
        self._referrers: dict[Place, tuple[Place, ...]] = {}

    def copy(self) -> State:
        other = State()
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def versions(self, subject: str, *, deleted: bool = False) -> list[Version]:
        """In rising order. With `deleted`, here and below, the soft-deleted ones count too."""
        found = sorted(self.subjects.get(subject, {}).items())
        return [version for _, version in found if deleted or not version.deleted]

    def existing_versions(self, subject: str, *, deleted: bool = False) -> list[Version]:
        if not (found := self.versions(subject, deleted=deleted)):
            raise no_subject(subject)
        return found

    def version(self, subject: str, number: int, *, deleted: bool = False) -> Version:
        for version in reversed(self.existing_versions(subject, deleted=deleted)):
            if number in (version.version, LATEST):
                return version
        raise no_version(number)

    def at(self, place: Place) -> Version | None:
        return self.subjects.get(place[0], {}).get(place[1])

    def with_id(self, context: str, id: int) -> list[Version]:
        return self._all_at(self._by_id.get((context, id), ()))

    def with_guid(self, guid: UUID) -> list[Version]:
        return self._all_at(self._by_guid.get(guid, ()))

    def referrers(self, version: Version) -> list[Version]:
        return self._all_at(self._referrers.get((version.subject, version.version), ()))

    def config_for(self, subject: str | None) -> Config:
        """Each setting from the subject, else its context, else the registry, else the default."""
        found = [self.configs[scope] for scope in _scopes(subject) if scope in self.configs]
        levels = (each.compatibility_level for each in found if each.compatibility_level)
        normalize = (each.normalize for each in found if each.normalize is not None)
        return Config(None, next(levels, "BACKWARD"), next(normalize, None))

    def mode_for(self, subject: str | None) -> str:
        found = [self.modes[scope].mode for scope in _scopes(subject) if scope in self.modes]
        if "READONLY_OVERRIDE" in found:
            return "READONLY_OVERRIDE"
        return next(filter(None, found), "READWRITE")

    def apply(self, record: Record) -> None:
        try:
            if record.key == stored.LAST_IDS_KEY and record.value:
                last = _decode(record.value, type=stored.LastIds)
                _refuse_newer(record, last.millweir_format, stored.LAST_IDS_VERSION)
                for context, id in last.last_ids.items():
                    self._note_id(context, id)
            elif (key := _decode(record.key or b"", type=stored.Key)).keytype in stored.MAGIC:
                _refuse_newer(record, key.magic, stored.MAGIC[key.keytype])
                self._note_spelling(stored.spelled(key), record)
                self._apply(key, record.value)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            _log.warning("passing over offset %d of _schemas: %s", record.offset, error)
            self.pass_over(1)

    def pass_over(self, count: int) -> None:
        """Each record that can't be read may have given out an id, which must not be used again."""
        for context in {DEFAULT_CONTEXT, *self.last_ids}:
            self.last_ids[context] = self.last_ids.get(context, 0) + count

    def _apply(self, key: stored.Key, value: bytes | None) -> None:
        subject = key.subject or None
        match key.keytype, value:
            case "SCHEMA", None:
                self._remove((subject or "", key.version))
            case "SCHEMA", bytes(given):
                self._put(_decode(given, type=Version))
            case "CONFIG", None:
                self.configs.pop(subject, None)
            case "CONFIG", bytes(given):
                self.configs[subject] = replace(_decode(given, type=Config), subject=subject)
            case "MODE", None:
                self.modes.pop(subject, None)
            case "MODE", bytes(given):
                self.modes[subject] = replace(_decode(given, type=Mode), subject=subject)
            case "DELETE_SUBJECT", bytes(given):
                deleted = _decode(given, type=stored.DeletedSubject)
                for version in self.versions(deleted.subject):
                    if version.version <= deleted.version:
                        self._put(replace(version, deleted=True))
            case "CLEAR_SUBJECT", bytes():
                for name in [subject] if subject else list(self.subjects):
                    for version in self.versions(name, deleted=True):
                        if version.deleted:
                            self._remove((name, version.version))

    def _put(self, version: Version) -> None:
        place = subject, number = version.subject, version.version
        self._remove(place)
        self.subjects[subject] = {**self.subjects.get(subject, {}), number: version}
        for index, key in self._indexed(version):
            index[key] = (*index.get(key, ()), place)
        self.count += 1
        self.size += len(version.schema)
        self._note_id(context_of(subject), version.id)

    def _remove(self, place: Place) -> None:
        if (version := self.at(place)) is None:
            return
        rest = dict(self.subjects.pop(version.subject))
        del rest[version.version]
        if rest:
            self.subjects[version.subject] = rest
        for index, key in self._indexed(version):
            if others := tuple(each for each in index.pop(key) if each != place):
                index[key] = others
        self.count -= 1
        self.size -= len(version.schema)

    def _indexed(self, version: Version) -> list[tuple[dict[Any, tuple[Place, ...]], object]]:
        targets = {place_of(each, version.subject) for each in version.references or ()}
        return [
            (self._by_id, (context_of(version.subject), version.id)),
            (self._by_guid, version.guid),
            *((self._referrers, target) for target in targets),
        ]

    def _note_spelling(self, ours: bytes, record: Record) -> None:
        if record.key is not None and record.key != ours:
            others = self.other_spellings.get(ours, frozenset()) - {record.key}
            self.other_spellings[ours] = others if record.value is None else others | {record.key}

    def _note_id(self, context: str, id: int) -> None:
        self.last_ids[context] = max(self.last_ids.get(context, 0), id)

    def _all_at(self, places: Iterable[Place]) -> list[Version]:
        return [self.subjects[subject][number] for subject, number in places]


def _scopes(subject: str | None) -> list[str | None]:
    return [None] if subject is None else [subject, f":{context_of(subject)}:", None]


def _refuse_newer(record: Record, version: int, known: int) -> None:
    if version > known:
        raise Refusal(
            Code.STORE,
            f"offset {record.offset} of _schemas has format {version}, and this millweir reads up "
            f"to {known}; upgrade millweir",
        )
