"""Infers the type of each column of a delimited file, from all of its cells.

A column is numbers only if every cell with a digit in it is one, so ids such as `007` or `85123A`
keep a whole column text. A number keeps its digits as they were written. In a column of numbers,
dates or truth values, a cell that is none stays text, and a spelling of "missing" becomes null.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.files.dates import OrderEvidence, to_iso
from millweir.formats.files.json_text import quoted
from millweir.formats.files.reading import BadFile, DateOrder, DecimalMark, FileOptions, Place

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "\\n"])
_TRUTHS = pa.array(["true", "false"])


def _number_pattern(point: str, group: str) -> str:
    # Beyond 15 digits it is an id, which a reader that uses doubles would change.
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{group}\x{{a0}}\x{{202f}}]\d{{3}}){{1,4}}"
    # With no point and no sign, 12E34 is an id too.
    rest = rf"[{point}]\d+(?:[eE][+-]?\d{{1,3}})?|[eE][+-]\d{{1,3}}"
    return rf"^[-\x{{2212}}]?(?:(?:{whole})(?:{rest})?|[{point}]\d+)$"


_NUMBERS = {
    DecimalMark.POINT: _number_pattern(".", ","),
    DecimalMark.COMMA: _number_pattern(",", "."),
}

_DIGITS = r"\d[\d.,' ]*"
_DRESSED = (
    rf"^(?:\({_DIGITS}\)|{_DIGITS}(?:-|%|\p{{Zs}}?\p{{Sc}})|-?\p{{Sc}} ?-?{_DIGITS}"
    r"|[\x{ff0c}-\x{ff19}]+)$"
)
"""Amounts as a spreadsheet shows them: (8), 8-, 8%, $8, or in full-width digits."""

Normalise: TypeAlias = Callable[[pa.Array], pa.Array]


class Kind(NamedTuple):
    normalise: Normalise | None = None
    """Trimmed cells in their standard spelling, null where they do not fit. None for text."""
    bare: bool = False
    """Whether that spelling stands in JSON without quotes."""

    def convert(self, cells: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The cells as plain text, and as JSON."""
        distinct = cells.dictionary_encode()
        text = distinct.dictionary
        if self.normalise is None:
            text = pc.if_else(pc.equal(text, ""), None, text)
            json = quoted(text)
        else:
            trimmed = pc.utf8_trim_whitespace(text)
            normal = self.normalise(trimmed)
            as_written = pc.if_else(pc.is_in(pc.ascii_lower(trimmed), _MISSING), None, text)
            text = pc.coalesce(normal, as_written)
            json = pc.coalesce(normal, quoted(as_written)) if self.bare else quoted(text)
        return text.take(distinct.indices), json.take(distinct.indices)


def _number(mark: DecimalMark, cells: pa.Array) -> pa.Array:
    cells = pc.if_else(pc.match_substring_regex(cells, _NUMBERS[mark]), cells, None)
    for group in ("," if mark is DecimalMark.POINT else ".", "\xa0", "\u202f"):
        cells = pc.replace_substring(cells, group, "")
    for written, standard in (("\u2212", "-"), (",", "."), ("-.", "-0.")):
        cells = pc.replace_substring(cells, written, standard)
    return pc.if_else(
        pc.starts_with(cells, "."), pc.binary_join_element_wise("0", cells, ""), cells
    )


def _truth(cells: pa.Array) -> pa.Array:
    return _TRUTHS.take(pc.index_in(pc.ascii_lower(cells), _TRUTHS))


