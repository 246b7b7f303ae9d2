"""Options such as `[(confluent.field_meta).doc = "..."]`: into a descriptor, and out as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from google.protobuf import message_factory, text_format
from google.protobuf.descriptor_pool import DescriptorPool

from millweir.schemas.protobuf.descriptors import Field
from millweir.schemas.protobuf.tokens import quoted
from millweir.schemas.schema import InvalidSchema


class Option(NamedTuple):
    owner: Any
    """The descriptor that it is an option of."""
    scope: str
    path: tuple[str, ...]
    """The parts of its name. An extension's is in parentheses."""
    value: str
    line: int

    @property
    def is_custom(self) -> bool:
        """Whether it needs definitions that are not Protobuf's own, perhaps this file's."""
        return any(part.startswith("(") for part in self.path)


def set_option(option: Option, pool: DescriptorPool, full_name: Callable[[str], str]) -> None:
    names = [f"[{full_name(part[1:-1])}]" if part[0] == "(" else part for part in option.path]
    text = f"{' { '.join(names)}: {option.value}{' }' * (len(names) - 1)}"
    parsed = _empty_like(option.owner.options, pool)
    try:
        text_format.Parse(text, parsed, descriptor_pool=pool)
    except (text_format.ParseError, ValueError) as error:
        cause = str(error).rpartition("': ")[2].split(" : ", 1)[-1][:200]
        raise InvalidSchema(
            f"line {option.line}: the option {'.'.join(option.path)} can't be set: {cause}"
        ) from None
    parsed.ClearField("uninterpreted_option")
    option.owner.options.MergeFromString(parsed.SerializePartialToString())


def with_extensions(options: Any, pool: DescriptorPool) -> Any:
    """A copy that knows the custom options which `pool` defines."""
    copy = _empty_like(options, pool)
    copy.MergeFromString(options.SerializePartialToString())
    return copy


def _empty_like(options: Any, pool: DescriptorPool) -> Any:
    try:
        known = pool.FindMessageTypeByName(options.DESCRIPTOR.full_name)
    except KeyError:  # nothing imports descriptor.proto, so nothing extends it
        return type(options)()
    is_protobuf_s = known.file.name == options.DESCRIPTOR.file.name
    return message_factory.GetMessageClass(known)() if is_protobuf_s else type(options)()


def assignments(owner: Any, pool: DescriptorPool) -> list[str]:
    """Each option as `name = value`, in the order of their numbers."""
    if not owner.HasField("options"):
        return []
    return [
        f"({field.full_name}) = {value}" if field.is_extension else f"{field.name} = {value}"
        for field, value in _values(with_extensions(owner.options, pool))
        if field.name != "uninterpreted_option"
    ]


def _values(message: Any) -> Iterator[tuple[Any, str]]:
    for field, value in sorted(message.ListFields(), key=lambda each: each[0].number):
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, item = field.message_type.fields
            for each in sorted(value):
                pair = f"key: {_spelled(key, each)} value: {_spelled(item, value[each])}"
                yield field, f"{{ {pair} }}"
        else:
            for each in value if field.is_repeated else [value]:
                yield field, _spelled(field, each)


def _spelled(field: Any, value: Any) -> str:
    if field.message_type:
        inner = (f"{_key(each)}: {text} " for each, text in _values(value))
        return f"{{ {''.join(inner)}}}"
    if field.enum_type and value in field.enum_type.values_by_number:
        return str(field.enum_type.values_by_number[value].name)
    return quoted(value) if isinstance(value, str | bytes) else repr(value).lower()


def _key(field: Any) -> str:
    if field.is_extension:
        return f"[{field.full_name}]"
    return str(field.message_type.name if field.type == Field.TYPE_GROUP else field.name)
