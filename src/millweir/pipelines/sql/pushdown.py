"""Predicate and LIMIT pushdown: the records that a query can use, by its plan in `usage.py`.

Spark's `pushFilters` can't be used. It keeps one reader for all scans of a DataFrame, so a topic
that is read twice would get one scan's conditions in both. Here a topic's scans are added up, and a
condition that is not understood takes every record.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from millweir.pipelines.source.selection import END, Box, Selection
from millweir.pipelines.sql.plan import split_list

PUSHED = ("_partition", "_offset", "_timestamp")
_ALL = [Box()]
_MAX_BOXES = 1000
_EPOCH = datetime.fromtimestamp(0, UTC)
_SCAN = re.compile(r"PushedFilters: \[([^\n]*?)\], ReadSchema: ")
_ONLY_A_LIMIT = re.compile(
    r"""CollectLimit\ (\d+)(?:,\ \d+)?
    (?:\n[ +*()\d-]*(?:Project|ColumnarToRow|Filter\ isnotnull\(millweir_\w+\#\d+\)$).*)*
    \n[ +*()\d-]*FileScan\ .*""",
    re.VERBOSE | re.MULTILINE,
)
_CLOCKS = ("now", "current_timestamp", "current_date", "current_time", "localtimestamp")
_KEEP_ORDER = ("cast", "to_date", "date_trunc", "trunc", "date_add", "date_sub", "timestampadd")
_NOW = "\0"
_AGAINST_THE_TIME = re.compile(
    rf"_timestamp#\d+(?: [<>=]+ {_NOW}|, [^#]*)|{_NOW} [<>=]+ _timestamp#\d+"
)
_LAST_STEPS = re.compile(r"(?:[ +-]*(?:GlobalLimit|LocalLimit|Sort|Project|Aggregate) .*\n)*")


def selection_in(physical_plan: str, tag: str) -> Selection:
    """The records that a plan reads of one stand-in table.

    Each scan of that table tests the column `tag`, and its `PUSHED` columns have `tag` as a prefix.
    """
    scans = [each for each in _SCAN.findall(physical_plan) if f"IsNotNull({tag})" in each]
    if not scans or len(scans) != physical_plan.count(f"{tag}:boolean"):
        return Selection()
    if limit := _ONLY_A_LIMIT.fullmatch(physical_plan.strip()):
        return Selection(limit=int(limit[1]))
    boxes = _any([_all_of([_boxes(each, tag) for each in split_list(scan)]) for scan in scans])
    return Selection(tuple(boxes))


def reads_the_clock(analyzed_plan: str) -> bool:
    return any(f"{name}(" in analyzed_plan for name in _CLOCKS)


def holds_later(analyzed_plan: str) -> bool:
    """Whether its selection is still enough when the query runs, which is at a later `now()`.

    That is so if conditions only compare the clock with `_timestamp`, since the earliest time that
    they take then only rises. To tell, each call in the plan's text is reduced, innermost first, to
    the clock, to a column, or to nothing.
    """
    text, holds = _LAST_STEPS.sub("", analyzed_plan, count=1), True

    def reduced(call: re.Match[str]) -> str:
        nonlocal holds
        name, inside = call.groups()
        if name in _CLOCKS:
            return _NOW
        columns = re.findall(r"\w*#\d*", inside)
        if name in _KEEP_ORDER and len(columns) + inside.count(_NOW) == 1:
            return columns[0] if columns else _NOW
        if _NOW in inside:
            holds &= name in ("", "between") and bool(_AGAINST_THE_TIME.fullmatch(inside))
        return "#" * bool(columns)

    changes = 1
    while changes:
        text, changes = re.subn(r"(\w*)\(([^()]*)\)", reduced, text)
    return holds and _NOW not in text


def _boxes(condition: str, tag: str) -> list[Box]:
    """The records that may meet one of Spark's filters, such as `Or(EqualTo(a,1),In(b, [2,3]))`."""
    name, _, inside = condition.removesuffix(")").partition("(")
    if name in ("And", "Or"):
        parts = [_boxes(each, tag) for each in split_list(inside)]
        return _all_of(parts) if name == "And" else _any(parts)
    if is_negated := name == "Not":
        name, _, inside = inside.removesuffix(")").partition("(")
    column, _, values = inside.removeprefix(tag).partition(",")
    texts = [each for each in values.strip(" []").split(",") if each != "null"]
    try:
        if column == "_timestamp" and not is_negated and not name.startswith("Less"):
            times = ((datetime.fromisoformat(each) - _EPOCH) for each in texts)
            return [Box(since_ms=max(0, min(times) // timedelta(milliseconds=1)))]
        spans = list(_spans(name, sorted(map(int, texts)), is_negated=is_negated))
    except (ValueError, TypeError):  # no value, or one that a subquery will give
        return _ALL
    spans = [(max(start, 0), end) for start, end in spans if max(start, 0) < end]
    if column == "_partition":
        return [Box(first_partition=start, end_partition=end) for start, end in spans]
    if column == "_offset":
        return [Box(first_offset=start, end_offset=end) for start, end in spans]
    return _ALL


def _spans(name: str, values: list[int], *, is_negated: bool) -> Iterator[tuple[int, int]]:
    match name, values:
        case (("EqualTo" | "EqualNullSafe" | "In"), _) if is_negated:
            yield from zip([0, *(each + 1 for each in values)], [*values, END], strict=True)
        case (("EqualTo" | "EqualNullSafe" | "In"), _):
            yield from ((each, each + 1) for each in values)
        case (("GreaterThan" | "GreaterThanOrEqual"), [value]) if not is_negated:
            yield value + (name == "GreaterThan"), END
        case (("LessThan" | "LessThanOrEqual"), [value]) if not is_negated:
            yield 0, value + (name == "LessThanOrEqual")
        case _:
            yield 0, END


def _all_of(conditions: list[list[Box]]) -> list[Box]:
    boxes = _ALL
    for others in conditions:
        overlaps = (box.overlap(other) for other in _any([others]) for box in boxes)
        boxes = _any([list(filter(None, overlaps))])
    return boxes


def _any(conditions: list[list[Box]]) -> list[Box]:
    """Too many boxes become the one around them."""
    boxes = sorted({box for each in conditions for box in each})
    if Box() in boxes:
        return _ALL
    if len(boxes) <= _MAX_BOXES:
        return boxes
    partitions, partition_ends, offsets, offset_ends, times = zip(*boxes, strict=True)
    return [Box(min(partitions), max(partition_ends), min(offsets), max(offset_ends), min(times))]
