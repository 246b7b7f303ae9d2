"""A framed key or value as JSON text, for a person or a pipe, with nothing rounded."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import msgspec

from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import SchemaId, framed, prefix_size
from millweir.formats.spellings import duration_text

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_MAY_BE_MISSPELLED = re.compile(rb'null|"-?P[T\d]').search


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
    if catalog.schema(id).schema.type == "JSON":
        with suppress(msgspec.DecodeError):  # as it was sent, unless that is not strict JSON
            return Decoded(id, msgspec.json.format(whole[prefix_size(id) :], indent=-1))
    text = _ENCODER.encode(value)
    return Decoded(id, _ENCODER.encode(_spelled(value)) if _MAY_BE_MISSPELLED(text) else text)


def _spelled(value: object) -> object:
    """msgspec writes null for a number that is not finite, and a duration in another way."""
    if isinstance(value, timedelta):
        return duration_text(value // timedelta(microseconds=1), 6)
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {key: _spelled(each) for key, each in value.items()}
    return list(map(_spelled, value)) if isinstance(value, list | tuple) else value
