"""The usual spellings of dates and times, a column at a time.

A time keeps the zone that it was written with. One with none counts as UTC.
"""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.files.reading import BadFile, DateOrder, Place

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?:(?:T|,? +| at )(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)?"
)
_CLEAR = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    # Both in two digits, or it could be a version such as 1.2.10.
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_WEEKDAY}{_DAY}[- ]{_MONTH}[- ]{_YEAR}",
    rf"{_WEEKDAY}{_MONTH} {_DAY},? (?P<year>\d{{4}})",
)
_ORDERED = {
    DateOrder.DAY_FIRST: rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",
    DateOrder.MONTH_FIRST: rf"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}",
}
_MAYBE = r"^\s*(?:\d+[-/.]\d+[-/.]\d|.{0,14}(?i:" + "|".join(_MONTHS) + r").*\d\d)"
_NEEDS_ORDER = r"^\s*\d\d?[-/]\d\d?[-/]\d\d"
_COMPACT = r"(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_DAY_NUMBER = r"^[2-6]\d{4}(?:\.\d+)?$"
_NULL = pa.scalar(None, pa.string())


def to_iso(cells: pa.Array, order: DateOrder | None) -> pa.Array:
    """ISO 8601 for each cell that is a date, and null for the others."""
    iso = pa.nulls(len(cells), pa.string())
    maybe = pc.match_substring_regex(cells, _MAYBE).fill_null(False)
    if maybe.true_count == 0:
        return iso
    cells = pc.utf8_trim_whitespace(cells)
    for spelling in (*_CLEAR, *([_ORDERED[order]] if order else [])):
        pattern = f"(?i)^{spelling}{_TIME}$"
        # Matching is many times faster than extracting.
        if pc.match_substring_regex(cells, pattern).true_count:
            parts = pc.extract_regex(cells, pattern)
            iso = pc.coalesce(iso, _join(_date(parts), _time(parts)))
            if len(iso) - iso.null_count == maybe.true_count:
                break
    return iso


def _join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _two_digits(numbers: pa.Array) -> pa.Array:
    return pc.ascii_lpad(numbers.cast(pa.string()), 2, "0")


def _date(parts: pa.Array) -> pa.Array:
    year, month, day = (pc.struct_field(parts, name) for name in ("year", "month", "day"))
    century = pc.if_else(pc.less(year, "69"), "20", "19")
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), _join(century, year), year)
    named = pc.add(pc.index_in(pc.ascii_lower(month), pa.array(_MONTHS)), 1)
    month = pc.coalesce(named.cast(pa.string()), month)
    date = _join(year, "-", _two_digits(month), "-", _two_digits(day))
    # strptime turns February 30 into a day of March.
    parsed = pc.strptime(date, "%Y-%m-%d", "s", error_is_null=True)
    return pc.if_else(pc.equal(pc.day(parsed), day.cast(pa.int64())), date, _NULL)


def _time(parts: pa.Array) -> pa.Array:
    hour, minute, second, fraction, half, zone = (
        pc.ascii_upper(pc.struct_field(parts, name))
        for name in ("hour", "minute", "second", "fraction", "half", "zone")
    )
    hours = _two_digits(hour).cast(pa.int64())
    limit = pc.if_else(pc.equal(half, ""), 23, 12)
    shift = pc.subtract(
        pc.if_else(pc.equal(half, "PM"), 12, 0),
        pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hours, 12)), 12, 0),
    )
    hours = pc.if_else(pc.less_equal(hours, limit), pc.add(hours, shift), None)
    fraction = pc.ascii_rtrim(_join(".", fraction), "0")
    fraction = pc.if_else(pc.equal(fraction, "."), "", fraction)
    if pc.not_equal(zone, "").true_count:
        zone = pc.replace_substring_regex(zone, r"^([+-]\d\d)$", r"\1:00")
        zone = pc.replace_substring_regex(zone, r"^([+-]\d\d)(\d\d)$", r"\1:\2")
        zone = pc.replace_substring_regex(zone, r"^(UTC|GMT|[+-]00:00)$", "Z")
    time = _join("T", _two_digits(hours), ":", minute, ":", _two_digits(second), fraction, zone)
    return pc.if_else(pc.equal(hour, ""), "", time)


