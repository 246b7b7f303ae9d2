"""confluent-kafka's serializers and the codec read each other, by way of the built-in registry."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from millweir.client.registry.client import RegistryClient
from millweir.client.registry.foreign import ForeignRegistry
from millweir.formats.protobuf.codec import ProtobufCodec
from tests.formats.protobuf.examples import proto3
from tests.support.protobuf import message_class

NESTED_AFTER_A_MAP = proto3(
    """map<string, int32> counts = 1;
    message Sale {
      google.protobuf.Timestamp at = 1;
      confluent.type.Decimal price = 2 [(confluent.field_meta) = {
        params: [{key: "precision", value: "5"}, {key: "scale", value: "2"}]
      }];
    }"""
)


def test_a_nested_message_goes_from_their_client_to_columns_and_back(shared_broker, unique_name):
    url = shared_broker.schema_registry_url
    kind = message_class(NESTED_AFTER_A_MAP, "A.Sale")
    sale = kind(at={"seconds": 86_400}, price={"value": b"\xff", "precision": 5, "scale": 2})
    client = SchemaRegistryClient({"url": url})
    context = SerializationContext(unique_name, MessageField.VALUE)
    value = ProtobufSerializer(kind, client)(sale, context)

    with RegistryClient(ForeignRegistry(url, {}), 30) as registry:
        linked = registry.by_id(int.from_bytes(value[1:5]))
    codec = ProtobufCodec(linked, ProtobufCodec(linked).message_of(value[5:]))
    rows = codec.parser(codec, skip=5).parse(pa.array([value])).rows
    assert rows.type["price"].type == pa.decimal128(5, 2)
    assert rows.to_pylist() == [{"at": datetime(1970, 1, 2, tzinfo=UTC), "price": Decimal("-0.01")}]

    again = codec.encode_rows(rows, prefix=value[:5]).values[0].as_py()
    assert ProtobufDeserializer(kind, schema_registry_client=client)(again, context) == sale
