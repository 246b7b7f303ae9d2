"""Looks up the names in Protobuf files, checks the files, and hands them to Google's library.

An import is one of the files that were added, or a built-in one. Nothing here opens a file.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NoReturn

from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from millweir.failure import suggestion
from millweir.schemas.protobuf.built_in import BUILT_IN, META, built_in
from millweir.schemas.protobuf.descriptors import Field, File, Message, joined, messages_in
from millweir.schemas.protobuf.options import set_option
from millweir.schemas.protobuf.parser import Source, parse_text
from millweir.schemas.protobuf.rules import broken_rules
from millweir.schemas.protobuf.tokens import MAX_NAME_LENGTH
from millweir.schemas.schema import InvalidSchema, MissingReference

_SCOPES = ("package", "message", "enum", "service")


class Linker:
    def __init__(self) -> None:
        self.pool = DescriptorPool()
        self.files: dict[str, File] = {}
        self._exported: dict[str, dict[str, dict[str, str]]] = {}
        """By file, the symbols of each file that an importer gets to see."""

    def add(self, name: str, definition: str | bytes) -> File:
        source = parse_text(definition) if isinstance(definition, str) else _read(definition)
        file = source.file
        file.name = name
        # Confluent's converters use these options without importing them.
        if META not in file.dependency and any(
            option.path[0].startswith(("(confluent.", "(.confluent.")) for option in source.options
        ):
            file.dependency.append(META)
        names = _Names(source)
        for needed in file.dependency:
            if needed in BUILT_IN and needed not in self.files:
                self.add(needed, built_in(needed))
            if needed not in self.files:
                raise MissingReference(
                    f"{names.line_of(needed)}the import {needed[:200]!r} is not built in, nor among"
                    " the schema's references; register that file, and name it as a reference",
                    needed,
                )
        seen = {key: each for name in file.dependency for key, each in self._exported[name].items()}
        names.resolve(list(seen.values()))
        for option in (each for each in source.options if not each.is_custom):
            set_option(option, self.pool, str)
        for place, rule in broken_rules(file):
            names.fail(place, f"{place} {rule}")
        try:
            self.pool.Add(file)
        except TypeError as error:
            cause = str(error).removeprefix("Couldn't build proto file into descriptor pool: ")
            named = (each for each in re.findall(r"[\w.]+", cause) if each in names.own)
            names.fail(max(named, key=len, default=""), cause)
        for option in (each for each in source.options if each.is_custom):
            set_option(option, self.pool, names.option_finder(option.scope, option.line))
        self.files[name] = file
        self._exported[name] = {name: names.own}
        for at in file.public_dependency:
            self._exported[name] |= self._exported[file.dependency[at]]
        return file


def _read(serialized: bytes) -> Source:
    try:
        file = File.FromString(serialized)
    except DecodeError:
        raise InvalidSchema("the schema is base64, but not of a file descriptor") from None
    file.ClearField("source_code_info")
    _check_texts(file)
    if file.syntax == "proto2":
        file.ClearField("syntax")
    return Source(file, [], {})


def _check_texts(descriptor: Any) -> None:
    for field, value in descriptor.ListFields():
        if field.is_extension:  # a custom option whose generated code this process has imported
            continue
        for each in value if field.is_repeated else [value]:
            if field.message_type:
                _check_texts(each)
            elif field.type == Field.TYPE_STRING and not isinstance(each, str):
                raise InvalidSchema(f"a {field.name} in the file descriptor is not UTF-8")
            elif field.name in ("name", "package") and len(str(each)) > MAX_NAME_LENGTH:
                raise InvalidSchema(f"a name is longer than {MAX_NAME_LENGTH} characters")


class _Names:
    """What one file declares and can see, by full name."""

    def __init__(self, source: Source) -> None:
        self._file, self._lines = source.file, source.lines
        self.own: dict[str, str] = {}
        package = self._file.package
        while package:
            self.own[package] = "package"
            package = package.rpartition(".")[0]
        for name, kind in self._declared():
            if name in self.own:
                self.fail(name, f"{name} is defined twice")
            self.own[name] = kind
        self._visible = self.own

    def _scopes(self) -> list[tuple[str, File | Message]]:
        file = self._file
        return [(file.package, file), *messages_in(file, file.package)]

    def _declared(self) -> Iterator[tuple[str, str]]:
        for scope, parent in self._scopes():
            members: list[tuple[Any, str]] = [(parent.extension, "extension")]
            members += [(parent.enum_type, "enum"), *((e.value, "value") for e in parent.enum_type)]
            if isinstance(parent, File):
                members += [(parent.service, "service")]
            else:
                yield scope, "message"
                members += [(parent.field, "field"), (parent.oneof_decl, "oneof")]
            yield from ((joined(scope, each.name), kind) for some, kind in members for each in some)

    def fail(self, name: str, cause: str) -> NoReturn:
        raise InvalidSchema(self.line_of(name) + cause)

    def line_of(self, name: str) -> str:
        """The start of a message. A descriptor has no lines."""
        local = name.removeprefix(f"{self._file.package}.")
        line = self._lines.get(local) or self._lines.get(name)
        line = line or self._lines.get(local.rpartition(".")[0])
        return f"line {line}: " if line else ""

    def resolve(self, imported: list[dict[str, str]]) -> None:
        """Makes each type's name a full one."""
        self._visible = dict(ChainMap(self.own, *imported))
        for scope, parent in self._scopes():
            for field in [
                *parent.extension,
                *(parent.field if isinstance(parent, Message) else ()),
            ]:
                user = joined(scope, field.name)
                if field.extendee:
                    field.extendee = self._type(field.extendee, user, "message")
                if field.type_name:
                    field.type_name = self._type(field.type_name, user, "message", "enum")
                    if self._visible[field.type_name[1:]] == "enum":
                        field.type = Field.TYPE_ENUM
                    elif field.type != Field.TYPE_GROUP:
                        field.type = Field.TYPE_MESSAGE
        for service in self._file.service:
            for method in service.method:
                user = joined(self._file.package, f"{service.name}.{method.name}")
                method.input_type = self._type(method.input_type, user, "message")
                method.output_type = self._type(method.output_type, user, "message")

    def _type(self, name: str, user: str, *kinds: str) -> str:
        if found := self._find(name, user.rpartition(".")[0], kinds):
            return f".{found}"
        known = [each.rpartition(".")[2] for each, kind in self._visible.items() if kind in kinds]
        self.fail(
            user,
            f"{user} needs the type {name[:200]}, which is not defined or imported"
            + suggestion(name, known[:1000]),
        )

    def option_finder(self, scope: str, line: int) -> Any:
        def full_name(name: str) -> str:
            if found := self._find(name, joined(self._file.package, scope), ("extension",)):
                return found
            raise InvalidSchema(f"line {line}: the option ({name}) is not defined or imported")

        return full_name

    def _find(self, name: str, scope: str, kinds: tuple[str, ...]) -> str | None:
        """From the innermost scope outwards. A dotted name's first word settles the scope."""
        first, dot, _ = name.partition(".")
        while first and scope:
            if self._visible.get(f"{scope}.{first}") in (_SCOPES if dot else kinds):
                break
            scope = scope.rpartition(".")[0]
        found = joined(scope, name) if first else name[1:]
        return found if self._visible.get(found) in kinds else None
