"""PostgreSQL's dates and timestamps outside the years 1 to 9999, which no parser here reads.

The calendar repeats every 400 years, so such a value is read in a near year, and then moved back.
"""

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.exact import convert
from millweir.formats.nested import put_together, taken_apart
from millweir.formats.value_format import BadValue

_SPELLING = r"^(?P<year>\d{4,7})(?P<rest>-\d\d-\d\d(?:[T ][\d:.]+)?)(?:Z|\+00)?(?P<era> BC)?$"
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097
_DAY_US = 86_400_000_000
_MAX_YEAR = 262_142
"""delta-rs panics at a later one."""


def spelled_type(kind: pa.DataType) -> pa.DataType | None:
    """For a date, a timestamp or a list of them, the type of its text."""
    if pa.types.is_list(kind):
        return spelled_type(kind.value_type) and pa.list_(pa.string())
    return pa.string() if pa.types.is_date(kind) or pa.types.is_timestamp(kind) else None


def in_any_year(texts: pa.Array, kind: pa.DataType) -> tuple[pa.Array, dict[int, BadValue]]:
    """As `exact.convert`."""
    if pa.types.is_list(kind):
        elements, problems = in_any_year(taken_apart(texts)["element"], kind.value_type)
        owners = pc.list_parent_indices(texts)
        lists = put_together(texts, kind, [elements])
        return lists, {owners[at].as_py(): problem for at, problem in problems.items()}
    is_date = pa.types.is_date(kind)
    year, rest, era = pc.extract_regex(texts, _SPELLING).flatten()
    year = year.cast(pa.int64())
    year = pc.if_else(pc.equal(era, ""), year, pc.subtract(1, year))
    year = pc.if_else(pc.less_equal(year, _MAX_YEAR), year, None)
    cycles = pc.divide(pc.subtract(year, 2000), _CYCLE_YEARS)
    near_year = pc.subtract(year, pc.multiply(cycles, _CYCLE_YEARS)).cast(pa.string())
    zone = "Z" if getattr(kind, "tz", None) else ""
    near, problems = convert(
        pc.coalesce(pc.binary_join_element_wise(near_year, rest, zone, ""), texts), kind
    )
    count = pa.int32() if is_date else pa.int64()
    shift = pc.multiply(cycles, _CYCLE_DAYS if is_date else _CYCLE_DAYS * _DAY_US)
    return pc.add(near.view(count), shift).cast(count).view(kind), problems
