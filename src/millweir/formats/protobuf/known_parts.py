"""Columns of times, dates and decimals as the numbers of the Protobuf messages that hold them."""

import pyarrow as pa
import pyarrow.compute as pc

_DAYS = (-719_162, 2_932_896)
"""From the year 1 to 9999."""
_SECONDS = {
    "timestamp": (_DAYS[0] * 86_400, (_DAYS[1] + 1) * 86_400 - 1),
    "duration": (-315_576_000_000, 315_576_000_000),
    "time": (0, 86_399),
}


def numbers(kind: str, values: pa.Array) -> tuple[dict[int, pa.Array], pa.Array]:
    """The message's whole numbers by their fields' numbers, and which values it can't hold."""
    if kind == "decimal":
        precision, scale = values.type.precision, values.type.scale
        parts = {2: pa.repeat(precision, len(values)), 3: pa.repeat(scale, len(values))}
        return parts, pa.repeat(False, len(values))
    if kind == "date":
        parts = {1: pc.year(values), 2: pc.month(values), 3: pc.day(values)}
        return parts, _outside(values.view(pa.int32()), *_DAYS)
    per_second = 10**9 if values.type.unit == "ns" else 10**6
    seconds, rest = _divided(values.view(pa.int64()), per_second)
    if kind != "duration":  # only a duration has negative nanos
        borrowed = pc.less(rest, 0).cast(pa.int64())
        seconds = pc.subtract(seconds, borrowed)
        rest = pc.add(rest, pc.multiply(borrowed, per_second))
    nanos, beyond = pc.multiply(rest, 10**9 // per_second), _outside(seconds, *_SECONDS[kind])
    if kind != "time":
        return {1: seconds, 2: nanos}, beyond
    minutes, seconds = _divided(seconds, 60)
    hours, minutes = _divided(minutes, 60)
    return {1: hours, 2: minutes, 3: seconds, 4: nanos}, beyond


def _divided(counts: pa.Array, by: int) -> tuple[pa.Array, pa.Array]:
    """Toward zero, and the rest."""
    whole = pc.divide(counts, by)
    return whole, pc.subtract(counts, pc.multiply(whole, by))


def _outside(counts: pa.Array, least: int, most: int) -> pa.Array:
    return pc.or_(pc.less(counts, least), pc.greater(counts, most))
