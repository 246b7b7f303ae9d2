"""The usual spellings of dates and times, a column at a time. A time with no zone counts as UTC."""

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.files.json_text import join

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = rf"({'|'.join(_MONTHS)})(?:UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER)?\.?"
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
_DAY, _YEAR = r"(\d\d?)(?:ST|ND|RD|TH|\.)?", r"(\d{4}|\d\d)"
_TO_YEAR_FIRST = {
    r"^(\d{4})[-/](\d\d?)[-/](\d\d?)": r"@\1-\2-\3",
    r"^(\d{4})\.(\d\d?)\.(\d\d?) ": r"@\1-\2-\3 ",  # With no time it could be a version,
    r"^(\d\d?)\.(\d\d?)\.(\d{4})": r"@\3-\2-\1",
    r"^(\d\d)\.(\d\d)\.(\d\d)": r"@\3-\2-\1",  # and so could 1.2.10.
    rf"^{_WEEKDAY}{_DAY}[- ]{_MONTH}[- ]{_YEAR}": r"@\3-\2-\1",
    rf"^{_WEEKDAY}{_MONTH} {_DAY},? (\d{{4}})": r"@\3-\1-\2",
}
_PARTS = (
    r"^@(?P<year>\d+)-(?P<month>\w+)-(?P<day>\d\d?)(?:(?:T|,? +| AT )(?P<hour>\d\d?):"
    r"(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?[ \x{202f}]?"
    r"(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)?$"
)
_ZONES = {r"^(.\d\d)$": r"\1:00", r"^(.\d\d)(\d\d)$": r"\1:\2", r"^(UTC|GMT|.00:00)$": "Z"}
_COMPACT = r"^(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_WITH_DASHES = {
    rf"{_COMPACT}$": r"\1-\2-\3",
    rf"{_COMPACT}T?(\d\d)(\d\d)(\d\d)(Z?)$": r"\1-\2-\3T\4:\5:\6\7",
}
_AS_INSTANT = {r"^([^T]*)$": r"\1T00:00:00", r"(\.\d{3})\d+": r"\1", r"(T[\d:.]*)$": r"\1Z"}


def rewrite(cells: pa.Array, rules: dict[str, str]) -> pa.Array:
    for pattern, replacement in rules.items():
        if pc.match_substring_regex(cells, pattern).true_count:  # Many times faster.
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def to_iso(order: str, first_year: int, cells: pa.Array) -> pa.Array:
    """ISO 8601 for each cell that is a date, and null for the others."""
    ordered = {rf"^(\d\d?)[-/](\d\d?)[-/]{_YEAR}": r"@\3-\2-\1" if order == "dmy" else r"@\3-\1-\2"}
    cells = rewrite(pc.ascii_upper(cells), {"^@": "@@"} | _TO_YEAR_FIRST | ordered)
    parts = pc.extract_regex(cells, _PARTS).flatten()
    year, month, day, hour, minute, second, fraction, half, zone = parts
    years = pc.add(year.cast(pa.int64()), first_year // 100 * 100)
    years = pc.if_else(pc.less(years, first_year), pc.add(years, 100), years)
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), years.cast(pa.string()), year)
    month = pc.coalesce(pc.add(pc.index_in(month, pa.array(_MONTHS)), 1).cast(pa.string()), month)
    date = join(year, "-", _two_digits(month), "-", _two_digits(day))
    # strptime turns February 30 into a day of March.
    exists = pc.equal(pc.day(pc.strptime(date, "%Y-%m-%d", "s", True)), day.cast(pa.int64()))
    hours, has_half = _two_digits(hour).cast(pa.int64()), pc.not_equal(half, "")
    exists = pc.and_(exists, pc.less_equal(hours, pc.if_else(has_half, 12, 23)))
    hours = pc.if_else(pc.and_(has_half, pc.equal(hours, 12)), 0, hours)
    hours = pc.if_else(pc.equal(half, "PM"), pc.add(hours, 12), hours)
    fraction = pc.ascii_rtrim(pc.ascii_rtrim(join(".", fraction), "0"), ".")
    time = join(_two_digits(hours), ":", minute, ":", _two_digits(second), fraction)
    iso = pc.if_else(pc.equal(hour, ""), date, join(date, "T", time, rewrite(zone, _ZONES)))
    return pc.if_else(exists, iso, None)


def _two_digits(numbers: pa.Array) -> pa.Array:
    return pc.ascii_lpad(numbers.cast(pa.string()), 2, "0")


def to_millis(order: str, first_year: int, cells: pa.Array) -> pa.Array:
    """Record timestamps from dates, or from seconds to nanoseconds since 1970, told by size."""
    iso = rewrite(to_iso(order, first_year, rewrite(cells, _WITH_DASHES)), _AS_INSTANT)
    is_count = pc.match_substring_regex(cells, r"^(\d{1,19}(\.\d+)?|\d(\.\d+)?e\+?[01]?\d)$")
    count = pc.if_else(is_count, cells, None).cast(pa.float64())
    per_milli = pa.scalar(None, pa.float64())  # A smaller number could count anything.
    for least, unit in ((1e8, 1e-3), (1e11, 1.0), (1e14, 1e3), (1e17, 1e6)):
        per_milli = pc.if_else(pc.greater_equal(count, least), unit, per_milli)
    # Rounding to microseconds first undoes the error of the division.
    counted = pc.floor(pc.round(pc.divide(count, per_milli), 3)).cast(pa.int64())
    millis = pc.coalesce(iso.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()), counted)
    # librdkafka takes 0 to mean now, and Kafka has no negative times.
    return pc.if_else(pc.greater(millis, 0), millis, None)