class OrderEvidence:
    """What the dates of one column say about whether the day or the month comes first."""

    def __init__(self) -> None:
        self._shown_by: dict[DateOrder, str] = {}
        self._doubt: str | None = None

    @property
    def shown(self) -> set[DateOrder]:
        return set(self._shown_by)

    def add(self, cells: pa.Array, place: Place) -> None:
        if not pc.match_substring_regex(cells, _NEEDS_ORDER).true_count:
            return

        def first(mask: pa.Array) -> str:
            index = pc.index(mask, True).as_py()
            return f"{cells[index].as_py()!r} on {place(index)}"

        read = {order: to_iso(cells, order) for order in DateOrder}
        for order, other in zip(DateOrder, reversed(DateOrder), strict=True):
            only = pc.and_(read[order].is_valid(), read[other].is_null())
            if order not in self._shown_by and only.true_count:
                self._shown_by[order] = first(only)
        differ = pc.not_equal(*read.values())
        if self._doubt is None and differ.true_count:
            self._doubt = first(differ)

    def verdict(self, column: str, elsewhere: set[DateOrder]) -> DateOrder | None:
        """None if nothing says, and nothing so far depends on it."""
        if len(self._shown_by) > 1:
            day, month = (self._shown_by[order] for order in DateOrder)
            raise BadFile(
                f"in {column!r}, {day} has the day first and {month} the month; write them one way"
            )
        if len(shown := self.shown or elsewhere) == 1:
            return next(iter(shown))
        if self._doubt is not None:
            raise BadFile(
                f"in {column!r}, {self._doubt} could have the day or the month first; "
                "pass --date-order dmy or --date-order mdy"
            )
        return None


def to_millis(cells: pa.Array, order: DateOrder | None, column: str, place: Place) -> list[int]:
    """Record timestamps from dates, or from seconds to nanoseconds since 1970, told by size."""
    if pa.types.is_temporal(cells.type):
        times = cells.cast(pa.timestamp("ms", getattr(cells.type, "tz", None)), safe=False)
        millis = times.cast(pa.int64())
    else:
        distinct = cells.cast(pa.string()).dictionary_encode()
        texts = distinct.dictionary
        # With no order given, the dates read the same either way.
        iso = to_iso(_with_dashes(texts), order or DateOrder.DAY_FIRST)
        if len(texts) and pc.match_substring_regex(texts, _DAY_NUMBER).false_count == 0:
            raise BadFile(
                f"on {place(0)}, the timestamp field {column!r} is {texts[0].as_py()!r}, which "
                "may be a spreadsheet's count of days; save the column as dates"
            )
        millis = pc.coalesce(_iso_millis(iso), _epoch_millis(texts)).take(distinct.indices)
    # librdkafka takes 0 to mean now, and Kafka has no negative times.
    index = pc.index(pc.greater(millis, 0).fill_null(False), False).as_py()
    if index >= 0:
        cell = cells.slice(index, 1).cast(pa.string())[0].as_py()
        cause = "not after the start of 1970" if millis[index].is_valid else "not a time"
        problem = f"{cell!r}, which is {cause}" if cell else "empty"
        raise BadFile(f"on {place(index)}, the timestamp field {column!r} is {problem}")
    result: list[int] = millis.to_pylist()
    return result


def _with_dashes(cells: pa.Array) -> pa.Array:
    """20300131 and 20300131T120000, which as counts since 1970 would be no time that is meant."""
    cells = pc.replace_substring_regex(cells, f"^{_COMPACT}$", r"\1-\2-\3")
    pattern = rf"^{_COMPACT}T?(\d\d)(\d\d)(\d\d)(Z?)$"
    return pc.replace_substring_regex(cells, pattern, r"\1-\2-\3T\4:\5:\6\7")


def _iso_millis(iso: pa.Array) -> pa.Array:
    iso = pc.if_else(pc.equal(pc.binary_length(iso), 10), _join(iso, "T00:00:00"), iso)
    if pc.match_substring(iso, ".").true_count:
        iso = pc.replace_substring_regex(iso, r"(\.\d{3})\d+", r"\1")
    iso = pc.if_else(pc.match_substring_regex(iso, r"T.*[Z+-]"), iso, _join(iso, "Z"))
    return iso.cast(pa.timestamp("ms", "UTC")).cast(pa.int64())


def _epoch_millis(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    is_number = pc.match_substring_regex(cells, r"^-?(\d{1,19}(\.\d+)?|\d(\.\d+)?[eE]\+?1?\d)$")
    number = pc.if_else(is_number, cells, _NULL).cast(pa.float64())
    per_milli = pa.scalar(1.0)
    for least, unit in ((1e8, 1e-3), (1e11, 1.0), (1e14, 1e3), (1e17, 1e6)):
        per_milli = pc.if_else(pc.greater_equal(number, least), unit, per_milli)
    # Rounding to microseconds first undoes the error of the division.
    millis = pc.floor(pc.round(pc.divide(number, per_milli), 3))
    return pc.max_element_wise(millis, -1.0, skip_nulls=False).cast(pa.int64())
