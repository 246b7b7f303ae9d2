"""`.proto` text to a file descriptor, whose type names and options are yet to be looked up.

The descriptor is the one that `protoc` makes, down to the order of nested messages, on which a
record's message indexes rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import Edition

from millweir.schemas.protobuf.descriptors import (
    MAX_ENUM_NUMBER,
    MAX_FIELD_NUMBER,
    SCALAR_NAMES,
    SCALARS,
    Field,
    File,
    Message,
    entry_name,
    integer_range,
    joined,
)
from millweir.schemas.protobuf.options import Option
from millweir.schemas.protobuf.tokens import MAX_DEPTH, Tokens, escaped

_LABELS = {
    "optional": Field.LABEL_OPTIONAL,
    "required": Field.LABEL_REQUIRED,
    "repeated": Field.LABEL_REPEATED,
}
_EDITIONS = ("2023", "2024")


class Source(NamedTuple):
    file: File
    options: list[Option]
    lines: dict[str, int]
    """By the name of what is declared there, without the package; and by import."""


def parse_text(text: str) -> Source:
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = Tokens(text)
        self._file = File()
        self._source = Source(self._file, [], {})

    def parse(self) -> Source:
        tokens, file = self._tokens, self._file
        self._syntax()
        while tokens.text:
            if tokens.accept("import"):
                self._import()
            elif not file.package and tokens.accept("package"):
                file.package = tokens.dotted(tokens.word())
                tokens.expect(";")
            elif tokens.accept("service"):
                self._service()
            elif not (tokens.accept(";") or self._option(file, "") or self._definition(file, "")):
                tokens.missing("message, enum, import, option, extend or service")
        return self._source

    def _syntax(self) -> None:
        tokens = self._tokens
        if tokens.text not in ("syntax", "edition"):
            return
        keyword = tokens.take()
        tokens.expect("=")
        known = _EDITIONS if keyword == "edition" else ("proto2", "proto3")
        if (name := tokens.string()) not in known:
            tokens.fail(f"the {keyword} must be {' or '.join(known)}")
        tokens.expect(";")
        if keyword == "edition":
            self._file.syntax, self._file.edition = "editions", Edition.Value(f"EDITION_{name}")
        elif name == "proto3":
            self._file.syntax = name

    def _import(self) -> None:
        tokens, file = self._tokens, self._file
        if tokens.accept("public"):
            file.public_dependency.append(len(file.dependency))
        else:
            tokens.accept("weak")
        file.dependency.append(tokens.string())
        self._source.lines[file.dependency[-1]] = tokens.line
        tokens.expect(";")

    def _named(self, element: Any, scope: str) -> str:
        line, element.name = self._tokens.line, self._tokens.word()
        self._source.lines[name := joined(scope, element.name)] = line
        return name

    def _block(self, owner: Any, scope: str) -> Iterator[None]:
        """Stops at each statement between the braces that is not an option of `owner`."""
        self._tokens.expect("{")
        while not self._tokens.accept("}"):
            if not self._tokens.text:
                self._tokens.missing("'}'")
            if not (self._tokens.accept(";") or (owner is not None and self._option(owner, scope))):
                yield

    def _definition(self, parent: File | Message, scope: str) -> bool:
        tokens = self._tokens
        if tokens.accept("message"):
            message = (
                parent.message_type if isinstance(parent, File) else parent.nested_type
            ).add()
            self._message(message, self._named(message, scope))
        elif tokens.accept("enum"):
            self._enum(parent.enum_type.add(), scope)
        elif tokens.accept("extend"):
            extended = tokens.dotted()
            for _ in self._block(None, scope):
                self._field(parent.extension.add(extendee=extended), None, scope)
        else:
            return False
        return True

    def _message(self, message: Message, name: str) -> None:
        tokens = self._tokens
        if name.count(".") >= MAX_DEPTH:
            tokens.fail(f"messages are nested more than {MAX_DEPTH} deep")
        for _ in self._block(message, name):
            if tokens.accept("oneof"):
                oneof = message.oneof_decl.add()
                self._named(oneof, name)
                for _ in self._block(oneof, name):
                    index = len(message.oneof_decl) - 1
                    self._field(message.field.add(oneof_index=index), message, name)
            elif tokens.accept("reserved"):
                self._reserved(message, 1, MAX_FIELD_NUMBER, past_end=1)
            elif tokens.accept("extensions"):
                for start, last in self._ranges(1, MAX_FIELD_NUMBER):
                    added = message.extension_range.add(start=start, end=last + 1)
                self._bracketed_options(added, name)
                tokens.expect(";")
            elif not self._definition(message, name):
                self._field(message.field.add(), message, name)
        taken = {each.name for each in message.field} | {each.name for each in message.oneof_decl}
        for field in (each for each in message.field if each.proto3_optional):
            own = field.name if field.name.startswith("_") else f"_{field.name}"
            while own in taken:
                own = f"X{own}"
            taken.add(own)
            field.oneof_index = len(message.oneof_decl)
            message.oneof_decl.add(name=own)

    def _field(self, field: Field, message: Message | None, scope: str) -> None:
        tokens, syntax = self._tokens, self._file.syntax
        label = tokens.take() if tokens.text in _LABELS else None
        in_oneof = field.HasField("oneof_index")
        if label and in_oneof:
            tokens.fail(f"a field of a oneof can't be {label}")
        if (label, syntax) == ("required", "proto3") or (
            syntax == "editions" and label in ("required", "optional")
        ):
            tokens.fail(f"a field can't be {label} in {syntax}")
        field.label = _LABELS[label or "optional"]
        if (label, syntax) == ("optional", "proto3"):
            field.proto3_optional = True
        kind, entry = tokens.dotted(), None
        if kind == "map" and tokens.accept("<"):
            if label or in_oneof or message is None:
                tokens.fail("a map can't have a label, be in a oneof, or be an extension")
            entry = self._map_entry(message)
        elif not (label or syntax or in_oneof):
            tokens.fail('a field of proto2 needs a label; is `syntax = "proto3";` missing?')
        name = self._named(field, scope)
        tokens.expect("=")
        field.number = tokens.integer(1, MAX_FIELD_NUMBER)
        if entry is not None:
            entry.name = kind = entry_name(field.name)
            field.label = Field.LABEL_REPEATED
            self._source.lines[joined(scope, kind)] = tokens.line
        _set_type(field, kind)
        self._bracketed_options(field, scope)
        if kind != "group":
            return tokens.expect(";")
        if syntax or message is None or not field.name[0].isupper():
            tokens.fail("a group belongs in a message of proto2, and starts with a capital")
        self._message(message.nested_type.add(name=field.name), name)
        field.type, field.type_name, field.name = Field.TYPE_GROUP, field.name, field.name.lower()

    def _map_entry(self, message: Message) -> Message:
        entry = message.nested_type.add()
        entry.options.map_entry = True
        for number, name, closing in ((1, "key", ","), (2, "value", ">")):
            part = entry.field.add(name=name, number=number, label=Field.LABEL_OPTIONAL)
            _set_type(part, self._tokens.dotted())
            self._tokens.expect(closing)
        return entry

    def _enum(self, enum: Any, scope: str) -> None:
        tokens = self._tokens
        self._named(enum, scope)
        for _ in self._block(enum, scope):
            if tokens.accept("reserved"):
                self._reserved(enum, ~MAX_ENUM_NUMBER, MAX_ENUM_NUMBER, past_end=0)
                continue
            value = enum.value.add()
            self._named(value, scope)
            tokens.expect("=")
            value.number = tokens.integer(~MAX_ENUM_NUMBER, MAX_ENUM_NUMBER)
            self._bracketed_options(value, scope)
            tokens.expect(";")

    def _reserved(self, owner: Any, least: int, most: int, *, past_end: int) -> None:
        tokens = self._tokens
        if tokens.kind in ("string", "word"):
            read = tokens.word if self._file.syntax == "editions" else tokens.string
            owner.reserved_name.append(read())
            while tokens.accept(","):
                owner.reserved_name.append(read())
        else:
            for start, last in self._ranges(least, most):
                owner.reserved_range.add(start=start, end=last + past_end)
        tokens.expect(";")

    def _ranges(self, least: int, most: int) -> Iterator[tuple[int, int]]:
        tokens = self._tokens
        while True:
            start = last = tokens.integer(least, most)
            if tokens.accept("to"):
                last = most if tokens.accept("max") else tokens.integer(start, most)
            yield start, last
            if not tokens.accept(","):
                return

    def _service(self) -> None:
        tokens, service = self._tokens, self._file.service.add()
        name = self._named(service, "")
        for _ in self._block(service, name):
            tokens.expect("rpc")
            method = service.method.add()
            self._named(method, name)
            tokens.expect("(")
            if tokens.accept("stream"):
                method.client_streaming = True
            method.input_type = tokens.dotted()
            for sign in (")", "returns", "("):
                tokens.expect(sign)
            if tokens.accept("stream"):
                method.server_streaming = True
            method.output_type = tokens.dotted()
            tokens.expect(")")
            for _ in () if tokens.accept(";") else self._block(method, name):
                tokens.missing("an option")

    def _option(self, owner: Any, scope: str) -> bool:
        if not self._tokens.accept("option"):
            return False
        self._assignment(owner, scope)
        self._tokens.expect(";")
        return True

    def _bracketed_options(self, owner: Any, scope: str) -> None:
        tokens = self._tokens
        if not tokens.accept("["):
            return
        while True:
            if isinstance(owner, Field) and tokens.text in ("default", "json_name"):
                is_default = tokens.take() == "default"
                tokens.expect("=")
                if is_default:
                    owner.default_value = self._default(owner)
                else:
                    owner.json_name = tokens.string()
            else:
                self._assignment(owner, scope)
            if not tokens.accept(","):
                return tokens.expect("]")

    def _default(self, field: Field) -> str:
        tokens = self._tokens
        if self._file.syntax == "proto3":
            tokens.fail("a field can't have a default in proto3")
        match scalar := None if field.type_name else SCALAR_NAMES[field.type]:
            case "string":
                return tokens.string()
            case "bytes":
                return escaped(tokens.binary())
            case "float" | "double":
                return repr(tokens.real()).removesuffix(".0")
            case "bool" | None:
                return tokens.word()
        return str(tokens.integer(*integer_range(str(scalar))))

    def _assignment(self, owner: Any, scope: str) -> None:
        tokens, line = self._tokens, self._tokens.line
        path: list[str] = []
        while not path or tokens.accept("."):
            if tokens.accept("("):
                path.append(f"({tokens.dotted()})")
                tokens.expect(")")
            else:
                path.append(tokens.word())
            if len(path) > MAX_DEPTH:
                tokens.fail(f"an option's name has more than {MAX_DEPTH} parts")
        tokens.expect("=")
        self._source.options.append(Option(owner, scope, tuple(path), tokens.constant(), line))


def _set_type(field: Field, name: str) -> None:
    if name in SCALARS:
        field.type = SCALARS[name]
    else:
        field.type_name = name
