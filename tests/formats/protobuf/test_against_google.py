"""Random messages, for which Google's library says what the bytes mean."""

import subprocess
import sys
from datetime import UTC, date, time
from decimal import Context, Decimal
from random import Random

import pyarrow as pa
import pytest

from millweir.formats.protobuf.codec import ProtobufCodec
from tests.formats.protobuf.examples import EVERYTHING, OLD, fill
from tests.support.protobuf import linked, message_class
from tests.support.uncompiled import uncompiled_environment

BOTH = pytest.mark.parametrize("text", [EVERYTHING, OLD], ids=["proto3", "proto2"])


def meaning(message):
    match message.DESCRIPTOR.name:
        case "Timestamp":
            return message.ToDatetime(UTC)
        case "Duration":
            return message.ToTimedelta()
        case "Date":
            return date(message.year, message.month, message.day)
        case "TimeOfDay":
            return time(message.hours, message.minutes, message.seconds, message.nanos // 1000)
        case "Decimal":
            unscaled = Decimal(int.from_bytes(message.value, signed=True))
            return unscaled.scaleb(-message.scale, Context(prec=99))
        case "UInt64Value" | "StringValue":
            return message.value
    return {field.name: _field(message, field) for field in message.DESCRIPTOR.fields}


def _field(message, field):
    value = getattr(message, field.name)
    if hasattr(value, "items"):
        return {key: _value(each, field.message_type.fields[1]) for key, each in value.items()}
    if field.is_repeated:
        return [_value(each, field) for each in value]
    return None if field.has_presence and not message.HasField(field.name) else _value(value, field)


def _value(value, field):
    if field.enum_type:
        named = field.enum_type.values_by_number.get(value)
        return named.name if named else str(value)
    return meaning(value) if field.message_type else value


def as_rows(messages):
    rows = list(map(meaning, messages))
    return [row | {"nothing": True} if row.get("nothing") == {} else row for row in rows]


def some(text, count, seed=1):
    random = Random(seed)
    return [fill(random, message_class(text, "A")()) for _ in range(count)]


def decoded(text, values):
    codec = ProtobufCodec(linked(text))
    return codec.parser(codec).parse(pa.array([b"\0" + each for each in values]))


@BOTH
def test_columns_hold_what_google_s_library_reads_and_it_reads_them_back(text):
    messages = some(text, 150)
    rows, problems = decoded(text, [each.SerializeToString() for each in messages])
    assert problems == {}
    rows.validate(full=True)
    assert rows.to_pylist(maps_as_pydicts="strict") == as_rows(messages)
    batch = pa.RecordBatch.from_struct_array(rows)[3:]
    values, problems = ProtobufCodec(linked(text)).encode_rows(batch, prefix=b"id")
    assert problems == {}
    for value, message in zip(values.to_pylist(), messages[3:], strict=True):
        assert value[:3] == b"id\0"
        again = type(message).FromString(value[3:])
        assert meaning(again) == meaning(message)
        if text is OLD or not message.HasField("price"):  # a decimal takes its column's scale
            assert again == message
            assert len(value[3:]) <= message.ByteSize()


@BOTH
def test_messages_that_follow_each_other_are_merged_as_google_s_library_does(text):
    messages = some(text, 200, seed=2)
    for message in messages if text is EVERYTHING else ():
        for name in ("took", "price"):  # the halves of two are often no valid one
            message.ClearField(name)
    written = [each.SerializeToString() for each in messages]
    joined = [b"".join(written[at : at + 3]) for at in range(0, len(written), 2)]
    rows, problems = decoded(text, joined)
    assert problems == {}
    expected = as_rows(map(message_class(text, "A").FromString, joined))
    assert rows.to_pylist(maps_as_pydicts="strict") == expected


@BOTH
def test_objects_hold_what_google_s_library_reads_and_it_reads_them_back(text):
    codec = ProtobufCodec(linked(text))
    for message in some(text, 60, seed=3):
        value = codec.to_object(b"\0" + message.SerializeToString(), codec)
        assert value == meaning(message)
        assert meaning(type(message).FromString(codec.from_object(value)[1:])) == value


def test_the_core_gives_the_same_without_a_compiler(tmp_path):
    values = [b"\0" + each.SerializeToString() for each in some(EVERYTHING, 25, seed=4)]
    values += [each[: len(each) // 2] for each in values[:5]]
    script = f"""if True:
        import pyarrow as pa
        from millweir.formats.protobuf.codec import Linked, ProtobufCodec, Schema
        codec = ProtobufCodec(Linked(Schema("PROTOBUF", {EVERYTHING!r})))
        rows, problems = codec.parser(codec).parse(pa.array({values!r}))
        again = codec.encode_rows(pa.RecordBatch.from_struct_array(rows[:25]))
        print(problems, again.problems, again.values.to_pylist())
    """
    compiled, plain = (
        subprocess.check_output([sys.executable, "-Wignore", "-"], input=script, text=True, env=env)
        for env in (None, uncompiled_environment(tmp_path))
    )
    assert compiled == plain
    assert "cut short" in plain
