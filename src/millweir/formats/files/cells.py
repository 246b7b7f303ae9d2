"""What the cells of a column are: numbers, dates, truth values, or text as it was written.

A column starts with every reading, such as "dates with the day first", and loses each one that a
cell does not fit. With none left it is text. Readings that are left and disagree are a doubt.
A column whose kind a schema declares never becomes text: only the cells that no reading fits do.
"""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.files.dates import rewrite, to_iso, to_millis
from millweir.formats.files.json_text import quoted
from millweir.formats.files.reading import BadFile, FileOptions, Kind, Place, Rows

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "\\n"])
_TRUTHS = pa.array(["true", "false"])
_ADDRESS = r"^(?:\.?(?:1\d\d|2[0-4]\d|25[0-5]|[1-9]\d?)\b){4}$"
_LIKE_AN_AMOUNT = r"^[^\pL]*(?:\d[.,]\d|[\p{Sc}%(\x{ff10}-\x{ff19}])[^\pL]*$|^\d+-$"


def _number(mark: str, cells: pa.Array) -> pa.Array:
    point, group = (".", ",") if mark == "point" else (",", ".")
    groups = rf"[{group}\x{{a0}}\x{{202f}}]"
    # Beyond 15 digits it is an id, which a reader that uses doubles would change. So is 12E34.
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:{groups}\d{{3}}){{1,4}}"
    rest = rf"[{point}]\d+(?:[eE][+-]?\d{{1,3}})?|[eE][+-]\d{{1,3}}"
    fits = pc.match_substring_regex(cells, rf"^[-\x{{2212}}]?(?:({whole})({rest})?|[{point}]\d+)$")
    cells = pc.if_else(pc.and_not(fits, pc.match_substring_regex(cells, _ADDRESS)), cells, None)
    return rewrite(cells, {groups: "", "\u2212": "-", ",": ".", r"^(-?)\.": r"\10."})


def _declared_number(mark: str, cells: pa.Array) -> pa.Array:
    """Also what would otherwise be an id: 007, +7, 12E34, or any number of digits."""
    point, group = (".", ",") if mark == "point" else (",", ".")
    groups = rf"[{group}\x{{a0}}\x{{202f}}]"
    whole = rf"\d{{1,400}}|[1-9]\d{{0,2}}(?:{groups}\d{{3}}){{1,100}}"
    digits = rf"(?:{whole})(?:[{point}]\d{{0,400}})?|[{point}]\d{{1,400}}"
    fits = pc.match_substring_regex(cells, rf"^[-+\x{{2212}}]?(?:{digits})(?:[eE][+-]?\d{{1,3}})?$")
    as_json = {r"^\+": "", r"^(-?)\.": r"\10.", r"^(-?)0+(\d)": r"\1\2", r"\.([eE]|$)": r"\1"}
    return rewrite(pc.if_else(fits, cells, None), {groups: "", "\u2212": "-", ",": "."} | as_json)


def _truth(cells: pa.Array) -> pa.Array:
    return _TRUTHS.take(pc.index_in(pc.ascii_lower(cells), _TRUTHS))


