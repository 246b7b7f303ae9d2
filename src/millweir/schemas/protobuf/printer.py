"""A file descriptor as `.proto` text, which is the same however the file was spelled.

Messages keep their order, since a record names its type by position. A map stands for a nested
message that takes a position too, but Confluent's Java client counts only those that it sees in
the text. So a map that comes before a nested message is written out, as Confluent's registry does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from google.protobuf.descriptor_pb2 import Edition
from google.protobuf.descriptor_pool import DescriptorPool

from millweir.schemas.protobuf.descriptors import (
    MAX_ENUM_NUMBER,
    MAX_FIELD_NUMBER,
    SCALAR_NAMES,
    Enum,
    Field,
    File,
    Message,
    entry_name,
    joined,
    json_name,
    oneof_of,
)
from millweir.schemas.protobuf.options import assignments
from millweir.schemas.protobuf.tokens import quoted


def as_text(file: File, pool: DescriptorPool, *, normalize: bool = False) -> str:
    """With `normalize`, what may come in any order is sorted."""
    return "\n".join(_Printer(file, pool, normalize).lines()) + "\n"


def _block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in body), "}"]


class _Printer:
    def __init__(self, file: File, pool: DescriptorPool, normalize: bool) -> None:
        self._file, self._pool, self._normalize = file, pool, normalize

    def _ordered(self, items: Iterable[Any], key: Any = None) -> list[Any]:
        return sorted(items, key=key) if self._normalize else list(items)

    def lines(self) -> Iterator[str]:
        file = self._file
        if file.syntax == "editions":
            yield f'edition = "{Edition.Name(file.edition).removeprefix("EDITION_")}";'
        else:
            yield f"syntax = {quoted(file.syntax or 'proto2')};"
        if file.package:
            yield f"package {file.package};"
        public = set(file.public_dependency)
        imports = {name: "public " * (at in public) for at, name in enumerate(file.dependency)}
        for section in [
            [f"import {imports[name]}{quoted(name)};" for name in self._ordered(imports)],
            self._options(file),
            *(self._message(each, file.package) for each in file.message_type),
            *map(self._enum, self._ordered(file.enum_type, lambda each: each.name)),
            list(self._extensions(file.extension)),
            *(_block(f"service {each.name}", self._service(each)) for each in file.service),
        ]:
            yield from ["", *section] if section else ()

    def _options(self, owner: Any) -> list[str]:
        return [f"option {each};" for each in assignments(owner, self._pool)]

    def _bracketed(self, owner: Any, *first: str) -> str:
        options = [*first, *assignments(owner, self._pool)]
        return f" [{', '.join(options)}]" if options else ""

    def _message(self, message: Message, scope: str) -> list[str]:
        return _block(f"message {message.name}", self._body(message, joined(scope, message.name)))

    def _body(self, message: Message, name: str) -> Iterator[str]:
        yield from self._options(message)
        yield from self._reserved(message, MAX_FIELD_NUMBER, past_end=1)
        for each in message.extension_range:
            span = _span(each.start, each.end - 1, MAX_FIELD_NUMBER)
            yield f"extensions {span}{self._bracketed(each)};"
        for enum in self._ordered(message.enum_type, lambda each: each.name):
            yield from self._enum(enum)
        inline = self._inline_types(message, name)
        waiting = {f".{name}.{each.name}": each for each in reversed(message.nested_type)}

        def nested_messages() -> Iterator[str]:
            """Up to the next one that its field declares."""
            while waiting and (key := next(reversed(waiting))) not in inline:
                yield from self._message(waiting.pop(key), name)

        yield from nested_messages()
        for members in self._runs(message):
            oneof = oneof_of(message, members[0])
            lines = []
            for field in members:
                own = inline.get(field.type_name) == field.number
                declared = waiting.pop(field.type_name) if own else None
                lines += self._field(field, declared, in_oneof=oneof is not None)
            if oneof is not None:
                options = self._options(message.oneof_decl[members[0].oneof_index])
                lines = _block(f"oneof {oneof}", [*options, *lines])
            yield from lines
            yield from nested_messages()
        yield from self._extensions(message.extension)

    def _runs(self, message: Message) -> list[list[Field]]:
        """Each oneof's fields together, and each other field alone."""
        runs: dict[object, list[Field]] = {}
        has_groups = any(field.type == Field.TYPE_GROUP for field in message.field)
        for field in self._ordered(message.field, lambda each: 0 if has_groups else each.number):
            runs.setdefault(oneof_of(message, field) or field.number, []).append(field)
        return list(runs.values())

    def _inline_types(self, message: Message, name: str) -> dict[str, int]:
        """By full name, the nested types that are written as a `map` or `group`: its number."""
        last_entries = set()
        for nested in reversed(message.nested_type):
            if not nested.options.map_entry:
                break
            last_entries.add(f".{name}.{nested.name}")
        nested_names = {f".{name}.{each.name}" for each in message.nested_type}
        return {
            field.type_name: field.number
            for field in message.field
            if (field.type == Field.TYPE_GROUP and field.type_name in nested_names)
            or (
                field.type_name in last_entries
                and field.type_name == f".{name}.{entry_name(field.name)}"
                and field.label == Field.LABEL_REPEATED
            )
        }

    def _field(self, field: Field, declared: Message | None, *, in_oneof: bool) -> list[str]:
        label = Field.Label.Name(field.label).removeprefix("LABEL_").lower() + " "
        if label == "optional " and (in_oneof or (self._file.syntax and not field.proto3_optional)):
            label = ""
        first = [f"default = {_default(field)}"] if field.HasField("default_value") else []
        if field.json_name not in ("", json_name(field.name)):
            first.append(f"json_name = {quoted(field.json_name)}")
        rest = f"= {field.number}{self._bracketed(field, *first)}"
        if declared is None:
            return [f"{label}{_type(field)} {field.name} {rest};"]
        if field.type == Field.TYPE_GROUP:
            body = self._body(declared, field.type_name[1:])
            return _block(f"{label}group {declared.name} {rest}", body)
        return [f"map<{', '.join(map(_type, declared.field))}> {field.name} {rest};"]

    def _enum(self, enum: Enum) -> list[str]:
        # The first value is the default.
        values = [*enum.value[:1], *self._ordered(enum.value[1:], lambda each: each.number)]
        body = [*self._options(enum), *self._reserved(enum, MAX_ENUM_NUMBER, past_end=0)]
        body += [f"{each.name} = {each.number}{self._bracketed(each)};" for each in values]
        return _block(f"enum {enum.name}", body)

    def _reserved(self, owner: Message | Enum, most: int, *, past_end: int) -> Iterator[str]:
        ranges = self._ordered((each.start, each.end - past_end) for each in owner.reserved_range)
        spell = str if self._file.syntax == "editions" else quoted
        if ranges:
            yield f"reserved {', '.join(_span(start, last, most) for start, last in ranges)};"
        if owner.reserved_name:
            yield f"reserved {', '.join(map(spell, self._ordered(owner.reserved_name)))};"

    def _extensions(self, fields: Iterable[Field]) -> Iterator[str]:
        for extended, some in groupby(fields, lambda field: field.extendee):
            lines = (line for each in some for line in self._field(each, None, in_oneof=False))
            yield from _block(f"extend {extended}", lines)

    def _service(self, service: Any) -> Iterator[str]:
        yield from self._options(service)
        for method in service.method:
            takes = "stream " * method.client_streaming + method.input_type
            gives = "stream " * method.server_streaming + method.output_type
            head, options = f"rpc {method.name}({takes}) returns ({gives})", self._options(method)
            yield from _block(head, options) if options else [f"{head};"]


def _span(start: int, last: int, most: int) -> str:
    return str(start) if start == last else f"{start} to {'max' if last == most else last}"


def _type(field: Field) -> str:
    return field.type_name or SCALAR_NAMES.get(field.type, "")


def _default(field: Field) -> str:
    if field.type == Field.TYPE_BYTES:  # which a descriptor holds with its escapes
        return f'"{field.default_value}"'
    return quoted(field.default_value) if field.type == Field.TYPE_STRING else field.default_value
