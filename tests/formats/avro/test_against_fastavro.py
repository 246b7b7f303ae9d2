"""Generated schemas, values and evolutions, with fastavro as the judge of both directions."""

import json
import os

import pyarrow as pa
import pytest
from fastavro import parse_schema

from millweir.formats.avro.codec import AvroCodec
from millweir.schemas.language import parse
from millweir.schemas.schema import Linked
from tests.support.avro import linked, plain, plain_rows
from tests.support.avro_generator import Generator, read, written

SEEDS = int(os.environ.get("MILLWEIR_AVRO_SEEDS", "150"))


def cases(check):
    def test(seeds):
        for seed in seeds:
            generator = Generator(seed)
            schema = generator.record()
            parsed, count = parse_schema(schema), generator.random.choice([1, 5, 30])
            values = [written(parsed, generator.value(schema)) for _ in range(count)]
            try:
                check(generator, schema, values)
            except Exception as error:
                error.add_note(f"seed {seed}: {json.dumps(schema)}")
                raise

    many = pytest.param(range(SEEDS, 40 * SEEDS), marks=pytest.mark.soak, id="many")
    return pytest.mark.parametrize("seeds", [pytest.param(range(SEEDS), id="some"), many])(test)


def columns_of(reader, writer, values, **options):
    rows, problems = reader.parser(writer, **options).parse(pa.array(values, pa.binary()))
    assert problems == {}
    rows.validate(full=True)
    return rows


def read_all(values, writer, reader=None):
    writer, reader = parse_schema(writer), reader and parse_schema(reader)
    return [plain(read(value, writer, reader)) for value in values]


@cases
def test_what_fastavro_writes_arrives_as_columns_and_as_objects(_, schema, values):
    codec, expected = AvroCodec(linked(schema)), read_all(values, schema)
    rows = columns_of(codec, codec, values)
    assert rows.type == pa.struct(codec.fields)
    assert plain_rows(rows) == expected
    assert [plain(codec.to_object(value, codec)) for value in values] == expected


@cases
def test_fastavro_reads_what_is_written_from_columns_and_from_objects(_, schema, values):
    codec, expected = AvroCodec(linked(schema)), read_all(values, schema)
    rows = columns_of(codec, codec, values[:1] + values).slice(1)
    encoded, problems = codec.encode_rows(pa.RecordBatch.from_struct_array(rows))
    assert problems == {}
    assert read_all(encoded.to_pylist(), schema) == expected
    assert columns_of(codec, codec, encoded.to_pylist()) == rows  # the same branches, too
    objects = [codec.from_object(codec.to_object(value, codec)) for value in values]
    assert read_all(objects, schema) == expected


@cases
def test_a_later_version_reads_what_fastavro_resolves(generator, schema, values):
    later = generator.next_version(schema)
    assert parse(linked(later)).problems_reading(parse(linked(schema))) == []
    reader, writer = AvroCodec(linked(later)), AvroCodec(linked(schema))
    expected = read_all(values, schema, later)
    assert plain_rows(columns_of(reader, writer, values)) == expected
    assert [plain(reader.to_object(value, writer)) for value in values] == expected


@cases
def test_some_columns_are_those_of_the_whole_row(generator, schema, values):
    reader = AvroCodec(linked(generator.next_version(schema)))
    writer = AvroCodec(linked(schema))
    whole = columns_of(reader, writer, values)
    names = generator.random.sample(whole.type.names, len(reader.fields) // 2)
    some = columns_of(reader, writer, values, columns=names)
    assert (some.type.names, len(some)) == (names, len(values))
    assert some.flatten() == [whole.field(name) for name in names]


@cases
def test_a_derived_schema_holds_its_columns(_, schema, values):
    source = AvroCodec(linked(schema))
    rows = columns_of(source, source, values)
    derived = AvroCodec.schema_for(rows.type, "shop.orders-value")
    parse(Linked(derived))
    codec = AvroCodec(Linked(derived))
    encoded, problems = codec.encode_rows(pa.RecordBatch.from_struct_array(rows))
    assert problems == {}
    assert columns_of(codec, codec, encoded.to_pylist()) == rows
    assert read_all(encoded.to_pylist(), json.loads(derived.text)) == plain_rows(rows)
