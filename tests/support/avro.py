"""Short ways to write Avro schemas."""

import json
import re
from uuid import UUID

from millweir.schemas.schema import Linked, Schema

_MEMBER = r"boolean|int|long|float|double|bytes|string|array|map|[RNF]\d+"


def linked(schema, *imports):
    named = tuple((each["name"], Schema("AVRO", json.dumps(each))) for each in imports)
    return Linked(Schema("AVRO", json.dumps(schema)), named)


def record(name="R", /, **fields):
    """A field is its type, or a tuple of its type and its default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": key, "type": kind[0], "default": kind[1]}
            if isinstance(kind, tuple)
            else {"name": key, "type": kind}
            for key, kind in fields.items()
        ],
    }


def enum(*symbols, name="E", **more):
    return {"type": "enum", "name": name, "symbols": list(symbols), **more}


def fixed(size, name="F", **more):
    return {"type": "fixed", "name": name, "size": size, **more}


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "map", "values": values}


def logical(kind, name):
    return {"type": kind, "logicalType": name}


def decimal(precision, scale):
    return logical("bytes", "decimal") | {"precision": precision, "scale": scale}


def plain(value):
    """An object or a row of a generated schema, spelled so that the two can be compared."""
    if isinstance(value, dict):
        if value and all(re.fullmatch(_MEMBER, key) for key in value):
            [value] = [each for each in value.values() if each is not None]
            return plain(value)
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, bool | float):  # or True would be 1, and -0.0 would be 0
        return type(value), repr(value)
    return str(value) if isinstance(value, UUID) else value


def plain_rows(rows):
    return [plain(row) for row in rows.to_pylist(maps_as_pydicts="lossy")]