class Survey:
    """Counts what the cells of one column could be."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_empty = True
        self.order = OrderEvidence()
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, cells: pa.Array, place: Place) -> None:
        tallies = cells.value_counts()
        spellings, repeats = tallies.field("values"), tallies.field("counts")
        texts = pc.utf8_trim_whitespace(spellings)
        self.is_empty = self.is_empty and not pc.not_equal(texts, "").true_count

        def place_of(index: int) -> str:
            return place(pc.index(cells, spellings[index]).as_py())

        masks: dict[str, pa.Array] = {
            "present": pc.invert(pc.is_in(pc.ascii_lower(texts), _MISSING)),
            "digits": pc.and_(
                pc.match_substring_regex(texts, r"\p{Nd}"), pc.not_equal(texts, "#DIV/0!")
            ),
            "truths": _truth(texts).is_valid(),
            "commas": pc.match_substring_regex(texts, r",\d"),
            "points": pc.match_substring_regex(texts, r"\.\d"),
            "dates": to_iso(texts, DateOrder.DAY_FIRST).is_valid(),
            **{mark: pc.match_substring_regex(texts, _NUMBERS[mark]) for mark in DecimalMark},
        }
        self.order.add(texts, place_of)
        if DateOrder.MONTH_FIRST in self.order.shown:
            masks["dates"] = pc.or_(masks["dates"], to_iso(texts, DateOrder.MONTH_FIRST).is_valid())
        for name, mask in masks.items():
            self._counts[name] += pc.sum(repeats.filter(mask), min_count=0).as_py()
        marked = pc.and_(masks[DecimalMark.POINT], pc.or_(masks["commas"], masks["points"]))
        number = pc.or_(*(masks[mark] for mark in DecimalMark))
        examples = {
            "marked": marked,
            "dressed": pc.match_substring_regex(texts, _DRESSED),
            "odd": pc.and_not(masks["digits"], number),
        }
        for name, mask in examples.items():
            if name not in self._first and (index := pc.index(mask, True).as_py()) >= 0:
                self._first[name] = f"{texts[index].as_py()[:40]!r} on {place_of(index)}"

    def spoiler(self) -> str | None:
        """The first cell that keeps a column of amounts from being numbers. Ids have none."""
        decimals = any(
            self.mostly(mark) and self.mostly(used)
            for mark, used in ((DecimalMark.POINT, "points"), (DecimalMark.COMMA, "commas"))
        )
        return self._first.get("dressed") or (self._first.get("odd") if decimals else None)

    def mostly(self, what: str) -> bool:
        return self._counts[what] > 0 and 2 * self._counts[what] >= self._counts["present"]

    def possible_marks(self) -> list[DecimalMark]:
        """The decimal marks under which this is a column of numbers."""
        counts = self._counts
        return [m for m in DecimalMark if self.mostly(m) and counts[m] == counts["digits"]]

    def shown_mark(self) -> DecimalMark | None:
        """The one mark that fits, if some cell uses it."""
        marks = self.possible_marks()
        used = "commas" if marks == [DecimalMark.COMMA] else "points"
        return marks[0] if len(marks) == 1 and self._counts[used] else None

    def decimal_mark(self, elsewhere: set[DecimalMark], delimiter: str) -> DecimalMark | None:
        """None if this is no column of numbers."""
        marks = self.possible_marks()
        if not marks or self.shown_mark():
            return self.shown_mark()
        if marks == [DecimalMark.COMMA]:
            # Points alone, as in 10.100.200.100, do not make a number.
            return DecimalMark.COMMA if DecimalMark.COMMA in elsewhere else None
        if len(marks) == 1 or "marked" not in self._first:
            return DecimalMark.POINT
        if len(elsewhere) == 1:
            return next(iter(elsewhere))
        if delimiter == "," or (delimiter != ";" and not self._counts["commas"]):
            return DecimalMark.POINT
        raise BadFile(
            f"in {self.name!r}, {self._first['marked']} could have decimals or thousands; "
            "pass --decimal comma or --decimal point"
        )


def choose_kinds(surveys: Sequence[Survey], options: FileOptions, delimiter: str) -> list[Kind]:
    """A column that cannot tell its decimal mark or its date order follows those that can."""
    typed = [survey for survey in surveys if survey.name not in options.text_columns]
    marks = {mark for survey in typed if (mark := survey.shown_mark())}
    orders = {order for survey in typed if survey.mostly("dates") for order in survey.order.shown}

    def kind(survey: Survey) -> Kind:
        if survey not in typed:
            return Kind()
        if survey.mostly("truths"):
            return Kind(_truth, bare=True)
        if survey.mostly("dates"):
            order = options.date_order or survey.order.verdict(survey.name, orders)
            return Kind(partial(to_iso, order=order or DateOrder.DAY_FIRST))
        mark = options.decimal or survey.decimal_mark(marks, delimiter)
        if mark is not None and mark in survey.possible_marks():
            return Kind(partial(_number, mark), bare=True)
        if cell := survey.spoiler():
            options.say(f"in {survey.name!r}, {cell} is no plain number, so the column stays text")
        return Kind()

    return list(map(kind, surveys))
