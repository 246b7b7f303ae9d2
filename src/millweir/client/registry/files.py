"""A schema's file, with the files that it needs: read, checked and registered together.

A schema may come from a stranger's pull request, so it leads to no file outside its own directory
and those that the user names.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from millweir.client.registry.client import RegistryClient
from millweir.failure import MillweirError
from millweir.schemas.language import parse
from millweir.schemas.levels import problems_at
from millweir.schemas.references import MAX_REFERENCE_DEPTH, MAX_SCHEMA_BYTES, link
from millweir.schemas.schema import (
    InvalidSchema,
    Linked,
    MissingReference,
    Reference,
    Registered,
    Schema,
    SchemaType,
)

SUFFIXES: dict[str, SchemaType] = {".avsc": "AVRO", ".proto": "PROTOBUF", ".json": "JSON"}
_JSON_REF = re.compile(r'"\$ref"\s*:\s*"([^"#\\]+)')
_UNREGISTERED = 0
"""The version, in a reference, of a file that the registry does not have yet."""


def register_file(registry: RegistryClient, subject: str, path: Path) -> Registered:
    return SchemaFiles(registry, subject, path).register()


class _AvroName(msgspec.Struct):
    name: str
    namespace: str | None = None


@dataclass
class _File:
    subject: str
    path: Path
    linked: Linked
    registered: Registered | None

    @property
    def needs_new_files(self) -> bool:
        return any(each.version == _UNREGISTERED for each in self.linked.schema.references)


@dataclass
class SchemaFiles:
    """What a schema lacks is taken from `references`, else a file, else the subject of its name."""

    registry: RegistryClient
    subject: str
    path: Path
    type: SchemaType | None = None
    directories: Sequence[Path] = ()
    references: Mapping[str, tuple[str, int | None]] = field(default_factory=dict)
    """By name, a subject and its version, or None for the latest."""

    def __post_init__(self) -> None:
        if (kind := self.type or SUFFIXES.get(self.path.suffix.lower())) is None:
            raise MillweirError(
                f"the name {self.path} does not say which language the schema is in; "
                f"end it in {', '.join(SUFFIXES)}"
            )
        self._type: SchemaType = kind
        self._roots = [each.resolve() for each in (*self.directories, self.path.parent)]
        self._files: dict[str, _File] = {}
        """By subject. Each comes after those that it needs."""
        self._subjects: dict[str, str] = {}
        """By the name of a reference to a file."""
        self._fetched: dict[tuple[str, int], Schema] = {}
        self._read(self.subject, self.path, ())

    @property
    def linked(self) -> Linked:
        return self._files[self.subject].linked

    @property
    def registered(self) -> Registered | None:
        """The version that this schema is already."""
        return self._files[self.subject].registered

    def problems(self) -> list[tuple[Path, str]]:
        """Why the registry would refuse any of the files."""
        return [
            (file.path, problem)
            for file in self._files.values()
            if file.registered is None
            for problem in self._problems(file)
        ]

    def register(self) -> Registered:
        """If one file would be refused, none is registered."""
        if len(self._files) > 1 and (problems := self.problems()):
            raise MillweirError("; ".join(f"{path}: {problem}" for path, problem in problems))
        done: dict[str, Registered] = {}
        for subject, file in self._files.items():
            references = tuple(
                Reference(each.name, each.subject, each.version or done[each.subject].version)
                for each in file.linked.schema.references
            )
            schema = Schema(self._type, file.linked.schema.text, references)
            done[subject] = file.registered or self.registry.register(subject, schema)
        return done[self.subject]

    def _problems(self, file: _File) -> list[str]:
        registry, subject = self.registry, file.subject
        if not file.needs_new_files:
            return registry.problems(subject, file.linked.schema)
        # The registry can't follow a reference to what it does not have, so this is checked here.
        numbers = reversed(registry.versions(subject))
        earlier = ((number, registry.version(subject, number).linked) for number in numbers)
        return problems_at(registry.compatibility(subject), file.linked, earlier)

    def _read(self, subject: str, path: Path, importers: tuple[Path, ...]) -> _File:
        if subject in self._files:
            return self._files[subject]
        if path.resolve() in importers or len(importers) > MAX_REFERENCE_DEPTH:
            raise InvalidSchema(
                f"{path}: its references go in a circle, or more than {MAX_REFERENCE_DEPTH} deep"
            )
        text, importers = _text_of(path), (*importers, path.resolve())
        references: dict[str, Reference] = {}
        # The parser follows no `$ref` among definitions that only other files use.
        for name in _JSON_REF.findall(text) if self._type == "JSON" else ():
            if any(each.resolve() != importers[-1] for _, each in self._candidates(name, path)):
                references[name] = self._reference(MissingReference("", name), path, importers)
        while True:
            linked = link(Schema(self._type, text, tuple(references.values())), self._schema_at)
            try:
                parse(linked, strict=False)
                break
            except InvalidSchema as error:
                if not isinstance(error, MissingReference) or error.name in references:
                    raise InvalidSchema(f"{path}: {error}") from None
                references[error.name] = self._reference(error, path, importers)
        file = self._files[subject] = _File(subject, path, linked, None)
        if not file.needs_new_files:
            file.registered = self.registry.find(subject, linked.schema)
        if file.registered is None:
            try:
                parse(linked)
            except InvalidSchema as error:
                raise InvalidSchema(f"{path}: {error}") from None
        return file

    def _reference(
        self, missing: MissingReference, path: Path, importers: tuple[Path, ...]
    ) -> Reference:
        name = missing.name
        if name in self.references:
            subject, number = self.references[name]
        elif found := next(self._candidates(name, path), None):
            if self._subjects.setdefault(name, found[0]) != found[0]:
                raise InvalidSchema(
                    f"{path}: {name!r} means both {self._subjects[name]} and {found[0]}, and a "
                    "registry knows a reference by its name alone; rename one of the files"
                )
            file = self._read(*found, importers)
            version = file.registered.version if file.registered else _UNREGISTERED
            self._fetched[file.subject, version] = file.linked.schema
            return Reference(name, file.subject, version)
        elif name.strip(".") and self.registry.versions(name):
            subject, number = name, None
        else:
            raise InvalidSchema(
                f"{path}: {missing}. No subject is called {name!r}, and no file for it is in "
                f"{', '.join(map(str, self._roots))}; see --include and --reference of "
                "`millweir schema register`"
            )
        return Reference(name, subject, self.registry.version(subject, number).version)

    def _schema_at(self, reference: Reference) -> Schema:
        place = reference.subject, reference.version
        if place not in self._fetched:
            self._fetched[place] = self.registry.referred_to(reference)
        return self._fetched[place]

    def _candidates(self, name: str, importer: Path) -> Iterator[tuple[str, Path]]:
        """Each with its subject: the type's full name, the import, or the path from a directory."""
        if self._type == "AVRO":
            paths = (path for root in self._roots for path in sorted(root.glob("*.avsc")))
        else:
            bases = [importer.parent] * (self._type == "JSON") + self._roots
            paths = (base / name for base in bases)
        for path in paths:
            with suppress(OSError, ValueError, RuntimeError):
                found = path.resolve()
                root = next((each for each in self._roots if found.is_relative_to(each)), None)
                if root is None or not found.is_file():
                    continue
                if self._type == "JSON":
                    yield found.relative_to(root).as_posix(), path
                elif self._type == "PROTOBUF" or _avro_name(found) == name:
                    yield name, path


def _avro_name(path: Path) -> str | None:
    try:
        named = msgspec.json.decode(_text_of(path), type=_AvroName)
    except (msgspec.DecodeError, RecursionError, MillweirError):
        return None
    is_full = "." in named.name or not named.namespace
    return named.name if is_full else f"{named.namespace}.{named.name}"


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
        if len(data) > MAX_SCHEMA_BYTES:
            raise InvalidSchema(f"{path}: a schema holds at most {MAX_SCHEMA_BYTES >> 20} MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise MillweirError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidSchema(f"{path}: it is not UTF-8; save it as that") from None
