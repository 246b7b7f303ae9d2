"""Reads the text of `replaceWhere`, in Spark's SQL, as a `Condition` on a table's columns."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.tables.condition import And, Comparison, Condition, In, IsNull, Not, Or, Term

MAX_DEPTH = 32
MAX_COMPARISONS = 500

_TOKEN = re.compile(
    r"""(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?(?![\w.]))
    |(?P<word>\w+)
    |(?P<name>`(?:[^`]|``)*`)
    |(?P<string>'(?:[^'\\]|''|\\['"\\])*')
    |(?P<quoted>"(?:[^"\\]|""|\\['"\\])*")
    |(?P<symbol><=>|<=|>=|<>|!=|==|\S)""",
    re.VERBOSE,
)
_MIRRORED = {"=": "=", "==": "==", "!=": "!=", "<>": "<>", "<=>": "<=>"}
_MIRRORED |= {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_TYPED = ("DATE", "TIMESTAMP", "TIMESTAMP_NTZ")


class _Token(NamedTuple):
    kind: str
    text: str

    @property
    def content(self) -> str:
        if self.kind not in ("name", "string", "quoted"):
            return self.text
        quote = self.text[0]
        escape = "`(`)" if self.kind == "name" else rf"{quote}({quote})|\\(.)"
        return re.sub(escape, lambda found: found[0][1], self.text[1:-1])


_END = _Token("end", "the end")


def parse_condition(text: str, columns: pa.Schema, time_zone: str = "UTC") -> Condition:
    """`time_zone` is that of a time which names none, where its column has one."""
    return Condition(text, _Parser(text, columns, time_zone).whole())


class _Parser:
    def __init__(self, text: str, columns: pa.Schema, time_zone: str) -> None:
        self._text, self._columns, self._time_zone = text, columns, time_zone
        found = [_Token(str(each.lastgroup), each[0]) for each in _TOKEN.finditer(text)]
        self._tokens = [_END, _END, *reversed(found)]  # the next is the last
        self._comparisons = 0

    def whole(self) -> Term:
        term = self._either(0)
        if self._tokens[-1] != _END:
            raise self._unexpected("AND, OR or the end")
        return term

    def _either(self, depth: int) -> Term:
        return self._joined("OR", Or, lambda: self._joined("AND", And, lambda: self._one(depth)))

    def _joined(self, word: str, kind: type[And | Or], read: Callable[[], Term]) -> Term:
        terms = [read()]
        while self._takes(word):
            terms.append(read())
        return kind(tuple(terms)) if len(terms) > 1 else terms[0]

    def _one(self, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise self._error(f"is nested more than {MAX_DEPTH} deep")
        if self._takes("NOT"):
            return Not(self._one(depth + 1))
        if self._takes("("):
            term = self._either(depth + 1)
            self._require(")")
            return term
        self._comparisons += 1
        if self._comparisons > MAX_COMPARISONS:
            raise self._error(f"has more than {MAX_COMPARISONS} comparisons; use IN")
        if self._is_at_value():
            literal, symbol = self._literal(), self._tokens[-1].text
            self._require(*_MIRRORED, wanted="a comparison with a column")
            return self._comparison(self._column(), _MIRRORED[symbol], literal)
        return self._about(self._column())

    def _about(self, column: pa.Field) -> Term:
        if self._takes(*_MIRRORED, keep=True):
            return self._comparison(column, self._tokens.pop().text, self._literal())
        term: Term
        if self._takes("IS"):
            is_negated, term = self._takes("NOT"), IsNull(column.name)
            self._require("NULL")
            return Not(term) if is_negated else term
        is_negated = self._takes("NOT")
        if self._takes("IN"):
            self._require("(")
            values = [self._value(column, self._literal())]
            while self._takes(","):
                values.append(self._value(column, self._literal()))
            self._require(")")
            if pa.types.is_floating(column.type) and any(not each.as_py() for each in values):
                values += [pa.scalar(zero, column.type) for zero in (0.0, -0.0)]
            term = In(column.name, pa.array(values, column.type))
        elif self._takes("BETWEEN"):
            least = self._comparison(column, ">=", self._literal())
            self._require("AND")
            term = And((least, self._comparison(column, "<=", self._literal())))
        elif column.type == pa.bool_() and not is_negated:
            term = Comparison(column.name, "=", pa.scalar(True))
        else:
            raise self._unexpected("a comparison, IN, BETWEEN or IS NULL")
        return Not(term) if is_negated else term

    def _comparison(self, column: pa.Field, symbol: str, literal: _Token) -> Term:
        if symbol == "<=>" and literal.kind == "null":
            return IsNull(column.name)
        value = self._value(column, literal)
        equal = Comparison(column.name, "=", value)
        if symbol == "<=>":
            return And((Not(IsNull(column.name)), equal))
        if symbol in ("!=", "<>"):
            return Not(equal)
        return equal if symbol == "==" else Comparison(column.name, symbol, value)

    def _column(self) -> pa.Field:
        if self._tokens[-1].kind not in ("word", "name", "quoted"):
            raise self._unexpected("a column")
        name, names = self._tokens.pop().content, self._columns.names
        if self._takes("("):
            raise self._error(f"calls {name}(); compare a column itself with a value")
        alike = [name] if name in names else [n for n in names if n.lower() == name.lower()]
        if len(alike) != 1:
            raise self._error(f"names {name}, and the columns are {', '.join(names)}")
        return self._columns.field(alike[0])

    def _is_at_value(self) -> bool:
        following, token = self._tokens[-2:]
        is_typed = token.text.upper() in _TYPED and following.kind in ("string", "quoted")
        return is_typed or token.kind in ("number", "string")

    def _literal(self) -> _Token:
        token = self._tokens[-1]
        if self._takes("TRUE", "FALSE", "NULL"):
            return _Token("null" if token.text.upper() == "NULL" else "boolean", token.text)
        if token.kind == "quoted" and token.content in self._columns.names:
            raise self._error(f"has {token.text}, which could be a column; put a text in ' '")
        if token.kind != "quoted" and not self._is_at_value():
            raise self._unexpected("a value, such as 5 or '2030-01-31',")
        if self._takes(*_TYPED):
            return _Token("time", self._tokens.pop().content)
        return _Token("number" if token.kind == "number" else "text", self._tokens.pop().content)

    def _value(self, column: pa.Field, literal: _Token) -> pa.Scalar:
        if literal.kind == "null":
            raise self._error(f"compares {column.name} with NULL, which is never true; use IS NULL")
        with suppress(ArithmeticError, ValueError, pa.ArrowException):
            if (value := _exactly(literal, column.type, self._time_zone)) is not None:
                return value
        raise self._error(
            f"compares {column.name} with {literal.text}, which is no value of its type,"
            f" {column.type}"
        )

    def _takes(self, *texts: str, keep: bool = False) -> bool:
        is_next = self._tokens[-1].text.upper() in texts
        if is_next and not keep:
            self._tokens.pop()
        return is_next

    def _require(self, *texts: str, wanted: str = "") -> None:
        if not self._takes(*texts):
            raise self._unexpected(wanted or texts[0])

    def _unexpected(self, wanted: str) -> MillweirError:
        return self._error(f"needs {wanted} where it has {self._tokens[-1].text}")

    def _error(self, cause: str) -> MillweirError:
        return MillweirError(f"replaceWhere ({self._text[:200]}) {cause}")


def _exactly(literal: _Token, kind: pa.DataType, time_zone: str) -> pa.Scalar | None:
    """A float takes the nearest value. Nothing else is rounded or cut."""
    text, types = pa.scalar(literal.text), pa.types
    if types.is_string(kind) or types.is_large_string(kind):
        return text.cast(kind) if literal.kind == "text" else None
    if types.is_boolean(kind):
        return text.cast(kind) if literal.kind in ("boolean", "text") else None
    if literal.kind in ("number", "text"):
        if types.is_floating(kind):
            value = text.cast(kind)
            return value if math.isfinite(value.as_py()) else None
        if types.is_integer(kind):
            number = Decimal(literal.text)
            is_whole = abs(number) < 2**64 and number == int(number)
            return pa.scalar(int(number), kind) if is_whole else None
        if types.is_decimal(kind):
            return text.cast(kind)
    if literal.kind not in ("time", "text"):
        return None
    if types.is_date(kind):
        return text.cast(kind)
    if not types.is_timestamp(kind):
        return None
    with suppress(pa.ArrowInvalid):
        return text.cast(kind)
    local = text.cast(pa.timestamp(kind.unit))
    return pc.assume_timezone(local, time_zone).cast(kind) if kind.tz else None
