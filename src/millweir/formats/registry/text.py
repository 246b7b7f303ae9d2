"""A framed key or value as JSON text, for a person or a pipe, with nothing rounded."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import SchemaId, framed

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class Decoded(NamedTuple):
    id: SchemaId
    json: bytes


def decoded(
    catalog: Catalog,
    data: bytes | None,
    headers: Iterable[tuple[str, bytes | None]],
    *,
    may_be_anything: bool,
) -> Decoded | None:
    """None for data that names no schema. Where it only seems to, that raises `BadValue`, unless
    the data `may_be_anything`."""
    if data is None or (whole := framed(data, headers, catalog.part)) is None:
        return None
    found = catalog.recognize(whole) if may_be_anything else catalog.decode(whole)
    if found is None:
        return None
    id, value = found
    text = _ENCODER.encode(value)
    return Decoded(id, _ENCODER.encode(_spelled(value)) if b"null" in text else text)


def _spelled(value: object) -> object:
    """JSON has no such numbers, and msgspec would write null."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {key: _spelled(each) for key, each in value.items()}
    return list(map(_spelled, value)) if isinstance(value, list | tuple) else value
