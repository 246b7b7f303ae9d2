"""Messages with every kind of field, and random values of them, made with Google's library."""

from google.protobuf.descriptor import FieldDescriptor

from millweir.schemas.protobuf.descriptors import SCALAR_NAMES, SCALARS, integer_range
from tests.support.protobuf import PROTO3

IMPORTS = "".join(
    f'import "{name}.proto";'
    for name in (
        *(f"google/protobuf/{each}" for each in ("timestamp", "duration", "wrappers", "struct")),
        *("google/type/date", "google/type/timeofday", "confluent/type/decimal", "confluent/meta"),
    )
)


def proto3(body):
    return f"{PROTO3}{IMPORTS} message A {{ {body} }}"


def _scalars(label, first, options=""):
    kinds = [*SCALARS, "Colour"]
    return "".join(f"{label} {kind} f{n} = {n}{options};" for n, kind in enumerate(kinds, first))


EVERYTHING = proto3(
    _scalars("", 1)
    + _scalars("optional", 21)
    + _scalars("repeated", 41)
    + _scalars("repeated", 2061, "[packed = false]")
    + """
    enum Colour { RED = 0; GREEN = 7; DARK = -2; }
    message Line { string sku = 1; repeated sint32 sizes = 2; map<int32, string> notes = 3; }
    message Nothing {}
    Line line = 81; repeated Line lines = 82; Nothing nothing = 83;
    map<string, Line> by_name = 84; map<bool, Colour> by_flag = 85; map<uint64, double> by_id = 86;
    oneof choice { string text = 87; Line chosen = 88; fixed32 count = 89; }
    google.protobuf.Timestamp at = 90; google.protobuf.Duration took = 91;
    google.type.Date day = 92; google.type.TimeOfDay clock = 93;
    confluent.type.Decimal price = 94; google.protobuf.UInt64Value big = 95;
    repeated google.protobuf.StringValue words = 96;
    map<string, google.protobuf.Timestamp> times = 536870911;
    """
)
OLD = f"""
    syntax = "proto2";
    message A {{
      enum Colour {{ RED = 3; GREEN = 0; }}
      {_scalars("optional", 1)}
      required int32 id = 30; optional string named = 31 [default = "x"];
      repeated int64 packed = 32 [packed = true];
      repeated group Item = 33 {{ optional group Inner = 1 {{ required bool on = 1; }} }}
    }}"""


def fill(random, message):
    match message.DESCRIPTOR.name:
        case "Timestamp":
            message.seconds = between(random, -62_135_596_800, 253_402_300_799)
            message.nanos = between(random, 0, 999_999) * 1000
        case "Duration":
            message.FromMicroseconds(between(random, -315_576 * 10**12, 315_576 * 10**12))
        case "Date":
            message.year, message.month = between(random, 1, 9999), between(random, 1, 12)
            message.day = between(random, 1, 28)
        case "TimeOfDay":
            message.hours, message.minutes = between(random, 0, 23), between(random, 0, 59)
            message.seconds, message.nanos = between(random, 0, 59), between(random, 0, 9) * 1000
        case "Decimal":
            message.scale = between(random, -2, 18)
            most = 10 ** (20 + message.scale) - 1
            size = random.choice([16, 50])
            message.value = between(random, -most, most).to_bytes(size, signed=True)
        case _:
            for field in message.DESCRIPTOR.fields:
                if field.is_required or random.random() < 0.4:
                    _fill_field(random, message, field)
    message.SetInParent()
    return message


def _fill_field(random, message, field):
    target, inner = getattr(message, field.name), field.message_type
    if not field.is_repeated:
        return fill(random, target) if inner else setattr(message, field.name, _one(random, field))
    for _ in range(random.choice([1, 1, 3])):
        if not inner:
            target.append(_one(random, field))
        elif not inner.GetOptions().map_entry:
            fill(random, target.add())
        elif inner.fields[1].message_type:
            fill(random, target[_one(random, inner.fields[0])])
        else:
            target[_one(random, inner.fields[0])] = _one(random, inner.fields[1])


def between(random, least, most):
    small = max(least, min(most, random.randint(-130, 130)))
    return random.choice([least, most, small, max(least, 0), random.randint(least, most)])


def _one(random, field):
    if field.type == FieldDescriptor.TYPE_ENUM:
        unnamed = [] if field.enum_type.is_closed else [100, -(2**31)]
        return random.choice([*field.enum_type.values_by_number, *unnamed])
    match kind := SCALAR_NAMES[field.type]:
        case "string":
            return random.choice(["", "a", "é\0😀", "long" * 40])
        case "bytes":
            return random.randbytes(random.choice([0, 1, 200]))
        case "bool":
            return random.random() < 0.5
        case "float" | "double":
            return random.choice([0.0, -0.0, 1.5, float("-inf"), random.random()])
    return between(random, *integer_range(kind))
