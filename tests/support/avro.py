"""Short ways to write Avro schemas."""

import json

from millweir.schemas.schema import Linked, Schema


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
