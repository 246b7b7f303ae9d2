"""The imports that need no reference, because every client of a registry has them."""

from importlib import import_module

_GOOGLE = {
    "protobuf": "any api descriptor duration empty field_mask source_context struct timestamp type "
    "wrappers",
    "type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng "
    "localized_text money month phone_number postal_address quaternion timeofday",
}
_MODULES = {
    f"google/{folder}/{name}.proto": f"google.{folder}.{name}_pb2"
    for folder, names in _GOOGLE.items()
    for name in names.split()
}

META = "confluent/meta.proto"
DECIMAL = "confluent/type/decimal.proto"
_EXTENDED = {
    "File": "file",
    "Message": "message",
    "Field": "field",
    "Enum": "enum",
    "EnumValue": "enum_value",
}
_CONFLUENT = {
    META: """package confluent; import "google/protobuf/descriptor.proto";
        message Meta {
          string doc = 1; map<string, string> params = 2;
          repeated string tags = 3; repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }"""
    + "".join(
        f"extend google.protobuf.{kind}Options {{ Meta {name}_meta = 1088; }}"
        for kind, name in _EXTENDED.items()
    ),
    DECIMAL: """package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/type/variant.proto": """package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }""",
    # Older versions of Confluent's Python client have the file under this name.
    "confluent/types/decimal.proto": f'import public "{DECIMAL}";',
}

BUILT_IN = _MODULES.keys() | _CONFLUENT.keys()


def built_in(name: str) -> str | bytes:
    """The file as text, or as a serialized descriptor."""
    if name in _CONFLUENT:
        return f'syntax = "proto3"; {_CONFLUENT[name]}'
    serialized: bytes = import_module(_MODULES[name]).DESCRIPTOR.serialized_pb
    return serialized
