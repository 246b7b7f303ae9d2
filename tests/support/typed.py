"""Typed topics as confluent-kafka's own serializers write them and its deserializers read them."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.message import Message

from tests.support.protobuf import PROTO3, message_class
from tests.support.spark import Topics


def avro(*fields, name="Order"):
    """Each field is (name, type), or (name, type, more of its attributes)."""
    listed = [{"name": each[0], "type": each[1], **dict(*each[2:])} for each in fields]
    return json.dumps({"type": "record", "name": name, "fields": listed})


def json_schema(**properties):
    closed = {"title": "Order", "type": "object", "additionalProperties": False}
    return json.dumps(closed | {"properties": {k: {"type": v} for k, v in properties.items()}})


def protobuf(text, message="Order"):
    return message_class(f"{PROTO3} package shop; {text}", f"shop.{message}")


ITEMS = [{"id": 2**53 + 1, "item": "tea"}, {"id": 2, "item": "smørbrød"}]
ITEM_PROTO = "message Order { int64 id = 1; string item = 2; }"
LANGUAGES = ("avro", "protobuf", "json")


def item_schema(language):
    if language == "protobuf":
        return protobuf(ITEM_PROTO)
    if language == "avro":
        return avro(("id", "long"), ("item", "string"))
    return json_schema(id="integer", item="string")


RICH_SCHEMA = avro(
    ("id", {"type": "string", "logicalType": "uuid"}),
    ("total", {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}),
    ("placed", {"type": "long", "logicalType": "timestamp-micros"}),
    ("state", {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}),
    ("photo", "bytes"),
    ("weight", "double"),
    ("tags", {"type": "map", "values": "long"}),
    ("note", ["null", "string"], {"default": None}),
)
RICH = {
    "id": UUID("12345678-9abc-def0-1234-56789abcdef0"),
    "total": Decimal("1234567890123456789012345678.90"),
    "placed": datetime(9999, 12, 30, 23, 59, 59, 999_999, UTC),
    "state": "PAID",
    "photo": b"\xff\x00",
    "weight": float("inf"),
    "tags": {"n": 2**63 - 1},
    "note": None,
}


class TypedTopics(Topics):
    """A schema is the text of an Avro or a JSON schema, or a Protobuf class."""

    def __init__(self, bootstrap, prefix, registry_url):
        super().__init__(bootstrap, prefix)
        self.url = registry_url

    @property
    def registry(self):
        """A new client each time, since one caches what it was told."""
        return SchemaRegistryClient({"url": self.url})

    def serialize(self, topic, schema, value, part=MessageField.VALUE, headers=None, **conf):
        """With `headers`, the schema's GUID is added to that list."""
        if headers is not None:
            conf["schema.id.serializer"] = header_schema_id_serializer
        if isinstance(schema, type):
            serializer = ProtobufSerializer(schema, self.registry, conf)
            value = value if isinstance(value, Message) else schema(**value)
        elif "properties" in schema:
            serializer = JSONSerializer(schema, self.registry, conf=conf)
        else:
            serializer = AvroSerializer(self.registry, schema, conf=conf)
        return serializer(value, SerializationContext(topic, part, headers))

    def send_typed(self, topic, schema, values, *, key=None, in_headers=False, **conf):
        """`key` is text, or a schema and a function from the value."""
        producer = self.producer()
        for value in values:
            headers = [] if in_headers else None
            data = self.serialize(topic, schema, value, headers=headers, **conf)
            key_data = key
            if isinstance(key, tuple):
                key_data = self.serialize(topic, key[0], key[1](value), MessageField.KEY, headers)
            producer.produce(topic, data, key_data, headers=headers)
        assert producer.flush(60) == 0

    def read_typed(self, topic, language, part=MessageField.VALUE, message=None):
        if language == "protobuf":
            read = ProtobufDeserializer(message or protobuf(ITEM_PROTO), None, self.registry)
        elif language == "avro":
            read = AvroDeserializer(self.registry)
        else:
            read = JSONDeserializer(None, schema_registry_client=self.registry)
        found = [
            read(
                each.key() if part == MessageField.KEY else each.value(),
                SerializationContext(topic, part, each.headers()),
            )
            for each in self.read(topic)
        ]
        return list(map(_plain, found))


def _plain(value):
    if not isinstance(value, Message):
        return value
    return {field.name: each for field, each in value.ListFields()}
