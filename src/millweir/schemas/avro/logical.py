"""Avro's logical types: which there are, and on which types each one counts."""

import math

from millweir.schemas.avro.tree import AvroType

UNITS = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
"""How many make a second."""
TIMESTAMPS = tuple(f"{zone}timestamp-{unit}" for zone in ("", "local-") for unit in UNITS)
TIMES = ("time-millis", "time-micros")

_CARRIERS = {
    ("int", 0): ("date", "time-millis"),
    ("long", 0): ("time-micros", *TIMESTAMPS),
    ("string", 0): ("uuid",),
    ("fixed", 16): ("uuid",),
    ("fixed", 12): ("duration",),
}


def per_second(logical: str) -> int:
    return UNITS[logical.rpartition("-")[2]]


def annotate(kind: AvroType) -> None:
    """Gives the type the logical type that its properties name, if it can have that one."""
    name = kind.properties.get("logicalType")
    if name in _CARRIERS.get((kind.kind, kind.size), ()):
        kind.logical = name
    elif name == "decimal" and kind.kind in ("bytes", "fixed"):
        precision, scale = kind.properties.get("precision"), kind.properties.get("scale", 0)
        if type(precision) is not int or type(scale) is not int:
            return
        most = (8 * kind.size - 1) * math.log10(2) if kind.kind == "fixed" else math.inf
        if 0 < precision <= most and 0 <= scale <= precision:
            kind.logical, kind.precision, kind.scale = name, precision, scale
