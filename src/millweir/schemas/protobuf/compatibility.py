"""Which Protobuf schema can read which, by Confluent's rules. Fields are matched by number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from millweir.schemas.protobuf.descriptors import (
    SCALAR_NAMES,
    Field,
    File,
    Message,
    messages_in,
    oneof_of,
)

MAX_PROBLEMS = 20

_FAMILIES = (
    "int32 int64 uint32 uint64 bool enum",
    "sint32 sint64",
    "fixed32 sfixed32",
    "fixed64 sfixed64",
    "string bytes",
    "float",
    "double",
)
FAMILY = {scalar: family for family in _FAMILIES for scalar in family.split()}
"""Types of one family are written alike."""


class Definitions:
    """A file's messages, and those of its imports."""

    def __init__(self, file: File, files: Iterable[File]) -> None:
        self.file = file
        self.messages: dict[str, Message] = {}
        self.local_names: dict[str, str] = {}
        for each in files:
            for name, message in messages_in(each, each.package):
                self.messages[name] = message
                self.local_names[name] = name.removeprefix(f"{each.package}.")

    def own(self) -> dict[str, str]:
        """The file's messages: their full names, by their names in the package."""
        return {
            self.local_names[name]: name
            for name, message in messages_in(self.file, self.file.package)
            if not message.options.map_entry
        }

    def entry(self, field: Field) -> Message | None:
        message = self.messages.get(field.type_name[1:])
        return message if message is not None and message.options.map_entry else None

    def type_of(self, field: Field) -> str:
        if (entry := self.entry(field)) is not None:
            return f"map<{', '.join(each.type_name[1:] or _scalar(each) for each in entry.field)}>"
        return "group " * (field.type == Field.TYPE_GROUP) + (field.type_name[1:] or _scalar(field))


def problems_reading(reader: Definitions, writer: Definitions) -> list[str]:
    return list(islice(_Comparison(reader, writer).problems(), MAX_PROBLEMS))


def _scalar(field: Field) -> str:
    """Empty for a message."""
    return "enum" if field.type == Field.TYPE_ENUM else SCALAR_NAMES.get(field.type, "")


class _Comparison:
    def __init__(self, reader: Definitions, writer: Definitions) -> None:
        self._reader, self._writer = reader, writer
        self._pairs: list[tuple[str, str]] = []
        """The writer's and the reader's full names of messages to compare."""

    def problems(self) -> Iterator[str]:
        ours, theirs = self._writer.file.package, self._reader.file.package
        if ours != theirs:
            yield (
                f"the package is {ours or 'missing'} for the writer and {theirs or 'missing'} for "
                "the reader; it must stay the same"
            )
        known = self._reader.own()
        for local, name in self._writer.own().items():
            if local in known:
                self._pairs.append((name, known[local]))
            else:
                yield f"the message {name} may be written, but the reader lacks it"
        compared = set()
        for pair in self._pairs:  # which grows meanwhile
            if pair not in compared:
                compared.add(pair)
                yield from self._in_message(*pair)

    def _in_message(self, written_name: str, name: str) -> Iterator[str]:
        written, read = self._writer.messages[written_name], self._reader.messages[name]
        ours = {field.number: field for field in written.field}
        theirs = {field.number: field for field in read.field}
        # A oneof may go as a whole, but not lose some of its fields.
        kept_oneofs = {oneof_of(read, field) for field in read.field}
        kept_oneofs |= {oneof_of(written, ours[number]) for number in ours.keys() & theirs.keys()}
        for number in sorted(ours.keys() | theirs.keys()):
            old, new = ours.get(number), theirs.get(number)
            subject = f"the field {name}.{(theirs if new is not None else ours)[number].name}"
            if old is not None and new is not None:
                rule = self._changed(old, new)
            elif old is None:
                required = theirs[number].label == Field.LABEL_REQUIRED
                rule = "is required by the reader, but the writer lacks it" if required else None
            elif old.label == Field.LABEL_REQUIRED:
                rule = "is required by the writer, but the reader lacks it"
            elif (oneof := oneof_of(written, old)) and oneof in kept_oneofs:
                rule = f"is in the writer's oneof {oneof}, but the reader lacks it"
            else:
                rule = None
            if rule:
                yield f"{subject} (number {number}) {rule}"
        yield from self._joined_in_oneofs(written, read, name)

    def _joined_in_oneofs(self, written: Message, read: Message, name: str) -> Iterator[str]:
        origins = {
            field.number: oneof_of(written, field) or field.number for field in written.field
        }
        members: dict[str, dict[object, str]] = {}
        for field in read.field:
            if (oneof := oneof_of(read, field)) and field.number in origins:
                members.setdefault(oneof, {})[origins[field.number]] = field.name
        for oneof, names in members.items():
            if len(names) > 1:
                yield (
                    f"the fields {' and '.join(islice(names.values(), 5))} of {name} may be "
                    f"written together, but the reader's oneof {oneof} keeps only one"
                )

    def _changed(self, old: Field, new: Field) -> str | None:
        if not self._types_agree(old, new):
            return (
                f"has the type {self._writer.type_of(old)} for the writer, which can't be read as "
                f"the reader's {self._reader.type_of(new)}"
            )
        labels = _label(old, self._writer.file), _label(new, self._reader.file)
        # Confluent compares the labels only where both are spelled out. We do where a list would
        # be read as one number too, since a packed list is then lost whole.
        if _scalar(old) not in ("", "string", "bytes") and (
            (all(labels) and labels[0] != labels[1]) or labels == ("repeated", "")
        ):
            return (
                f"is {labels[0]} for the writer and {labels[1] or 'single'} for the reader; a "
                "number must keep its label"
            )
        return None

    def _types_agree(self, old: Field, new: Field, *, in_map: bool = False) -> bool:
        if _scalar(old) or _scalar(new):
            return FAMILY.get(_scalar(old)) == FAMILY.get(_scalar(new))
        entries = self._writer.entry(old), self._reader.entry(new)
        if entries != (None, None) and not in_map:
            return (
                entries[0] is not None
                and entries[1] is not None
                and all(
                    self._types_agree(*pair, in_map=True)
                    for pair in zip(entries[0].field, entries[1].field, strict=True)
                )
            )
        ours, theirs = old.type_name[1:], new.type_name[1:]
        if (
            old.type != new.type
            or self._writer.local_names[ours] != self._reader.local_names[theirs]
        ):
            return False
        self._pairs.append((ours, theirs))
        return True


def _label(field: Field, file: File) -> str:
    """As the text spells it."""
    if field.label == Field.LABEL_OPTIONAL and not field.proto3_optional:
        return "" if file.syntax or field.HasField("oneof_index") else "optional"
    return Field.Label.Name(field.label).removeprefix("LABEL_").lower()
