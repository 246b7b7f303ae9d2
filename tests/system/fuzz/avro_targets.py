"""The fuzzer's targets for Avro: any bytes as a value, and as a schema."""

import json
from contextlib import suppress
from functools import cache

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats.avro.codec import AvroCodec
from millweir.formats.value_format import BadValue
from millweir.schemas.avro.language import AvroSchema
from millweir.schemas.schema import InvalidSchema, Linked, Schema
from tests.support.avro import array, decimal, fixed, linked, mapping, record
from tests.support.avro_generator import Generator, written

GENERATED = 31
RARE = record(
    "Rare",
    id=fixed(16, "Id", logicalType="uuid"),
    wait=fixed(12, "Wait", logicalType="duration"),
    huge=decimal(80, 3),
    nothing=array(array("null")),
    more=mapping(["null", "float", "Rare"]),
)


@cache
def _example(number):
    """Two versions of a schema, and some values of the first."""
    if number == GENERATED:
        inner = {"id": bytes(16), "wait": bytes(12), "huge": b"\1", "nothing": [[None]], "more": {}}
        return RARE, RARE, [written(RARE, inner | {"more": {"a": inner, "b": 1.5}})] * 20
    generator = Generator(number)
    old = record(**{f"f{1000 + n}": generator.record() for n in range(3)})
    values = [written(old, generator.value(old)) for _ in range(3)]
    return old, generator.next_version(old) if number % 2 else old, values


@cache
def _reader(number):
    old, new, [good, *_] = _example(number)
    writer, reader = AvroCodec(linked(old)), AvroCodec(linked(new))
    parser = reader.parser(writer, skip=1)
    good = b"\0" + good
    return writer, reader, parser, good, parser.parse(pa.array([good])).rows


def value(data):
    """The native and the Python reader agree, and the value's neighbour is not touched.

    The first byte picks the schemas.
    """
    if not data:
        return
    writer, reader, parser, good, expected = _reader(data[0] % (GENERATED + 1))
    rows, problems = parser.parse(pa.array([data, good]))
    rows.validate(full=True)
    assert rows[1:].equals(expected)
    assert list(problems) == ([] if rows[0].is_valid else [0])
    try:
        found = reader.to_object(data[1:], writer)
    except BadValue:
        assert problems
        return
    assert not problems
    [again], refused = reader.encode_rows(rows[:1])
    if refused:  # such text is read as it came, and never written
        assert refused[0].endswith("is no UUID")
    else:
        assert repr(reader.to_object(again.as_py(), reader)) == repr(found)


def value_seeds():
    return [bytes([n]) + each for n in range(GENERATED + 1) for each in _example(n)[2]]


def schema(data):
    """A schema is refused, or what is stored for it is the same schema again, and can be used."""
    given = Linked(Schema("AVRO", data.decode(errors="replace")))
    for strict in (True, False):
        try:
            parsed = AvroSchema(given, strict=strict)
        except InvalidSchema:
            continue
        for normalize in (False, True):
            text = parsed.canonical(normalize=normalize)
            again = AvroSchema(Linked(Schema("AVRO", text)), strict=strict)
            assert again.canonical(normalize=normalize) == text
            assert again.problems_reading(parsed) == []
        codec = AvroCodec(given)
        with suppress(MillweirError):
            codec.parser(codec).parse(pa.array([bytes(9)])).rows.validate(full=True)
        with suppress(BadValue, InvalidSchema):
            codec.to_object(codec.from_object({}), codec)


def schema_seeds():
    small = [Generator(n).next_version(Generator(n).record(2)) for n in range(100, 120)]
    names = record("a.R", b=(record("S", c=(["null", "a.R"], None)), {}), d=(decimal(4, 1), "a"))
    return [json.dumps(each).encode() for each in (*small, RARE, names | {"aliases": ["b.Q"]})]