class Column:
    """`add` every chunk of cells, then `settle`, and then `convert` each chunk."""

    _missing, _date, _number = _MISSING, staticmethod(to_iso), staticmethod(_number)
    _may_be_text = True

    def __init__(self, name: str, options: FileOptions, kinds: Collection[Kind]) -> None:
        self.name, self._options = name, options
        self.readings: dict[str, Callable[[pa.Array], pa.Array]] = {}
        if Kind.DATE in kinds:
            orders = [options.date_order] if options.date_order else ["dmy", "mdy"]
            self.readings |= {o: partial(self._date, o, options.first_year or 2000) for o in orders}
        if Kind.NUMBER in kinds:
            marks = [options.decimal] if options.decimal else ["point", "comma"]
            self.readings |= {mark: partial(self._number, mark) for mark in marks}
        if Kind.TRUTH in kinds:
            self.readings["truth"] = _truth
        self.seen: dict[str, str] = {}
        """The first cell of each sort, with its place."""

    def add(self, cells: pa.Array, place: Place) -> None:
        distinct = cells.unique() if self.readings else cells[:0]
        texts = pc.utf8_trim_whitespace(distinct)
        present = pc.invert(pc.is_in(pc.ascii_lower(texts), self._missing))
        distinct, texts = distinct.filter(present), texts.filter(present)
        if not len(texts):
            return
        read = {name: reading(texts) for name, reading in self.readings.items()}
        fitting = [name for name in read if not read[name].null_count]
        self.readings = {name: self.readings[name] for name in fitting}
        sorts = {mark: pc.match_substring(texts, mark) for mark in ",."}
        sorts["value"] = texts.is_valid()
        sorts["short year"] = pc.invert(pc.match_substring_regex(texts, r"^[^:]*\d{4}"))
        if len(fitting) == 2:
            sorts["doubt"] = pc.not_equal(*(read[name] for name in fitting))
        if not fitting:
            sorts["misfit"] = misfits = min(read.values(), key=lambda r: r.null_count).is_null()
            like = pc.match_substring_regex(texts, _LIKE_AN_AMOUNT).true_count
            is_id = re.fullmatch(r"[\w+]*\d\w*", texts.filter(misfits)[0].as_py(), re.ASCII)
            if 2 * max(like, misfits.false_count) >= len(texts) and not is_id:
                sorts["odd"] = misfits
        for sort, mask in sorts.items():
            if sort not in self.seen and (at := pc.index(mask, True).as_py()) >= 0:
                where = place(pc.index(cells, distinct[at]).as_py())
                self.seen[sort] = f"in {self.name!r}, {texts[at].as_py()[:40]!r} on {where}"

    def settle(self, proven: Collection[str]) -> None:
        """Keeps one reading, or none for text."""
        names = list(self.readings) if "value" in self.seen else []
        doubt, way_out = self.seen.get("doubt"), f", or --text {self.name!r} to keep it as text"
        way_out = way_out if self._may_be_text else ""
        if {"point", "comma"} & set(names) and not self._options.decimal:
            marks = [mark for mark in ",." if mark in self.seen]
            names = [name for name in names if all(name + mark in proven for mark in marks)]
            if not names or (doubt and len(names) == 2):
                raise BadFile(
                    f"{doubt or self.seen[marks[0]]} could have decimals or thousands, or be no "
                    f"number; pass --decimal comma or --decimal point{way_out}"
                )
        elif {"dmy", "mdy"} & set(names):
            if "short year" in self.seen and not self._options.first_year:
                raise BadFile(
                    f"{self.seen['short year']} could be a date in any century; pass the earliest "
                    f"year that it can mean, such as --first-year 1950{way_out}"
                )
            if len(names) == 2 and doubt and len(names := [n for n in names if n in proven]) != 1:
                raise BadFile(
                    f"{doubt} could have the day or the month first; "
                    f"pass --date-order dmy or --date-order mdy{way_out}"
                )
        self._chosen = names[0] if names else None

    def convert(self, cells: pa.Array, *, as_json: bool = False) -> pa.Array:
        distinct = cells.dictionary_encode()
        values = pc.if_else(pc.equal(distinct.dictionary, ""), None, distinct.dictionary)
        if self._chosen:
            values = self.readings[self._chosen](pc.utf8_trim_whitespace(values))
        is_string = as_json and self._chosen in (None, "dmy", "mdy")
        return (quoted(values) if is_string else values).take(distinct.indices)


class Declared(Column):
    """A column that a schema gives a kind. A cell of another is left for the schema to judge."""

    _number, _may_be_text = staticmethod(_declared_number), False

    def __init__(self, name: str, options: FileOptions, kind: Kind) -> None:
        super().__init__(name, options, [kind])
        self._every_reading = list(self.readings.values())

    def add(self, cells: pa.Array, place: Place) -> None:
        distinct = cells.dictionary_encode()
        texts = pc.utf8_trim_whitespace(distinct.dictionary)
        fits = pc.coalesce(*(reading(texts) for reading in self._every_reading)).is_valid()
        super().add(pc.if_else(fits, distinct.dictionary, "").take(distinct.indices), place)
        if not self.readings:
            raise BadFile(
                f"{self.seen['misfit']} has another decimal mark, or another order of day and "
                "month, than other cells; write them all alike"
            )

    def convert(self, cells: pa.Array, *, as_json: bool = False) -> pa.Array:
        distinct = cells.dictionary_encode()
        texts = pc.utf8_trim_whitespace(distinct.dictionary)
        present = pc.if_else(pc.is_in(pc.ascii_lower(texts), self._missing), None, texts)
        values = pc.coalesce(
            super().convert(present, as_json=as_json), quoted(present) if as_json else present
        )
        return values.take(distinct.indices)


class Timestamps(Column):
    """The field that gives the records their times. Every cell must be one."""

    _missing, _date, _may_be_text = _MISSING[:0], staticmethod(to_millis), False

    def __init__(self, options: FileOptions) -> None:
        super().__init__(options.timestamp_field or "", options, [Kind.DATE])

    def add(self, cells: pa.Array | None, place: Place) -> None:
        if cells is not None:
            super().add(cells.fill_null(""), place)
        if not self.readings:
            raise BadFile(
                f"{self.seen['misfit']} is no timestamp: write a date after the start of 1970, "
                "with day and month in the others' order, or at least 9 digits since then"
            )

    def stamp(self, rows: Rows, proven: Collection[str] = ()) -> Rows:
        if rows.time_cells is None:
            return rows
        self.settle(proven)
        return rows._replace(timestamps=self.convert(rows.time_cells).to_pylist())


def proven_readings(columns: Iterable[Column], delimiter: str) -> set[str]:
    """What some column leaves in no doubt: "dmy", or "comma." for a point among decimal commas."""
    proven: set[str] = set()
    for column in (each for each in columns if len(each.readings) == 1):
        [name], marks = column.readings, "".join(mark for mark in ",." if mark in column.seen)
        # 1,2 and 101,102 could be lists, except that semicolons go with decimal commas.
        if marks == ",." or (name, marks, delimiter) == ("comma", ",", ";"):
            proven |= {name + ",", name + "."}
        proven.add("point." if (name, marks) == ("point", ".") else name)
    return proven if delimiter == ";" or "comma," in proven else proven | {"point."}
