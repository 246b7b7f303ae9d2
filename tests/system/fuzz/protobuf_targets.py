"""The fuzzer's targets for Protobuf: any bytes as a value, and as a schema."""

import base64
from contextlib import suppress
from functools import cache
from random import Random

import pyarrow as pa

from millweir.formats.protobuf.codec import ProtobufCodec
from millweir.formats.value_format import BadValue
from millweir.schemas.protobuf.language import ProtobufSchema
from millweir.schemas.schema import InvalidSchema
from tests.formats.protobuf.examples import EVERYTHING, OLD, fill
from tests.schemas.protobuf.examples import ALL
from tests.support.protobuf import compiled, linked, message_class

TEXTS = [EVERYTHING, OLD]


@cache
def _reader(text):
    codec = ProtobufCodec(linked(text))
    parser = codec.parser(codec)
    good = b"\0" + fill(Random(0), message_class(text, "A")()).SerializeToString()
    return codec, parser, good, parser.parse(pa.array([good])).rows


def value(data):
    """A value does not fit, or Google's library takes it too. Its neighbour is not touched.

    The first byte picks the schema.
    """
    text = TEXTS[data[0] % 2 if data else 0]
    codec, parser, good, expected = _reader(text)
    rows, problems = parser.parse(pa.array([data[1:], good]))
    rows.validate(full=True)
    assert rows[1:].equals(expected)
    assert list(problems) == ([] if rows[0].is_valid else [0])
    with suppress(BadValue):
        codec.to_object(data[1:], codec)
    if not problems and data[1] == 0:
        message_class(text, "A").FromString(data[2:])


def value_seeds():
    random = Random(1)
    return [
        bytes([number, 0]) + fill(random, message_class(text, "A")()).SerializeToString()
        for number, text in enumerate(TEXTS)
        for _ in range(20)
    ]


def schema(data):
    """A schema is refused, or what is stored and served for it is the same schema again."""
    for text in (data.decode(errors="replace"), base64.b64encode(data).decode()):
        try:
            parsed = ProtobufSchema(linked(text))
        except InvalidSchema:
            continue
        for served in (parsed.canonical(), parsed.formatted("serialized")):
            again = ProtobufSchema(linked(served))
            assert again.canonical() == parsed.canonical()
            assert again.problems_reading(parsed) == []
        with suppress(InvalidSchema):
            codec = ProtobufCodec(linked(text))
            codec.parser(codec).parse(pa.array([b"\0"]))


def schema_seeds():
    return [
        seed
        for text in ALL.values()
        for seed in (text.encode(), compiled(text)[-1].SerializeToString())
    ]
