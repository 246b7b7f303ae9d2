"""confluent-kafka's serializers, with their defaults, through a topic and back."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    SchemaRegistryError,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.timestamp_pb2 import Timestamp
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tests.support.registry import OPTIONAL, record


@pytest.fixture
def client(site):
    """Each call gives a new one, which has nothing cached."""
    return lambda: SchemaRegistryClient({"url": site.schema_registry_url})


def avro(client, name, conf):
    client().register_schema(f"{name}.part", Schema(record("size", name="Part")))
    references = [SchemaReference("Part", f"{name}.part", 1)]
    schema = Schema(record("count", part={"type": "Part"}), "AVRO", references)
    return (
        AvroSerializer(client(), schema, conf=conf),
        AvroDeserializer(client()),
        {"part": {"size": 2**30}, "count": 7},
    )


def json_schema(client, name, conf):
    client().register_schema(f"{name}.part", Schema('{"type": "integer"}', "JSON"))
    text = json.dumps({"title": "Order", "properties": {"size": {"$ref": "part.json"}}})
    schema = Schema(text, "JSON", [SchemaReference("part.json", f"{name}.part", 1)])
    reader = JSONDeserializer(None, schema_registry_client=client())
    return JSONSerializer(schema, client(), conf=conf), reader, {"size": 3}


def protobuf(client, _, conf):
    value = Status(code=3, message="late")
    value.details.add().Pack(Timestamp(seconds=5))
    return _protobuf(client, conf, value)


def later_protobuf_message(client, _, conf):
    return _protobuf(client, conf, RetryInfo(retry_delay={"seconds": 2**30}))


def _protobuf(client, conf, value):
    kind = type(value)
    return (
        ProtobufSerializer(kind, client(), conf),
        ProtobufDeserializer(kind, None, client()),
        value,
    )


@pytest.mark.parametrize("guid", [False, True], ids=["id", "guid"])
@pytest.mark.parametrize("make", [avro, json_schema, protobuf, later_protobuf_message])
def test_a_value_comes_back_as_it_was(site, client, unique_name, make, guid):
    conf = {"schema.id.serializer": header_schema_id_serializer} if guid else {}
    serialize, deserialize, value = make(client, unique_name, conf)
    headers = []
    data = serialize(value, SerializationContext(unique_name, MessageField.VALUE, headers))
    producer = Producer(site.client_settings)
    producer.produce(unique_name, data, headers=headers)
    assert producer.flush(60) == 0

    [found] = site.records(unique_name)
    assert [name for name, _ in found.headers] == ["__value_schema_id"] * guid
    context = SerializationContext(unique_name, MessageField.VALUE, found.headers)
    assert deserialize(found.value, context) == value

    for more in ({}, {"use.latest.version": True}):
        conf = {"auto.register.schemas": False, **more}
        serialize, deserialize, value = make(client, unique_name, conf)
        context = SerializationContext(unique_name, MessageField.VALUE)
        assert deserialize(serialize(value, context), context) == value
    assert client().get_versions(f"{unique_name}-value") == [1]


def test_a_serializer_is_told_which_field_breaks_the_readers(client, unique_name):
    context = SerializationContext(unique_name, MessageField.VALUE)
    old = AvroSerializer(client(), record("a"))({"a": 1}, context)
    with pytest.raises(SchemaRegistryError, match="currency"):
        AvroSerializer(client(), record("a", "currency"))({"a": 1, "currency": 2}, context)
    later = record("a", currency=OPTIONAL)
    AvroSerializer(client(), later)({"a": 1, "currency": 2}, context)
    assert AvroDeserializer(client(), later)(old, context) == {"a": 1, "currency": 0}
